"""The schemas scatter a cluster over many entries. This gathers it, whatever their order."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from qyard.grid.glue.kinds import CLUSTER, GLUE1, NORDUGRID, QUEUE, SITE, SUBCLUSTER, Identity
from qyard.grid.glue.values import Row

MAX_FACTS = 500_000  # Sites, clusters, queues and pieces of software that are remembered.
_SUMMED = ("Cpus", "FreeCpus", "RunningJobs", "WaitingJobs")
_LARGEST = ("MaxWallTime", "MaxNodeCpus", "MaxNodeMemory", "FreeDisk")
_INHERITED = ("Cpus", "MaxNodeCpus", "MaxNodeMemory", "FreeDisk", "Arch", "Software")


class _Cluster:
    def __init__(self) -> None:
        self.site = ""
        self.stated: Row = {}  # Of the whole.
        self.hardware: Row = {}
        self.queues: dict[str, Row] = {}  # By name: several front ends publish the same queue.
        self.software: set[str] = set()
        self.arches: set[str] = set()

    @cached_property
    def figures(self) -> Row:
        """Queues share their CPUs, so those do not add up."""
        queues = self.queues.values()
        found = _combined(queues, ("Cpus", "FreeCpus"), max)
        found |= _combined(queues, ("RunningJobs", "WaitingJobs"), sum)
        found |= self.hardware | self.stated
        found |= _combined((*queues, self.hardware, self.stated), _LARGEST, max)
        if self.software:
            found["Software"] = sorted(self.software)
        if len(self.arches) == 1:
            (found["Arch"],) = self.arches
        return found


class Joins:
    """Every entry is noted before any is asked about."""

    def __init__(self) -> None:
        self.facts = 0
        self._clusters: dict[tuple[str, str], _Cluster] = {}
        self._sole_sites: dict[str, str] = {}  # By tree. Empty if it has several.
        self._true_names: dict[str, str] = {}

    def note(self, who: Identity, figures: Row, true_site: str) -> None:
        if self.facts >= MAX_FACTS:
            return
        if who.kind == SITE:
            self.facts += 1
            if true_site:
                self._true_names[who.site] = true_site
            if who.schema == GLUE1 and self._sole_sites.setdefault(who.tree, who.site) != who.site:
                self._sole_sites[who.tree] = ""
        if not who.cluster:
            return
        if (cluster := self._clusters.get(key := (who.schema, who.cluster.lower()))) is None:
            cluster = self._clusters[key] = _Cluster()
            self.facts += 10
        if who.site and (who.kind == CLUSTER or not cluster.site):
            cluster.site = who.site
        if figures:
            self._add(cluster, who, figures)

    def site_of(self, who: Identity) -> str:
        site = self._site_id(who)
        return self._true_names.get(site, site)

    def completed(self, who: Identity, own: Row) -> Row:
        """A site and a cluster get their totals, and a queue what it stands on."""
        if who.kind == SITE and not who.cluster:
            return self._sites.get((who.schema, who.site.lower()), {})
        if who.kind not in (SITE, CLUSTER, QUEUE) or (cluster := self._cluster(who)) is None:
            return own
        whole = cluster.figures
        if who.kind != QUEUE:
            return whole
        found = {name: whole[name] for name in _INHERITED if name in whole} | own
        if who.schema == NORDUGRID and "FreeCpus" in cluster.stated:  # Other queues use them too.
            found |= _combined((own, cluster.stated), ["FreeCpus"], min)
        return found

    def _cluster(self, who: Identity) -> _Cluster | None:
        return self._clusters.get((who.schema, who.cluster.lower()))

    def _site_id(self, who: Identity) -> str:
        if who.site:
            return who.site
        cluster = self._cluster(who)
        by_tree = self._sole_sites.get(who.tree, "") if who.schema == GLUE1 else ""
        return (cluster and cluster.site) or by_tree

    def _add(self, cluster: _Cluster, who: Identity, figures: Row) -> None:
        before = len(cluster.software) + 4 * len(cluster.queues)
        cluster.software.update(figures.get("Software", ()))
        if "Arch" in figures and len(cluster.arches) < 2:
            cluster.arches.add(figures["Arch"])
        if who.kind == QUEUE:
            both = (cluster.queues.get(who.name, {}), figures)
            cluster.queues[who.name] = _combined(both, (*_SUMMED, *_LARGEST), max)
        elif who.kind == SUBCLUSTER:
            both = (cluster.hardware, figures)
            cluster.hardware = _combined(both, ["Cpus"], sum) | _combined(both, _LARGEST, max)
        elif who.kind in (SITE, CLUSTER, "manager"):
            cluster.stated = _combined((cluster.stated, figures), (*_SUMMED, *_LARGEST), max)
        self.facts += len(cluster.software) + 4 * len(cluster.queues) - before

    @cached_property
    def _sites(self) -> dict[tuple[str, str], Row]:
        members: dict[tuple[str, str], list[Row]] = {}
        for (schema, _), cluster in self._clusters.items():
            members.setdefault((schema, cluster.site.lower()), []).append(cluster.figures)
        return {site: _totals(clusters) for site, clusters in members.items()}


def _totals(clusters: list[Row]) -> Row:
    found = _combined(clusters, _SUMMED, sum) | _combined(clusters, _LARGEST, max)
    if len(arches := {one["Arch"] for one in clusters if "Arch" in one}) == 1:
        (found["Arch"],) = arches
    software = sorted({name for one in clusters for name in one.get("Software", ())})
    return found | {"Software": software} if software else found


def _combined(rows: Iterable[Row], names: Iterable[str], how: Callable[[list[int]], Any]) -> Row:
    columns = ((name, [row[name] for row in rows if name in row]) for name in names)
    return {name: how(column) for name, column in columns if column}
