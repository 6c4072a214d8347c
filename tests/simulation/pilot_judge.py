"""The promises as they are for jobs that pilots run."""

from collections import Counter

from qyard.model.pilot_terms import HEAVY_CUT_OFF, MAX_CUT_OFF_WEIGHT
from qyard.model.states import Outcome, State
from tests.simulation.judge import LIMITS, NO_HARM, NO_REPEAT, ONE_RESULT
from tests.simulation.workflow_judge import WorkflowJudge

FREE_OF_CHARGE = "the end of a pilot is no failure of its jobs"


class PilotJudge(WorkflowJudge):
    def __init__(self, world):
        super().__init__(world)
        self._cut_offs = Counter()

    def started(self, process):
        super().started(process)
        is_own = not process.host.is_pilot or self.jobs[process.job].owner == process.host.owner
        self.require(is_own, LIMITS, f"{process.job} runs in another's pilot")

    def _result_committed(self, placed, result):
        host, what = self._world.host(placed.node), f"attempt {result.serial} at {placed.job.name}"
        # Only a batch system sends signals here.
        self.require(result.outcome is not Outcome.SIGNALLED, FREE_OF_CHARGE, f"{what} is blamed")
        if not result.cut_off:
            return super()._result_committed(placed, result)
        self.require(not placed.result, ONE_RESULT, f"{what} has a second result")
        placed.result, self.last_result_ms = result, self._timeline.now
        self._cut_offs[placed.job.name] += 1
        is_lost = self._last_trouble_ms(host) >= placed.at_ms and not self._world.gentle
        has_cause = host.is_ending or is_lost or not placed.process
        promise = NO_HARM if self._world.gentle else NO_REPEAT
        return self.require(has_cause, promise, f"{what} is cut off on a sound pilot")

    def _enter(self, job, state):
        if state is State.HELD and self._cut_offs[job.name] * HEAVY_CUT_OFF >= MAX_CUT_OFF_WEIGHT:
            job.state = state
        else:
            super()._enter(job, state)
