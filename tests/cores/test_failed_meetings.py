"""Members that wait for the meeting are given back when another ends."""

import pytest

from qyard.model.attempts import Result
from qyard.model.records import Gang, Placement
from qyard.model.spec import JobSpec, Parallel
from qyard.model.states import Outcome
from qyard.scheduling.gang_endings import outcome_of


@pytest.mark.parametrize(
    ("ended", "outcome"),
    [
        (Result(2, Outcome.INPUT_FAILED), Outcome.INPUT_FAILED),
        (Result(2, Outcome.CANNOT_START), Outcome.CANNOT_START),
        (Result(2, Outcome.LOST, message="it cannot reach the first", started_at=9), Outcome.LOST),
        (Result(2, Outcome.REFUSED), Outcome.RETURNED),
    ],
)
def test_only_a_refusal_lets_the_job_try_again_for_nothing(ended, outcome):
    results = (Result(1, Outcome.RETURNED), ended)
    gang = Gang("secret", (Placement(1, "a", ""), Placement(2, "b", "")), results, ended_by=1)
    job = JobSpec(("true",), "/", parallel=Parallel(2))
    assert outcome_of(job, gang, results).outcome is outcome
