"""One job against the nodes, clause by clause: who says no, and what would change that."""

import copy
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from qyard.classad import Ad, Expr, Trace, clauses, is_true, parse_expr, unparse
from qyard.model.job_ad import NEEDS_APPTAINER, varying_attributes
from qyard.model.matching import RUN_TIME, SUSPEND_TIME, overlap
from qyard.model.ranges import RangeSet
from qyard.model.resources import (
    GPU_PREFIX,
    GPU_SHARE,
    GPUS,
    WHOLE_GPU,
    as_attributes,
    times_it_fits,
)
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.lineup import travels
from qyard.scheduling.manager import Manager
from qyard.scheduling.matcher import share_files, without
from qyard.scheduling.node_view import NodeView

MAX_GROUPS = 5
MAX_PARTS_COMPARED = 1_000

JOB, NODE, POOL = "job", "node", "pool"
SAME_FILES = "TARGET.FileSystemDomain == MY.FileSystemDomain"


class Refusal(NamedTuple):
    side: str
    text: str
    clause: Expr | None = None
    resource: str = ""
    is_passing: bool = False  # It read the clock or a figure such as the load.
    hit_limit: bool = False
    of_job: frozenset[str] = frozenset()  # The attributes that it read.

    @property
    def is_want(self) -> bool:
        return bool(self.resource) and not self.is_passing

    @property
    def cause(self) -> str:
        if self.resource:
            return f"not enough {GPUS if self.resource == GPU_SHARE else self.resource}"
        if self.side == POOL:
            return "another FileSystemDomain, so it may not see the submit directory"
        if self.side == NODE:
            return "the node's policy refuses it" if self.clause else "reserved for another user"
        if self.text == NEEDS_APPTAINER:
            return "no Apptainer for its image"
        return "its Requirements " + ("are too slow" if self.hit_limit else "are not met")


