"""A count of the pool's jobs and nodes, made in steps."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from qyard.manager.engine import Engine
from qyard.manager.pacing import in_steps
from qyard.manager.queue.listings import node_state
from qyard.model.resources import as_attributes
from qyard.model.states import LIVE, State
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.node_view import NodeView

NODE_STATES = ("idle", "busy", "draining", "drained", "offline", "set aside", "leaving", "silent")
RESOURCES = ("Cpus", "Memory", "GPUs")


class Census:
    def __init__(self) -> None:
        self.jobs = dict.fromkeys(LIVE, 0)
        self.submissions = self.workflows = self.sites = 0
        self.running_of, self.idle_of = Counter[str](), Counter[str]()
        self.oldest_idle_at: int | None = None
        self.nodes = dict.fromkeys(NODE_STATES, 0)
        self.has, self.allocated = dict.fromkeys(RESOURCES, 0.0), dict.fromkeys(RESOURCES, 0.0)

    def take(self, engine: Engine) -> Iterator[None]:
        yield from in_steps(engine.core.jobs.clusters.values(), self._count_jobs)
        yield from in_steps(engine.core.roster.nodes.values(), partial(self._count_node, engine))

    def _count_jobs(self, cluster: Cluster) -> None:
        if cluster.course:
            self.workflows += 1
            return
        self.submissions += 1
        record, counts = cluster.record, {one: len(cluster.states[one]) for one in LIVE}
        for state, count in counts.items():
            self.jobs[state] += count
        self.running_of[record.owner] += counts[State.RUNNING]
        self.idle_of[record.owner] += counts[State.IDLE]
        if counts[State.IDLE]:
            self.oldest_idle_at = min(record.submitted_at, self.oldest_idle_at or 1 << 62)

    def _count_node(self, engine: Engine, node: NodeView) -> None:
        if not (node.session or node.attempts):
            return
        state = node_state(node, engine, is_busy=bool(node.attempts))
        self.nodes[state] = self.nodes.get(state, 0) + 1
        self.sites += node.is_site
        has, free = as_attributes(node.profile.resources), as_attributes(node.free)
        for name in RESOURCES:
            given = max(0, has.get(name, 0) - max(0, free.get(name, 0)))
            self.allocated[name] += given
            self.has[name] += has.get(name, 0) if state in ("idle", "busy") else given
