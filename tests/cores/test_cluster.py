"""A submission's states against a plain list, live and as restored from what was stored."""

from random import Random

import pytest

from qyard.model.attempts import Result
from qyard.model.ranges import RangeSet
from qyard.model.records import Placement, Recovered, SubmissionRecord
from qyard.model.spec import Submission
from qyard.model.states import Action, Outcome, State
from qyard.scheduling.cluster import Cluster, IllegalMoveError
from qyard.scheduling.jobs import Jobs
from qyard.scheduling.manager import Commanded, Manager
from qyard.scheduling.rules import Present, Rules
from tests.cores.instant import InstantPool
from tests.simulation.store import Store
from tests.simulation.users import part

_, IDLE, RUNNING, _, HELD, DONE, FAILED, CANCELLED = State
AFTER_ACTION = {
    Action.CANCEL: {IDLE: CANCELLED, RUNNING: CANCELLED, HELD: CANCELLED},
    Action.HOLD: {IDLE: HELD, RUNNING: HELD},
    Action.RELEASE: {HELD: IDLE},
    Action.RETRY: {FAILED: IDLE},
}
AFTER_RESULT = {
    (Outcome.EXITED, 0): {IDLE: DONE, RUNNING: DONE, HELD: DONE},
    (Outcome.EXITED, 1): {IDLE: FAILED, RUNNING: FAILED, HELD: FAILED},
    (Outcome.LOST, 0): {RUNNING: IDLE},
    (Outcome.RETURNED, 0): {RUNNING: IDLE},
}


def cluster_of(*parts):
    return Cluster(SubmissionRecord(1, "ann", 1, Submission(parts)))


@pytest.mark.parametrize("seed", range(40))
def test_states_follow_the_model_and_survive_a_restart(seed):
    rng, store, backlog = (
        Random(seed),
        Store(),
        Manager(Rules(), Recovered(1), Random(0), 0).backlog,
    )
    cluster = cluster_of(part(1, 5), part(1, 4, hold=True), part(1, 3))
    model, placed = [IDLE] * 5 + [HELD] * 4 + [IDLE] * 3, []
    jobs = Jobs(Present(Rules(), 0), backlog, store.write)
    jobs.submit(cluster)
    for serial in range(100):
        backlog.admit()
        choice = rng.choice(("act", "place", "place", "start", "finish"))
        if choice == "act":
            action = rng.choices(list(AFTER_ACTION), (1, 4, 6, 4))[0]
            procs = RangeSet.of(rng.sample(range(12), rng.randint(1, 6)))
            jobs.control(cluster, action, procs, store.failed(1))
            for proc in procs:
                model[proc] = AFTER_ACTION[action].get(model[proc], model[proc])
        elif choice == "place" and backlog.lines:
            placed += backlog.take(next(iter(backlog.lines)).heads[0], 1)
            assert model[placed[-1]] is IDLE
            assert placed[-1] not in placed[:-1]
            jobs.place(cluster, placed[-1], Placement(serial, "node", "life"))
        elif choice == "start" and placed:
            proc = rng.choice(placed)
            if model[proc] is IDLE and not cluster.jobs[proc].placement.started_at:
                model[proc] = RUNNING
            jobs.start(cluster, proc, 1)
        elif choice == "finish" and placed:
            proc, ending = placed.pop(rng.randrange(len(placed))), rng.choice(list(AFTER_RESULT))
            jobs.finish(cluster, proc, Result(cluster.jobs[proc].placement.serial, *ending))
            model[proc] = AFTER_RESULT[ending].get(model[proc], model[proc])

        restored = Cluster.restore(store.cluster(1))
        for state in State:
            expected = RangeSet.of(proc for proc in range(12) if model[proc] is state)
            assert cluster.states[state] == restored.states[state] == expected
        assert restored.jobs == cluster.jobs
        is_live = bool(placed or {IDLE, RUNNING, HELD} & set(model))
        assert store.states[1].live == (1 in jobs.clusters) == is_live


@pytest.mark.parametrize(("source", "target"), [(HELD, RUNNING), (IDLE, RUNNING)])
def test_a_move_that_is_illegal_or_from_the_wrong_state_is_refused(source, target):
    with pytest.raises(IllegalMoveError):
        cluster_of(part(1, 3, hold=True)).move(0, 1, source, target)


@pytest.mark.parametrize("ended", [[], [2, 5], [n for n in range(1, 41) if n not in (3, 30)]])
def test_live_submissions_are_found_in_order_however_few_are_left(ended):
    pool = InstantPool()
    clusters = [pool.submit(part(1)) for _ in range(40)]
    for number in ended:
        pool.step(Commanded(clusters[number - 1], Action.CANCEL, RangeSet.span(0, 1)))
    for first in (0, 3, 4, 40, 41):
        found = [cluster.id for cluster in pool.core.jobs.in_order(first)]
        assert found == [n for n in range(max(1, first), 41) if n not in ended]
