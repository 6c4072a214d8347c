"""The promises as they are for jobs with dependencies or a policy."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from qyard.model import records
from qyard.model.states import ENDED, STARTED, Action, State
from tests.simulation.judge import NO_REPEAT
from tests.simulation.pilot_judge import PilotJudge

IN_TURN = "a job waits for its dependencies, and fails only if they cannot be met"
_BAD = {State.FAILED, State.CANCELLED}
_AGE = "time() - EnteredCurrentStatus >= 1"
# Each holds a job at most once, and all end by themselves.
POLICIES = (
    {"PeriodicHold": f"JobStatus == 2 && NumHolds == 0 && {_AGE}", "PeriodicRelease": _AGE},
    {"OnExitHold": "ExitCode =!= 0 && NumHolds == 0", "PeriodicRelease": _AGE},
    {"PeriodicRemove": f"JobStatus == 2 && {_AGE}"},
    {"PeriodicVacate": f"NumJobStarts == 1 && {_AGE}"},
)


def is_met(on, pasts):
    """`pasts` has the states that each of the awaited jobs has been in."""
    if on == "failure":
        return is_met("any", pasts) and any(past & _BAD for past in pasts)
    goals = {"success": {State.DONE}, "any": ENDED, "start": (*STARTED, *ENDED)}[on]
    return all(not past.isdisjoint(goals) for past in pasts)


def is_doomed(on, pasts):
    if on == "success":
        return any(past & _BAD for past in pasts)
    return on == "failure" and is_met("success", pasts)


class TermsJudge(PilotJudge):
    def __init__(self, world):
        super().__init__(world)
        self._pasts, self._holds, self._held_by_hand = defaultdict(set), Counter(), set()

    def asked(self, cluster, action, procs):
        super().asked(cluster, action, procs)
        self._held_by_hand.update((cluster, proc) for proc in procs if action is Action.HOLD)

    def is_free(self, job):
        """Whether its dependencies are met as things stand."""
        return all(
            is_met(on, [set() if one.is_placed else {one.state} for one in awaited])
            for on, awaited in self._awaited_by(job)
        )

    def committed(self, record):
        if isinstance(record, records.StatesRecord) and State.WAITING in record.bounds:
            # The end of a wait is not stored, so to the store those jobs are all idle.
            bounds = {s: b for s, b in record.bounds.items() if s is not State.WAITING}
            waiting = {State.IDLE: record.bounds[State.WAITING]}
            super().committed(replace(record, bounds=waiting))
            record = replace(record, bounds=bounds)
        super().committed(record)

    def _job_committed(self, job, record):
        placement = record.placement
        if placement and placement.serial != job.serial:
            is_free = all(is_met(on, self._pasts_of(jobs)) for on, jobs in self._awaited_by(job))
            self.require(is_free, IN_TURN, f"{job.name} is placed too soon")
        super()._job_committed(job, record)

    def may_give_way(self, job):
        return super().may_give_way(job) or "PeriodicVacate" in job.spec.attrs

    def _check_cause(self, job, previous):
        if previous.result and self._was_held_at_exit(job):
            return
        super()._check_cause(job, previous)

    def _check_repeat(self, job, meeting):
        if not self._was_held_at_exit(job):
            super()._check_repeat(job, meeting)

    def _was_held_at_exit(self, job):
        """However it had ended, it then runs again."""
        return "PeriodicRelease" in job.spec.attrs and self._holds[job.name]

    def _enter(self, job, state):
        self._pasts[job.name].add(state)
        if state is job.state:
            return
        if state is State.FAILED and not job.has_record and any(self._awaited_by(job)):
            has_cause = any(is_doomed(on, self._pasts_of(js)) for on, js in self._awaited_by(job))
            self.require(has_cause, IN_TURN, f"{job.name} fails without a run")
            job.state = state
            return
        if action := self._by_policy(job, state):
            job.asked_ms[action] = self._timeline.now
        super()._enter(job, state)

    def _by_policy(self, job, state):
        attrs = job.spec.attrs
        if state is State.HELD and "PeriodicRelease" in attrs:
            self._holds[job.name] += 1
            is_fair = self._holds[job.name] == 1 or job.name in self._held_by_hand
            self.require(is_fair, NO_REPEAT, f"{job.name} is held twice by its policy")
            return Action.HOLD
        if job.state is State.HELD and "PeriodicRelease" in attrs and state is State.IDLE:
            return Action.RELEASE
        if state is State.CANCELLED and "PeriodicRemove" in attrs and job.state in STARTED:
            return Action.CANCEL
        return None

    def _awaited_by(self, job):
        for one in self._world.store.submissions[job.name[0]].submission.after:
            jobs = [j for name, j in self.jobs.items() if name[0] == one.cluster]
            yield one.on, jobs if one.proc is None else [jobs[one.proc]]

    def _pasts_of(self, jobs):
        return [self._pasts[job.name] for job in jobs]
