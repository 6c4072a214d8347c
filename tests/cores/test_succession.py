"""Managers that contend for one seat, with clocks that drift, under loss, delay and pauses."""

from heapq import heappop, heappush
from itertools import count
from random import Random

import pytest

from qyard.scheduling import succession
from qyard.scheduling.succession import Contender, Seat

FAULTS_END_MS, END_MS, DRIFT = 200_000, 260_000, 0.04


class Host:
    def __init__(self, name, rng):
        self.core = Contender(name, rng.choice([1_000, 5_000]))
        self.rate, self.offset = rng.uniform(1 - DRIFT, 1 + DRIFT), rng.randrange(10**9)

    def clock(self, now):
        return self.offset + int(now * self.rate)

    def true_time(self, local_ms):
        return (local_ms - self.offset) / self.rate


class World:
    def __init__(self, seed):
        self.rng, self.seat, self.now = Random(seed), Seat(), 0
        self.acts_until = {}  # By epoch: the true time up to which its holder can act.
        self.holders, self._queue, self._order = {}, [], count()
        self.hosts = [self._start() for _ in range(3)]

    def run(self):
        while self.now < END_MS:
            self.now, _, step, arguments = heappop(self._queue)
            step(*arguments)
        return self

    def _after(self, delay_ms, step, *arguments):
        heappush(self._queue, (self.now + delay_ms, next(self._order), step, arguments))

    def _is_fault(self, chance):
        return self.now < FAULTS_END_MS and self.rng.random() < chance

    def _delay(self):
        return self.rng.randrange(7_000) if self._is_fault(0.04) else self.rng.randrange(1, 20)

    def _start(self):
        self._after(1, self._ask, host := Host(f"m{next(self._order)}", self.rng))
        return host

    def _ask(self, host):
        core, clock = host.core, host.clock(self.now)
        if self._is_fault(0.003):  # Its fork may go on to its deadline.
            self.hosts[self.hosts.index(host)] = self._start()
            return
        if core.epoch and (not core.may_act(clock) or self._is_fault(0.01)):
            self.acts_until[core.epoch] = min(self.acts_until[core.epoch], self.now)
            core.stand_down(clock)
        swap = core.ask(clock, self.rng.choice([0, self.now / 1000]))
        if is_given_up := self._is_fault(0.1):  # It may arrive all the same, and much later.
            self._after(self._delay(), self._answer, host, None)
        if not is_given_up or self.rng.random() < 0.7:
            self._after(self._delay(), self._arrive, None if is_given_up else host, swap)

    def _arrive(self, host, swap):
        if swap and swap.old == self.seat:
            assert swap.new.epoch >= self.seat.epoch
            self.seat = swap.new
        if host:
            self._after(self._delay(), self._answer, host, self.seat)

    def _answer(self, host, seat):
        core, clock = host.core, host.clock(self.now)
        core.hear(seat, clock) if seat else core.miss(clock)
        if core.may_act(clock):
            assert self.holders.setdefault(core.epoch, core.name) == core.name
            assert core.epoch == max(self.holders), "an earlier epoch acts"
            others = (until for epoch, until in self.acts_until.items() if epoch != core.epoch)
            assert max(others, default=0) <= self.now, "two act at once"
            self.acts_until[core.epoch] = host.true_time(core.until_ms)
        self._after(max(0, core.wake_at_ms - clock) + self._delay(), self._ask, host)


@pytest.mark.parametrize("seed", range(60))
def test_no_two_act_at_once_and_one_does_in_the_end(seed):
    world = World(seed).run()
    assert len(world.holders) > 3
    assert sum(host.core.may_act(host.clock(world.now)) for host in world.hosts) == 1


@pytest.mark.parametrize("silence_ms", [lambda trust_ms: 0, lambda trust_ms: trust_ms * 0.8])
def test_a_successor_that_does_not_wait_out_the_trust_is_caught(monkeypatch, silence_ms):
    monkeypatch.setattr(succession, "silence_ms", silence_ms)
    with pytest.raises(AssertionError, match=r"two act at once|an earlier epoch acts"):
        for seed in range(60):
            World(seed).run()


def test_the_default_lets_a_standby_in_well_within_ten_seconds():
    standby, silent, now_ms = Contender("b", 5_000), Seat(1, 7, "a", 5_000), 0
    while not (swap := standby.ask(now_ms, 0)):
        standby.hear(silent, now_ms)
        now_ms = standby.wake_at_ms
    assert 5_000 < now_ms <= 6_000 and swap.new.epoch == 2
