"""Policies beside a plain reading of them, job by job and second by second; and what they cost."""

from dataclasses import dataclass
from random import Random

import pytest

from qyard.classad import Ad, evaluate, to_json
from qyard.manager.queue.policy_stories import story
from qyard.manager.store import Store
from qyard.model.attempts import Result
from qyard.model.changes import Changes
from qyard.model.errors import InputError
from qyard.model.job_ad import RESERVED
from qyard.model.policy import READ
from qyard.model.ranges import RangeSet
from qyard.model.records import Placement, Record, SubmissionRecord
from qyard.model.spec import JobSpec, Part, Submission
from qyard.model.states import Action, Outcome, State
from qyard.model.validation import checked_expression
from qyard.scheduling import histories, policies
from qyard.scheduling.budget import BURST_US
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.manager import Commanded, Manager, Submitted, Ticked
from qyard.scheduling.rules import Rules
from tests.classad import generate

EPOCH = 1_800_000_000
STATUS = {State.IDLE: 1, State.HELD: 5}


class Queue:
    """The core on a real store, woken only when it asks. Runs take no time."""

    def __init__(self, path):
        Store.create(str(path))
        self.store, self.now_ms, self.count, self.wakes = Store(str(path)), 0, 0, 0
        self.restart()

    @property
    def date(self):
        return EPOCH + self.now_ms // 1000

    @property
    def work_us(self):
        return self.core.jobs.hearings.work_us

    def restart(self):
        self.core = Manager(Rules(), self.store.recover(), Random(0), self.now_ms)
        self.step()

    def step(self, *events):
        for event in (*events, Ticked(EPOCH + self.now_ms / 1000)):
            effects = self.core.step(event, self.now_ms)
            if records := [one for one in effects if isinstance(one, Record)]:
                self.store.commit(records)

    def wait(self, seconds):
        end_ms = self.now_ms + 1000 * seconds
        while (at_ms := self.core.wake_at_ms()) is not None and at_ms <= end_ms:
            self.now_ms, self.wakes = max(at_ms, self.now_ms + 1), self.wakes + 1
            self.step()
        self.now_ms = end_ms

    def submit(self, size, owner="ada", begin_at=0, **attrs):
        self.count += 1
        part = Part(JobSpec(("true",), "/", attrs=attrs, begin_at=begin_at), size)
        record = SubmissionRecord(self.count, owner, self.date, Submission((part,)))
        self.step(Submitted(cluster := Cluster(record)))
        return cluster

    def lined_up(self, cluster):
        return {proc for lane in self.core.backlog.lanes_of(cluster) for proc in lane.waiting}

    def run(self, cluster, proc, code):
        self.step()
        self.count += 1
        self.core.backlog.remove(cluster, RangeSet.of([proc]))
        self.core.jobs.place(cluster, proc, Placement(self.count, "node", ""))
        self.core.jobs.finish(
            cluster, proc, Result(self.count, Outcome.EXITED, code, "", self.date)
        )
        self.step()


@dataclass
class Plain:
    proc: int
    policy: dict
    state: State = State.IDLE
    entered: int = EPOCH
    holds: int = 0
    code: int = 0
    runs: int = 0

    def says(self, name, now, **more):
        facts = {"ProcId": self.proc, "QDate": EPOCH, "JobStatus": STATUS[self.state]}
        facts |= {"EnteredCurrentStatus": self.entered, "NumHolds": self.holds}
        facts |= {"NumJobStarts": self.runs, **more}
        facts |= {"HoldReasonCode": self.code} if self.state is State.HELD else {}
        return evaluate(self.policy.get(name, "undefined"), Ad(facts), now=now)

    def move(self, state, now, code=0):
        self.state, self.entered, self.code = state, now, code
        self.holds += state is State.HELD

    def settle(self, now):
        while self.state in STATUS:
            is_held = self.state is State.HELD
            if not is_held and self.says("PeriodicHold", now) is True:
                self.move(State.HELD, now, 3)
            elif is_held and self.code != 1 and self.says("PeriodicRelease", now) is True:
                if now <= self.entered + self.holds // 10:
                    return
                self.move(State.IDLE, now)
            elif self.says("PeriodicRemove", now) is True:
                self.move(State.CANCELLED, now)
            else:
                return

    def exit(self, code, now):
        self.runs += 1
        facts = {"ExitCode": code, "JobStatus": 2, "EnteredCurrentStatus": now}
        is_removed = self.says("PeriodicRemove", now, **facts) is True
        if self.says("PeriodicHold", now, **facts) is True or (
            not is_removed and self.says("OnExitHold", now, **facts) is True
        ):
            self.move(State.HELD, now, 3)
        elif not is_removed and self.says("OnExitRemove", now, **facts) is False:
            self.move(State.IDLE, now)
        else:
            self.move(State.FAILED if code else State.DONE, now)


