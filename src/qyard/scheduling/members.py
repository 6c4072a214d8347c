"""What the word of one member means for its parallel job, and for the other members."""

from collections.abc import Callable

from msgspec.structs import replace

from qyard.model.attempts import Result
from qyard.model.gangs import is_ending, open_members, with_turns
from qyard.model.records import Gang, Placement, Record, ResultRecord
from qyard.model.states import NEVER_STARTED, STARTED
from qyard.scheduling.gang_endings import ends_the_rest, outcome_of
from qyard.scheduling.jobs import Jobs
from qyard.scheduling.node_view import OpenAttempt
from qyard.scheduling.roster import Roster


class Members:
    def __init__(self, jobs: Jobs, roster: Roster, save: Callable[[Record], None]) -> None:
        self._jobs, self._nodes, self._save = jobs, roster.nodes, save

    def start(self, opened: OpenAttempt, wall_s: int) -> None:
        """The job runs once all of them do."""
        placement, gang = _gang_of(opened)
        if placement.started_at or not all(one.started_at for one in gang.results if one):
            return
        members = reversed(open_members(placement))  # The last to be sent is the likeliest missing.
        if not any(one.serial in self._nodes[one.node].unstarted for one in members):
            self._jobs.start(opened.lane.cluster, opened.proc, wall_s)

    def pause(self, opened: OpenAttempt) -> list[Placement]:
        """While a node's policy suspends one, the others wait too. Returns those to be told."""
        (placement, _), cluster, proc = _gang_of(opened), opened.lane.cluster, opened.proc
        if cluster.jobs[proc].state not in STARTED or is_ending(placement):
            return []
        members = open_members(placement)
        pauses = [(one, self._nodes[one.node].attempts[one.serial].pause) for one in members]
        suspended = [(one, pause.turn) for one, pause in pauses if pause and pause.suspended]
        by_policy = {one.serial for one, turn in suspended if turn == one.turn and not turn % 2}
        by_hand = bool(placement.turn % 2)
        turned = with_turns(
            placement, lambda one: by_hand or (bool(by_policy) and one.serial not in by_policy)
        )
        if turned != placement:
            self._jobs.revise(cluster, proc, turned)
        self._jobs.note_pause(cluster, proc, bool(suspended))
        return [new for old, new in zip(members, open_members(turned), strict=True) if new != old]

    def finish(self, opened: OpenAttempt, result: Result, wall_s: int) -> list[Placement]:
        """Returns the attempt if the rest of it must now be stopped."""
        (before, gang), cluster, proc = _gang_of(opened), opened.lane.cluster, opened.proc
        rank, spec = result.serial - before.serial, cluster.spec(proc)
        if result.outcome not in NEVER_STARTED:
            self._save(ResultRecord(cluster.id, proc, gang.members[rank].node, result))
        brief = replace(result, kept=(b"", b""))
        gang = replace(gang, results=(*gang.results[:rank], brief, *gang.results[rank + 1 :]))
        if is_decisive := not is_ending(before) and ends_the_rest(spec, rank, result):
            gang = replace(gang, ended_by=rank)
        self._jobs.revise(cluster, proc, placement := replace(before, gang=gang))
        if None not in gang.results:
            self._jobs.finish(cluster, proc, outcome_of(spec, gang, [*filter(None, gang.results)]))
            return []
        self.start(opened, wall_s)
        return [placement] * is_decisive


def _gang_of(opened: OpenAttempt) -> tuple[Placement, Gang]:
    placement = opened.lane.cluster.jobs[opened.proc].placement
    if placement is None or placement.gang is None:
        raise LookupError(f"attempt {opened.serial} is in no gang")
    return placement, placement.gang