class Diagnosis:
    def __init__(self, core: Manager, cluster: Cluster, proc: int) -> None:
        self.job, self.spec = job, spec = Ad(cluster.submitted(proc)), cluster.spec(proc)
        self.refusals: dict[NodeView, list[Refusal]] = {}
        self._present, self._memo = core.present, core.matcher.memo
        self._needs = {n: a for n, a in without(spec.requests, core.rules.resources).items() if a}
        self.pool_resources = core.rules.resources
        self._needs_files = not (core.rules.shared_files or travels(spec))
        self._clauses = _conditions(job)
        self._varying = varying_attributes(cluster.locate(proc)[0], spec)

    def within_means_of(self, node: NodeView) -> "Diagnosis":
        """Of the same job, were it to ask for no more than the node has."""
        lesser, there = copy.copy(self), as_attributes(node.profile.resources)
        lacking = [one.resource for one in self.refusals[node] if one.is_want]
        names = as_attributes(dict.fromkeys(lacking, 0))
        lesser.job = self.job.overlay({f"Request{name}": there.get(name, 0) for name in names})
        lesser._needs = {name: n for name, n in self._needs.items() if name not in lacking}
        lesser.refusals = {}
        return lesser

    def is_particular(self) -> bool:
        """Whether it was refused for something in which the jobs of its array differ."""
        found = (refusal for refusals in self.refusals.values() for refusal in refusals)
        return "requirements" in self._varying or any(
            overlap(r.of_job, self._varying) for r in found
        )

    def examine(self, node: NodeView) -> Iterator[None]:
        """Pauses after each evaluation, so that the caller can let others work."""
        total = node.profile.resources
        at_best = total | {name: WHOLE_GPU for name in total if name.startswith(GPU_PREFIX)}
        found = [
            Refusal(
                JOB, _resource_clause(name, n), None, name, bool(times_it_fits({name: n}, at_best))
            )
            for name, n in self._needs.items()
            if not times_it_fits({name: n}, total)
        ]
        if self._needs_files and not share_files(self.job, node.ad):
            found.append(Refusal(POOL, SAME_FILES))
        if node.only_owner not in ("", self.job["Owner"]):
            found.append(Refusal(NODE, f"Owner == {unparse(node.only_owner)}"))
        for side, conditions in ((JOB, self._clauses), (NODE, _conditions(node.ad))):
            for text, clause in conditions.items():
                trace = self.trace(clause, side, node)
                if not is_true(trace.value):
                    found.append(_refusal(side, text, clause, trace, node))
                yield
        for name in (name for name in ("Suspend", "Evict") if name in node.ad):
            # A node takes no job that it would stop at once.
            my, now = node.ad.overlay({RUN_TIME: 0, SUSPEND_TIME: 0}), self._present.wall_s
            trace = self._memo.trace(clause := parse_expr(f"MY.{name}"), my, self.job, now=now)
            if is_true(trace.value):
                found.append(_refusal(NODE, f"!({unparse(my[name])})", clause, trace, node))
            yield
        self.refusals[node] = found

    def trace(self, expr: Expr, side: str, node: NodeView) -> Trace:
        my, target = (node.ad, self.job) if side == NODE else (self.job, node.ad)
        return self._memo.trace(expr, my, target, now=self._present.wall_s)

    def matching(self) -> list[NodeView]:
        return [node for node, refusals in self.refusals.items() if not refusals]

    def could_ever_run_on(self, node: NodeView) -> bool:
        return all(refusal.is_passing for refusal in self.refusals[node])

    def count_refused_by(self, side: str) -> int:
        return sum(any(one.side == side for one in found) for found in self.refusals.values())

    def causes(self) -> list[str]:
        """Why it can never run on the nodes, the commonest first."""
        found = (refusal for refusals in self.refusals.values() for refusal in refusals)
        counts = Counter(refusal.cause for refusal in found if not refusal.is_passing)
        return [cause for cause, _ in counts.most_common()]

    def table(self) -> list[tuple[str, str, int]]:
        """Side, clause and how many nodes pass. A node passes a clause that it does not have."""
        rows = [(JOB, _resource_clause(name, amount)) for name, amount in self._needs.items()]
        rows += [(JOB, text) for text in self._clauses]
        rows += [(POOL, SAME_FILES)] * self._needs_files
        failed = Counter(refusal[:2] for found in self.refusals.values() for refusal in found)
        rows += [row for row, _ in failed.most_common() if row[0] == NODE]
        return [(*row, len(self.refusals) - failed[row]) for row in dict.fromkeys(rows)]


def known_nodes(core: Manager) -> list[NodeView]:
    """All that have described themselves since the manager started, even if they have left."""
    return [node for node in core.roster.nodes.values() if node.ad]


def unlike_groups(cluster: Cluster, procs: RangeSet) -> list[RangeSet]:
    """The first few groups of jobs that ask for different things."""
    groups: dict[str, RangeSet] = {}
    for _ in range(MAX_PARTS_COMPARED):
        if not procs:
            break
        alike = cluster.like_first(procs)
        job = cluster.spec(alike.bounds[0])
        key = repr((job.requests, job.requirements, job.exclusive, bool(job.image)))
        groups[key], procs = groups.get(key, RangeSet()) | alike, procs - alike
    return list(groups.values())[:MAX_GROUPS]


def _refusal(side: str, text: str, clause: Expr, trace: Trace, node: NodeView) -> Refusal:
    of_node, of_job = (trace.mine, trace.theirs) if side == NODE else (trace.theirs, trace.mine)
    may_change = trace.reads_clock or overlap(of_node, node.reading_names)
    return Refusal(
        side, text, clause, "", may_change and not trace.hit_limit, trace.hit_limit, of_job
    )


def _conditions(ad: Ad) -> dict[str, Expr]:
    texts = ((str(clause), clause) for clause in clauses(ad))
    return {text: clause for text, clause in texts if text != "true"}


def _resource_clause(name: str, amount: int) -> str:
    ((attribute, number),) = as_attributes({name: amount}).items()
    return f"TARGET.{attribute} >= {number}"