def condition(rng, depth=2):
    if depth and rng.random() < 0.8:
        operator = rng.choice(["&&", "&&", "||"])
        return f"({condition(rng, depth - 1)} {operator} {condition(rng, depth - 1)})"
    n, m = rng.randrange(1, 12), rng.randrange(80)
    return rng.choice(
        [
            f"time() - EnteredCurrentStatus > {n}",
            f"CurrentTime - EnteredCurrentStatus == {n} + ProcId",
            f"(time() - QDate) / 7 >= {n}",
            f"(time() > QDate + {m} && {m + n}.5 > time() - QDate)",
            f"ifThenElse(ProcId < 2, time() - QDate, 0) > {m}",
            f"ProcId == {n % 5}",
            f"NumHolds == {n % 3}",
            f"NumJobStarts > {n % 2}",
            f"JobStatus == {rng.choice([1, 5])}",
            "HoldReasonCode == 3",
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_each_job_fares_as_if_it_were_looked_at_every_second(tmp_path, seed):
    rng, queue = Random(seed), Queue(tmp_path / "store")
    policy = {name: condition(rng) for name in ("PeriodicHold", "PeriodicRelease")}
    policy["PeriodicRemove"] = f"time() - QDate > {rng.randrange(80)} && {condition(rng)}"
    policy |= {"OnExitHold": "ExitCode == 2", "OnExitRemove": "ExitCode == 0 || NumJobStarts > 3"}
    begin_at = rng.choice([0, EPOCH + rng.randrange(20)])
    cluster = queue.submit(5, begin_at=begin_at, **policy)
    jobs = [Plain(proc, dict(policy)) for proc in range(5)]
    while queue.date < EPOCH + 100:
        for job in jobs:
            job.settle(queue.date)
        assert [cluster.state_of(job.proc) for job in jobs] == [job.state for job in jobs]
        for job in (job for job in jobs if job.state in STATUS):
            ad = cluster.status(job.proc, job.state, cluster.jobs.get(job.proc))
            assert (ad["NumHolds"], ad["EnteredCurrentStatus"]) == (job.holds, job.entered)
        ready = {job.proc for job in jobs if job.state is State.IDLE and queue.date >= begin_at}
        assert queue.lined_up(cluster) == ready
        job, roll = rng.choice(jobs), rng.random()
        one = RangeSet.of([job.proc])
        if roll < 0.04 and cluster.live:
            queue.restart()
            cluster = queue.core.jobs.clusters[cluster.id]
        elif roll < 0.08 and job.state in STATUS:
            is_held = job.state is State.HELD
            queue.step(Commanded(cluster, Action.RELEASE if is_held else Action.HOLD, one))
            job.move(State.IDLE if is_held else State.HELD, queue.date, 1)
        elif roll < 0.12 and job.state in STATUS:
            change = {rng.choice(["PeriodicHold", "PeriodicRelease"]): condition(rng)}
            queue.step(Commanded(cluster, Action.EDIT, one, (), Changes(attrs=change)))
            job.policy |= change
        elif roll < 0.25 and job.proc in ready:
            queue.run(cluster, job.proc, code := rng.choice([0, 1, 1, 1, 2, 2]))
            job.exit(code, queue.date)
        else:
            queue.wait(1)


@pytest.fixture
def queue(tmp_path):
    return Queue(tmp_path / "store")


def test_a_million_idle_jobs_get_a_few_looks_between_them(queue):
    remove = 'JobStatus == 1 && time() - QDate > 86400 && regexp("^tr", Cmd)'
    cluster = queue.submit(
        1_000_000, PeriodicRemove=remove, PeriodicHold="JobStatus == 2 && ProcId"
    )
    first_us = queue.work_us
    queue.wait(86_399)
    assert queue.work_us == first_us < 5_000 and len(cluster.states[State.IDLE]) == 1_000_000
    queue.wait(2)
    assert len(cluster.states[State.CANCELLED]) == 1_000_000 and queue.work_us < 3 * first_us


def test_what_swings_with_the_clock_is_looked_at_every_minute(queue):
    cluster = queue.submit(
        9, PeriodicHold="time() / 600 % 2", PeriodicRelease="time() / 600 % 2 == 0"
    )
    for minute in range(60):
        assert len(cluster.states[State.HELD]) == len(cluster.releasing) == minute // 10 % 2 * 9
        queue.wait(60)


def test_a_policy_for_each_job_takes_only_its_owners_share(queue):
    late = "time() - QDate > 1000 + ProcId"
    large = queue.submit(1_000_000, PeriodicRemove=late)
    assert 0 < len(queue.lined_up(large)) < 1_000 and queue.work_us < 1.1 * BURST_US
    assert queue.lined_up(queue.submit(2, "bob", PeriodicRemove=late)) == {0, 1}
    small = queue.submit(1, PeriodicHold="true")
    queue.wait(1)
    assert small.state_of(0) is State.HELD and queue.work_us < 500_000


def test_a_date_for_each_job_is_kept_though_distant_ones_share_alarms(queue, monkeypatch):
    monkeypatch.setattr(policies, "SPARE_ALARMS", 0)
    cluster = queue.submit(200, PeriodicRemove="time() - QDate >= 5000 + 7 * ProcId")
    queue.wait(4_000)
    assert len(queue.core.policies._alarms._heap) < 20
    queue.wait(3_000)
    dates = [cluster.history(proc, None).entered_at - EPOCH for proc in range(200)]
    assert dates == [5000 + 7 * proc for proc in range(200)]


def test_a_costly_policy_holds_its_job_until_it_is_mended(queue):
    doubling = {f"A{n}": f"A{n + 1} + A{n + 1}" for n in range(40)}
    cluster = queue.submit(3, PeriodicRemove="A0 < 0", PeriodicRelease="true", A40="1", **doubling)
    queue.wait(3_600)
    ad = cluster.status(2, State.HELD, None)
    assert (ad["HoldReasonCode"], ad["NumHolds"], queue.wakes) == (5, 1, 0)
    assert not cluster.releasing
    everything = RangeSet.span(0, 3)
    queue.step(Commanded(cluster, Action.EDIT, everything, (), Changes(attrs={"A0": "1"})))
    queue.step(Commanded(cluster, Action.RELEASE, everything))
    assert queue.lined_up(cluster) == {0, 1, 2}


def test_flapping_slows_down(queue):
    flapping = queue.submit(1_000_000, PeriodicHold="true", PeriodicRelease="true")
    queue.wait(3_600)
    assert 200 < flapping.history(0, None).holds < 300
    endless = queue.submit(1, OnExitRemove="false")
    for _ in range(10):
        queue.run(endless, 0, 0)
    assert not queue.lined_up(endless)
    queue.wait(1)
    assert queue.lined_up(endless)


def test_a_reason_for_each_job_does_not_grow_without_end(queue, monkeypatch):
    monkeypatch.setattr(histories, "MAX_HISTORIES", 50)
    size = 200
    cluster = queue.submit(size, PeriodicHold="true", PeriodicHoldReason='strcat("job ", ProcId)')
    queue.wait(600)
    assert len(cluster.states[State.HELD]) == size and len(cluster.histories) <= 50
    oldest, newest = (cluster.history(proc, None) for proc in (0, size - 1))
    assert (oldest.hold.code, oldest.holds, newest.hold.reason) == (3, 1, f"job {size - 1}")


@pytest.mark.parametrize("seed", range(2))
def test_no_expression_in_any_place_troubles_the_manager(queue, seed):
    rng = Random(seed)
    for _ in range(150):
        texts = [generate.operators(rng), generate.call(rng), generate.atom(rng), "true", "1e300"]
        texts += [f"time() * {generate.atom(rng)} > {generate.call(rng)}", '"\\377"']
        texts = [text for text in texts if is_expression(text)]
        attrs = {name: rng.choice(texts) for name in rng.sample(sorted(READ - RESERVED), 8)}
        cluster = queue.submit(2, **attrs)
        if 0 in queue.lined_up(cluster):
            queue.run(cluster, 0, 1)
        queue.wait(2)
        for proc in (0, 1):
            state, job = cluster.state_of(proc), cluster.jobs.get(proc)
            to_json(Ad(cluster.attributes(proc, state, job)))
            assert state is not State.HELD or cluster.history(proc, job).hold.reason
            story(queue.core, cluster, proc, state, job)
        queue.step(Commanded(cluster, Action.CANCEL, RangeSet.span(0, 2)))


def is_expression(text):
    try:
        return bool(checked_expression(text, "it")) and bool(text.encode())
    except (InputError, UnicodeError):
        return False
