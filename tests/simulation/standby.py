"""Two hosts that contend for the seat of one store, and the managers that they start."""

from qyard.scheduling.succession import Contender, Seat
from tests.simulation.timeline import Clock
from tests.simulation.whole_qm import WholeQm

ONE_MANAGER = "two managers never act at once"
GIVE_UP_MS = 300


class Station:
    """A host with `qm serve`, which does for its `Contender` what `manager/standby.py` does."""

    def __init__(self, world, standby):
        self._world, self._standby = world, standby
        self.clock, self.qm, self._core = Clock(world.timeline, world.rng), None, None
        self.cut_until_ms = self.paused_until_ms = 0
        self.start()

    def start(self):
        self._core = Contender(f"qm-{next(self._world.numbers)}", self._standby.trust_ms)
        self._after(self._world.rng.randrange(20), self._ask)

    def crash(self, duration_ms):
        if self._core:
            self.end_fork()
            self._core = None
            self._world.timeline.after(duration_ms, self.start)

    def end_fork(self):
        if qm := self.qm:
            self.qm = None
            qm.die()
            if self._world.qm is qm:
                self._world.qm = None

    def pause(self, duration_ms, *, with_its_clock):
        """A hypervisor may stop the clock too. Then no timer kills the manager, and it wakes."""
        timeline = self._world.timeline
        if timeline.now <= self.paused_until_ms:
            return
        self.paused_until_ms = timeline.now + duration_ms
        if qm := self.qm:
            qm.loop.is_paused = True
            timeline.after(duration_ms, qm.loop.resume)
        if with_its_clock:
            self.clock.stand_still(duration_ms)
            self._standby.outlived.add(qm)

    def _after(self, delay_ms, action, *args):
        self._world.timeline.after(delay_ms, self._if_running, self._core, action, args)

    def _if_running(self, core, action, args):
        if core is self._core:
            if (left_ms := self.paused_until_ms - self._world.timeline.now) > 0:
                self._after(left_ms + self._world.rng.randrange(100), action, *args)
            else:
                action(*args)

    def _ask(self):
        world, core, now_ms = self._world, self._core, self.clock.now_ms()
        if core.epoch and not (self.qm and core.may_act(now_ms)):
            self.end_fork()
            core.stand_down(now_ms)
        swap = core.ask(now_ms, self.clock.wall_s())
        if world.timeline.now < self.cut_until_ms:
            if world.rng.getrandbits(1):  # It may arrive all the same, and later.
                world.timeline.after(world.rng.randrange(3 * GIVE_UP_MS), self._standby.swap, swap)
            self._after(GIVE_UP_MS, self._hear, None)
        else:
            delay_ms = 1 + int(world.rng.random() * world.weather.commit_ms)
            self._after(delay_ms, self._hear, self._standby.swap(swap))

    def _hear(self, seat):
        core, now_ms, was_leading = self._core, self.clock.now_ms(), self._core.epoch
        core.hear(seat, now_ms) if seat else core.miss(now_ms)
        if core.epoch and not was_leading:
            self.qm = self._standby.lead(self.clock, core.epoch)
            self._watch_deadline(self.qm)
        is_over = core.epoch and not core.may_act(now_ms)
        self._after(0 if is_over else self.clock.ms_until(core.wake_at_ms), self._ask)

    def _watch_deadline(self, qm):
        """The kernel's timer, which needs no help from a stopped process."""
        if qm is self.qm:
            if left_ms := self.clock.ms_until(self._core.until_ms):
                self._world.timeline.after(left_ms, self._watch_deadline, qm)
            else:
                self.end_fork()


class Standby:
    def __init__(self, world):
        self._world, self.seat = world, Seat()
        self.trust_ms = world.rng.choice((1_500, 3_000))
        self.outlived = set()  # Managers whose clock has stood still, so that only epochs help.
        self._latest = None
        self.stations = [Station(world, self), Station(world, self)]

    @property
    def leader(self):
        return next((one for one in self.stations if one.qm is self._latest), self.stations[0])

    def swap(self, swap):
        if swap and swap.old == self.seat:
            self.seat = swap.new
        return self.seat

    def lead(self, clock, epoch):
        world = self._world
        if epoch != self.seat.epoch:  # The store refuses it at once.
            return None
        self._latest = world.qm = WholeQm(world, clock, epoch)
        world.judge.recovered(world.qm.core.jobs.clusters)
        return world.qm

    def reached(self, session):
        """Nodes and users know both addresses, and may find a manager that has been superseded."""
        alive = [one.qm for one in self.stations if one.qm]
        if len(alive) < 2:
            return alive[0] if alive else None
        return next((qm for qm in alive if qm.knows(session)), None) or self._world.rng.choice(
            alive
        )

    def check_turn(self, qm):
        may = qm is self._latest or qm in self.outlived
        self._world.judge.require(may, ONE_MANAGER, "one speaks after its successor has begun")

    def may_write(self, qm):
        station = next(one for one in self.stations if one.qm is qm)
        if qm.epoch != self.seat.epoch or self._world.timeline.now < station.cut_until_ms:
            station.end_fork()
            return False
        self._world.judge.require(qm is self._latest, ONE_MANAGER, "a superseded one writes")
        return True

    def leftovers(self):
        if any(one.qm and one.qm is not self._latest for one in self.stations):
            yield "a superseded manager lives"
