"""When a pilot leaves, and what its end does to its jobs."""

import pytest

from qyard.model import messages
from qyard.model.attempts import Result
from qyard.model.pilot_terms import FITS_IN_TIME, TIME_LEFT, USUAL_RUN_TIME
from qyard.model.ranges import RangeSet
from qyard.model.spec import JobSpec, Part
from qyard.model.states import Action, Outcome, State
from qyard.scheduling import manager
from qyard.scheduling.endings import MAX_LOSSES
from qyard.scheduling.roster import Hello
from qyard.volunteering.policy import Policy, Verdict
from qyard.volunteering.stint import Stint
from tests.cores.instant import InstantPool

IDLE = {"is_answered": True, "is_running": False, "has_results": False}
BUSY, ALONE = IDLE | {"is_running": True}, IDLE | {"is_answered": False}


def takes(stint, now_s, declared_s=None):
    readings = "; ".join(f"{name} = {n}" for name, n in stint.readings(1000 * now_s).items())
    declared = f"; AllowedExecuteDuration = {declared_s}" * bool(declared_s)
    policy = Policy(f"[Requirements = {FITS_IN_TIME}]", f"[{readings}]")
    return policy.judge(f"[Requirements = true{declared}]", 0) is Verdict.YES


def test_a_declared_time_must_fit_what_is_left_with_a_margin():
    stint = Stint(0, 3_600, 60, 60)
    assert takes(stint, 0, 3_500) and not takes(stint, 0, 3_600)
    assert takes(stint, 3_400, 60) and not takes(stint, 3_580, 60)


def test_without_one_a_job_is_expected_to_be_like_the_last_but_a_young_pilot_takes_any():
    stint = Stint(0, 3_600, 60, 60)
    assert takes(stint, 3_400)
    stint.note_result(Result(1, Outcome.EXITED, wall_ms=600_000))
    assert takes(stint, 2_800) and not takes(stint, 3_000) and takes(stint, 3_000, 60)
    stint.note_result(Result(2, Outcome.EXITED, wall_ms=3_500_000))
    assert stint.readings(0)[USUAL_RUN_TIME] == 1_800 < stint.readings(0)[TIME_LEFT]


def test_it_leaves_when_idle_alone_or_out_of_time():
    stint = Stint(0, 3_600, idle_s=10, patience_s=100)
    assert not (stint.review(0, **ALONE) or stint.review(99_000, **ALONE))
    assert stint.wake_at_ms() == 100_000 and stint.review(100_000, **ALONE).is_failure
    assert not (stint.review(101_000, **IDLE) or stint.review(110_000, **BUSY))
    assert not stint.review(900_000, **BUSY | {"is_answered": False})
    assert not stint.review(901_000, **IDLE) and "idle" in stint.review(911_000, **IDLE).cause
    assert not stint.review(3_539_000, **BUSY) and "time" in stint.review(3_540_000, **BUSY).cause


@pytest.mark.parametrize(
    ("outcome", "code"),
    [(Outcome.SIGNALLED, 15), (Outcome.EXITED, 143), (Outcome.EXITED, 1), (Outcome.EXITED, 0)],
)
def test_a_death_just_before_the_pilots_own_signal_is_not_the_jobs(outcome, code):
    stint, result = Stint(0, None, 60, 60), Result(1, outcome, code, wall_ms=5_000)
    assert stint.doubt_ms(result) and stint.verdict(result) == result
    stint.note_signal()
    assert stint.verdict(result).outcome is Outcome.EVICTED


def test_quick_successes_do_not_wait_and_a_jobs_own_limits_stand():
    stint = Stint(0, None, 60, 60)
    outcomes = (Outcome.EXITED, Outcome.TIMED_OUT, Outcome.OUT_OF_MEMORY, Outcome.STOPPED)
    assert not any(stint.doubt_ms(Result(1, outcome, wall_ms=10)) for outcome in outcomes)


class Pilots(InstantPool):
    def __init__(self, **job):
        super().__init__()
        self.cluster, self.count = self.submit(Part(JobSpec(("true",), "/", **job))), 0

    def start_on_a_new_one(self):
        self._willing.append(True)
        session, self.count = self.count, self.count + 1
        profile = messages.Profile("[Requirements = true]", {"cpus": 1}, is_pilot=True)
        self.step(Hello(session, f"p{session}", b"key"))
        heartbeat = messages.Heartbeat(0, 1, profile, messages.Holdings("", (), ()))
        self.step(manager.Heard(session, heartbeat))
        while self._inbox:
            self._answer(self._inbox.popleft())
        return self._running.pop()[:2]

    def lose_one(self):
        self.start_on_a_new_one()
        self.now_ms += 130_000
        self.step(manager.Ticked(0))

    def run_one_out_of_time(self):
        session, serial = self.start_on_a_new_one()
        (stint := Stint(0, 3_600, 60, 60)).review(3_600_000, **BUSY)
        result = stint.verdict(Result(serial, Outcome.LOST, started_at=1, wall_ms=3_500_000))
        leaving = messages.Profile("[Requirements = true]", {"cpus": 1}, False, is_pilot=True)
        self.step(manager.Heard(session, messages.Heartbeat(1, 2, leaving)))
        self.step(manager.Heard(session, messages.Report(results=(result,))))


def test_vanished_pilots_cost_no_retry_and_no_loss_until_the_job_is_held():
    pool = Pilots()
    for _ in range(2 * MAX_LOSSES):
        pool.lose_one()
    job = pool.cluster.jobs[0]
    assert (job.state, job.starts, job.failures, job.losses) == (State.IDLE, 40, 0, 0)
    assert not pool.core.roster.nodes
    for _ in range(10):
        pool.lose_one()
    assert "its pilots keep ending" in pool.cluster.jobs[0].history.hold.reason


def test_a_job_that_outlasts_five_whole_pilots_is_held_and_can_be_released():
    pool = Pilots()
    for _ in range(5):
        assert pool.cluster.state_of(0) is State.IDLE
        pool.run_one_out_of_time()
    job = pool.cluster.jobs[0]
    assert job.state is State.HELD and "after 0:58:20; give the pilots" in job.history.hold.reason
    pool.step(manager.Commanded(pool.cluster, Action.RELEASE, RangeSet.span(0, 1)))
    pool.run_one_out_of_time()
    assert pool.cluster.state_of(0) is State.IDLE


def test_a_job_that_must_not_run_twice_fails_with_its_pilot():
    (pool := Pilots(rerun=False)).lose_one()
    assert pool.cluster.state_of(0) is State.FAILED
