"""What a site tells its upstream about its size."""

from qyard.classad import Ad, parse_expr
from qyard.hosting.terms import Hospitality
from qyard.model.matching import OWN_CPUS, UPSTREAM_POOLS, reachable
from qyard.model.messages import Profile, SiteTerms
from qyard.model.resources import as_attributes
from qyard.scheduling.manager import Manager
from qyard.scheduling.node_view import NodeView

SILENT_AFTER_HEARTBEATS = 3
SHORTEST_REST_MS = 100
MIXED = "MIXED"
COUNTED_PER_MS_OF_REST = 50  # Nodes and attempts.


class Capacity:
    def __init__(self, pool: Manager) -> None:
        self.nodes: list[NodeView] = []  # Those that guests can go to.
        self.epoch = self.rest_ms = 0
        self.is_cramped = False  # Its spool has been too small for some guest's files.
        self._pool = pool
        self._basis: object = None

    def survey(self, terms: Hospitality, now_ms: int) -> tuple[Profile, str]:
        """The profile and the readings."""
        rules, present = self._pool.rules, self._pool.roster.sessions.values()
        heard_since_ms = now_ms - SILENT_AFTER_HEARTBEATS * rules.heartbeat_ms
        # In a loop, a site below would count this one's CPUs among its own.
        self.nodes = nodes = [
            node
            for node in present
            if node.serves and node.heard_ms >= heard_since_ms and terms.mark not in _pools(node)
        ]
        basis = (terms, rules, [(node.session, node.version) for node in nodes])
        self.epoch, self._basis = self.epoch + (basis != self._basis), basis
        counted = sum(1 + len(node.attempts) for node in nodes)
        self.rest_ms = SHORTEST_REST_MS + counted // COUNTED_PER_MS_OF_REST

        total = sum(node.profile.resources.get("cpus", 0) for node in nodes)
        cpus = total if rules.guests.max_cpus is None else min(total, rules.guests.max_cpus)
        own = max(0, cpus - sum(map(_open_cpus, nodes)))
        reads = reachable(Ad({"policy": parse_expr(terms.policy)}), ["policy"])
        reads |= self._pool.backlog.shapes.read_by_nodes | {UPSTREAM_POOLS.lower()}
        if self.is_cramped:  # So that jobs with smaller files are offered apart.
            reads.add("transferinputsizemb")
        site = SiteTerms(
            self.epoch,
            tuple(sorted({terms.mark}.union(*map(_pools, present)))),
            tuple(sorted(reads)),
            rules.guests.max_running,
            rules.each_guest.max_running,
            rules.each_guest.max_cpus,
        )
        ad = {"Name": terms.name, "IsSite": True, "Cpus": cpus, "Requirements": True}
        ad |= {name: sum(_amount(node, name) for node in nodes) for name in ("Memory", "GPUs")}
        ad |= {"Nodes": sum(_amount(node, "Nodes") if node.is_site else 1 for node in nodes)}
        for name in ("OpSys", "Arch"):
            if kinds := {str(node.ad[name]) for node in nodes if name in node.ad}:
                ad[name] = MIXED if len(kinds) > 1 else kinds.pop()
        profile = Profile(str(Ad(ad)), {"cpus": cpus}, offline=terms.closed, site=site)
        return profile, str(Ad({OWN_CPUS: own}))


def _pools(node: NodeView) -> tuple[str, ...]:
    return node.profile.site.pools if node.profile.site else ()


def _open_cpus(node: NodeView) -> int:
    """Those that are free, or that guests have."""
    own = (one for one in node.occupants() if not one.lane.cluster.record.origin)
    taken = node.own_cpus + sum(opened.claim.get("cpus", 0) for opened in own)
    return max(0, node.profile.resources.get("cpus", 0) - taken)


def _amount(node: NodeView, name: str) -> float:
    value = node.ad.get(name) if node.is_site else as_attributes(node.profile.resources).get(name)
    return value if isinstance(value, int | float) else 0
