"""Random graphs of submissions, beside a plain job-by-job reading of what each condition means."""

from random import Random

import pytest

from qyard.manager.queue.pairing import pair
from qyard.manager.store import Store
from qyard.model.attempts import Result
from qyard.model.errors import InputError
from qyard.model.ranges import RangeSet
from qyard.model.records import Placement, Record, SubmissionRecord
from qyard.model.spec import Dependency, JobSpec, Part, Submission
from qyard.model.states import ENDED, Action, Outcome, State
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.manager import Commanded, Manager, Submitted, Ticked
from qyard.scheduling.rules import Rules

JOB = JobSpec(("true",), "/")


class Queue:
    """The manager's core on a real store. The test stands in for the nodes."""

    def __init__(self, path):
        Store.create(str(path))
        self.store, self.count, self._serial = Store(str(path)), 0, 0
        self.restart()

    def restart(self):
        self.core = Manager(Rules(), self.store.recover(), Random(0), 0)
        self.known = dict(self.core.jobs.clusters)
        for cluster in self.core.jobs.clusters.values():
            self.known |= cluster.parents
        for number in set(range(1, self.count + 1)) - self.known.keys():
            self.known[number] = Cluster.restore(self.store.cluster(number))
        self.step(Ticked(0))

    def step(self, event):
        self.store.commit(one for one in self.core.step(event, 0) if isinstance(one, Record))

    def submit(self, part, after):
        self.count += 1
        record = SubmissionRecord(self.count, "ada", 0, Submission((part,), after=tuple(after)))
        self.known[self.count] = cluster = Cluster(record)
        self._load_parents(cluster)
        self.step(Submitted(cluster))

    def run(self, cluster, proc, code):
        self._serial += 1
        self.core.backlog.remove(cluster, RangeSet.of([proc]))
        self.core.jobs.place(cluster, proc, Placement(self._serial, "node", ""))
        self.core.jobs.finish(cluster, proc, Result(self._serial, Outcome.EXITED, code))

    def act(self, cluster, action, procs):
        self._load_parents(cluster)
        failed = self.store.jobs(cluster.id, cluster.states[State.FAILED] & procs)
        self.step(Commanded(cluster, action, procs, tuple(failed)))

    def states(self):
        return {(n, p): one.state_of(p) for n, one in self.known.items() for p in range(one.size)}

    def _load_parents(self, cluster):
        after = cluster.record.submission.after
        cluster.parents = {one.cluster: self.known[one.cluster] for one in after}


def verdict(queue, states, number, proc):
    """The state to which the job's dependencies take it."""
    child, found = queue.known[number], set()
    for one in child.record.submission.after:
        parent = queue.known[one.cluster]
        procs = range(parent.size) if one.proc is None else [one.proc]
        if one.each:
            procs = [parent.parts[0].items.index(child.parts[0].items[proc])]
        seen = {states[parent.id, p] for p in procs}
        is_over, is_good = seen <= set(ENDED), seen == {State.DONE}
        has_failed = bool(seen & {State.FAILED, State.CANCELLED})
        met, doomed = {
            "success": (is_good, has_failed),
            "failure": (is_over and has_failed, is_good),
            "any": (is_over, False),
            "start": (is_over, False),
        }[one.on]
        found.add(State.FAILED if doomed else State.IDLE if met else State.WAITING)
    return next((s for s in (State.FAILED, State.WAITING) if s in found), State.IDLE)


def submit_at_random(queue, rng):
    part, after = Part(JOB, items=tuple(rng.sample("abcd", rng.choice([1, 3, 4, 4])))), []
    for parent in rng.sample(list(queue.known.values()), min(queue.count, rng.randrange(3))):
        on = rng.choice(["success", "success", "failure", "any", "start"])
        if set(part.items) <= set(parent.parts[0].items) and rng.random() < 0.7:
            pairs = tuple(pair([part], parent.parts, ""))
            after.append(Dependency(str(parent.id), on, each=True, pairs=pairs))
        else:
            after.append(Dependency(f"{parent.id}{rng.choice(['', '.0'])}", on))
    queue.submit(part, after)


@pytest.mark.parametrize("seed", range(40))
def test_jobs_wait_exactly_as_long_as_their_dependencies_say(tmp_path, seed):
    rng, queue, waits_ended = Random(seed), Queue(tmp_path / "store"), 0
    submit_at_random(queue, rng)
    for _ in range(120):
        cluster = rng.choice(list(queue.known.values()))
        idle = [job for job, state in queue.states().items() if state is State.IDLE]
        if (roll := rng.random()) < 0.15:
            submit_at_random(queue, rng)
        elif roll < 0.45:
            action = rng.choice([Action.HOLD, Action.CANCEL, *[Action.RELEASE, Action.RETRY] * 3])
            procs = sorted(rng.sample(range(cluster.size), rng.randint(1, cluster.size)))
            queue.act(cluster, action, RangeSet.of(procs))
        elif idle:
            number, proc = rng.choice(idle)
            queue.run(queue.known[number], proc, int(rng.random() < 0.25))
        before = queue.states()
        queue.step(Ticked(0))
        states = queue.states()
        for job, state in states.items():
            if before[job] is State.WAITING:
                assert state is verdict(queue, states, *job), job
                waits_ended += state is not State.WAITING
            else:
                assert state is before[job]
        lined_up = {
            (one.id, proc)
            for one in queue.core.jobs.clusters.values()
            for lane in queue.core.backlog.lanes_of(one)
            for proc in lane.waiting
        }
        assert lined_up <= {job for job, state in states.items() if state is State.IDLE}
        if rng.random() < 0.1:
            queue.restart()
            assert queue.states() == states
    queue.store.close()
    assert waits_ended


def numbers(*bounds):
    return [Part(JOB, array=bounds)]


def named(items):
    return [Part(JOB, items=tuple(items))]


@pytest.mark.parametrize(
    ("ours", "theirs", "pairs"),
    [
        (numbers((0, 10**7, 1)), numbers((0, 10**7, 1)), [(0, 10**7, 0)]),
        (numbers((5, 10**7, 1)), numbers((1, 10**7, 1)), [(0, 10**7 - 5, 4)]),
        (numbers((2, 5, 2)), numbers((1, 11, 1)), [(0, 1, 1), (1, 2, 3)]),
        (numbers((1, 4, 1)), named("312"), [(0, 2, 1), (2, 3, 0)]),
        (named("aab"), named("aba"), [(0, 1, 0), (1, 2, 2), (2, 3, 1)]),
        (named("abc"), named("xyz"), [(0, 3, 0)]),
        ([Part(JOB, repeat=3)], named("xyz"), [(0, 3, 0)]),
    ],
)
def test_jobs_are_paired_by_item_and_failing_that_by_place(ours, theirs, pairs):
    assert pair(ours, theirs, "7") == pairs


@pytest.mark.parametrize("theirs", [numbers((0, 3, 1)), named("12")])
def test_an_item_without_a_partner_is_refused(theirs):
    with pytest.raises(InputError, match="7 has no job to go with the item '3'"):
        pair(numbers((1, 4, 1)), theirs, "7")
