"""The promises as they are for parallel jobs."""

from qyard.model.states import ENDED, Action, Outcome, State
from qyard.scheduling.endings import MAX_LOSSES
from tests.simulation.gang_limits import kind_of
from tests.simulation.judge import LIMITS, NO_OVERLAP, NO_REPEAT, ONE_RESULT, Judge, Placed

ALL_OR_NONE = "a parallel job gets all of its nodes or none"


class GangJudge(Judge):
    def __init__(self, world):
        super().__init__(world)
        self.gangs = {}  # From the first serial to all of them.

    def ended(self, process, result):
        super().ended(process, result)
        if process.meeting:
            process.meeting.leave(process)

    def _check_alone(self, process):
        if not self.jobs[process.job].spec.parallel:
            return super()._check_alone(process)
        copies = [p for p in self.running if p.job == process.job and self.is_supervised(p)]
        gangs = {first for first in self.gangs for p in copies if p.serial in self.gangs[first]}
        return self.require(len(gangs) < 2, NO_OVERLAP, f"{process.job} runs as {gangs}")

    def _check_cause(self, job, previous):
        if not job.spec.parallel:  # That of a gang is checked when it is placed.
            super()._check_cause(job, previous)

    def _job_committed(self, job, record):
        if not job.spec.parallel:
            return super()._job_committed(job, record)
        placement, meeting = record.placement, self._world.meetings.get(job.serial)
        job.has_record, job.is_placed = True, placement is not None
        if record.failures > job.failures:
            first = meeting and meeting.members[0].result
            is_own = first and first.code and not meeting.is_spoilt
            self.require(is_own, ONE_RESULT, f"{job.name} is blamed for a failure not its own")
        job.failures, job.losses = record.failures, record.losses
        if placement and placement.serial != job.serial:
            self._check_repeat(job, meeting)
            self._gang_placed(job, placement)
        if placement and placement.preempted:
            nodes = [self._world.host(one.node) for one in placement.gang.members]
            has_cause = any("Rank" in n.attributes or n.name in self.evacuated for n in nodes)
            self.require(has_cause or self.may_give_way(job), NO_REPEAT, f"{job.name} gives way")
        return self._enter(job, record.state)

    def _check_repeat(self, job, meeting):
        what = f"{job.name} is placed again"
        self.require(job.state is State.IDLE, NO_REPEAT, f"{what} while {job.state}")
        self.require(job.failures <= job.spec.retries, NO_REPEAT, f"{what} without retries left")
        if meeting and meeting.has_met:
            last = self.attempts[job.serial]
            self.require(not last.result.succeeded, NO_REPEAT, f"{what} after a success")
            has_failed = last.result.code and not meeting.is_spoilt
            may = job.spec.rerun or has_failed or self._was_asked(last, Action.HOLD, Action.RETRY)
            self.require(may, NO_REPEAT, f"{what} in spite of --no-rerun")

    def _gang_placed(self, job, placement):
        parallel, members = job.spec.parallel, placement.gang.members
        hosts = [self._world.host(one.node) for one in members]
        self.require(len(members) == parallel.members, ALL_OR_NONE, f"{job.name} has {members}")
        is_spread = len(set(hosts)) == len(hosts) or parallel.placement == "pack"
        kinds = {kind_of(host, parallel) for host in hosts}
        is_alike = len(kinds) == 1 and None not in kinds.pop()
        self.require(is_spread and is_alike, LIMITS, f"{job.name} is on the wrong nodes")
        job.serial, self.gangs[placement.serial] = placement.serial, [m.serial for m in members]
        for one in members:
            self.require(one.serial not in self.attempts, ONE_RESULT, "a number is reused")
            self.attempts[one.serial] = Placed(job, one.node, self._timeline.now, job.requests)

    def _result_committed(self, placed, result):
        if not placed.job.spec.parallel:
            return super()._result_committed(placed, result)
        self.require(not placed.result, ONE_RESULT, f"{result.serial} has a second result")
        placed.result, self.last_result_ms = result, self._timeline.now
        is_true = result.outcome in (Outcome.LOST, Outcome.EVICTED)
        is_true = is_true or result == placed.process.result
        return self.require(is_true, ONE_RESULT, f"{result.serial} did not end as {result}")

    def _enter(self, job, state):
        if not job.spec.parallel or state is job.state or state not in (State.DONE, State.FAILED):
            return super()._enter(job, state)
        what = f"{job.name} goes from {job.state} to {state}"
        self.require(job.state not in ENDED, ONE_RESULT, what)
        left = [p for p in self.running if p.job == job.name and self.is_supervised(p)]
        self.require(not left, ONE_RESULT, f"{what} while a member runs")
        if state is State.DONE:
            self.require(self.attempts[job.serial].result.succeeded, ONE_RESULT, what)
        else:
            is_spent = job.failures > job.spec.retries or job.losses >= MAX_LOSSES
            self.require(is_spent or not job.spec.rerun, ONE_RESULT, f"{what} with retries left")
        job.state = state
        return None
