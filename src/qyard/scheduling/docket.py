"""The jobs whose policy is due for a look. An idle one joins the backlog only after that look."""

from qyard.model.history import Cause, HoldCode
from qyard.model.policy import WHILE_RUNNING
from qyard.model.ranges import RangeSet
from qyard.model.states import LIVE, STARTED, State
from qyard.scheduling.backlog import Backlog
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.rules import Present


class Docket:
    def __init__(self, present: Present, backlog: Backlog) -> None:
        self.by_owner: dict[str, dict[Cluster, RangeSet]] = {}
        self._present, self._backlog = present, backlog

    def adopt(self, cluster: Cluster) -> None:
        cluster.releasing = RangeSet(cluster.states[State.HELD].bounds)
        starts = (job.placement.started_at + 1 for job in cluster.jobs.values() if job.placement)
        cluster.last_start_s = max(starts, default=0)
        self.add(cluster, RangeSet.span(0, cluster.size))

    def add(self, cluster: Cluster, procs: RangeSet) -> None:
        if procs and cluster.policy:
            due = self.by_owner.setdefault(cluster.record.owner, {})
            due.setdefault(cluster, RangeSet()).add_all(procs)

    def queue(self, cluster: Cluster, procs: RangeSet) -> None:
        """These jobs have become idle."""
        if cluster.policy:
            cluster.kept_back.add_all(procs)
            self.add(cluster, procs)
        else:
            self._backlog.add(cluster, procs)

    def admit(self, cluster: Cluster, procs: RangeSet) -> None:
        cluster.kept_back.remove_all(procs)
        self._backlog.add(cluster, procs)

    def note_start(self, cluster: Cluster) -> None:
        cluster.last_start_s = self._present.wall_s

    def note_move(
        self, cluster: Cluster, procs: RangeSet, target: State, cause: Cause | None
    ) -> None:
        if not cluster.policy:
            return
        cluster.kept_back.remove_all(procs)
        if target is State.HELD and cause and cause.code != HoldCode.BY_OWNER:
            cluster.releasing.add_all(procs)
        else:
            cluster.releasing.remove_all(procs)
        if target in LIVE and not (target in STARTED and WHILE_RUNNING.isdisjoint(cluster.policy)):
            self.add(cluster, procs)
        if "nextjobstartdelay" in cluster.policy:  # The others may have waited for these.
            self.add(cluster, cluster.kept_back)
