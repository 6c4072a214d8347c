"""One life of qe: the real `Ledger`, and processes that do what their arguments say."""

from dataclasses import dataclass

from qyard.model import orders
from qyard.model.attempts import Result
from qyard.model.states import Outcome
from qyard.volunteering import ledger
from tests.simulation.meeting import Meeting
from tests.simulation.timeline import Alarm

GRACE_MS = 3_000
KILL_MS = 20


@dataclass(eq=False)
class Process:
    serial: int
    job: tuple[int, int]
    requests: dict[str, int]  # What the attempt takes: its claim, if it has one.
    host: object
    qe: object
    started_ms: int
    alive: bool = True
    result: Result | None = None  # None if no qe saw it end.
    frozen_since_ms: int | None = None
    suspended_ms: int = 0  # In the suspensions that are over.
    duration_ms: int = 0
    code: int = 0
    meeting: Meeting | None = None
    is_held_up: bool = False  # By the other members of its gang.

    def run_ms(self, now_ms):
        until_ms = now_ms if self.frozen_since_ms is None else self.frozen_since_ms
        return until_ms - self.started_ms - self.suspended_ms


class Qe:
    def __init__(self, host, saved):
        self._host, self._world = host, host.world
        self.core = ledger.Ledger(f"{host.name}-{next(self._world.numbers)}", saved)
        self.pipe = None
        self._alarm = Alarm(self._world.timeline, host.after, lambda: self.step(ledger.Ticked()))

    def step(self, event):
        host, rng = self._host, self._world.rng
        if host.qe is not self:
            return
        self._world.judge.qe_heard(host, event)
        for effect in self.core.step(event, host.clock.now_ms()):
            match effect:
                case ledger.Spawn(attempt, template, claim):
                    self._spawn(attempt, template, claim)
                case ledger.Freeze(serial, frozen):
                    self._freeze(host.processes[serial], frozen)
                case ledger.Terminate(serial):
                    delay_ms = rng.randrange(rng.choice((10, GRACE_MS)))
                    host.after(delay_ms, self.end, host.processes[serial], Outcome.STOPPED)
                case ledger.Kill(serial) if serial in host.processes:
                    delay_ms = rng.randrange(KILL_MS)
                    host.after(delay_ms, self.end, host.processes[serial], Outcome.LOST)
                case orders.Inventory() | orders.Progress() if self.pipe:
                    self.pipe.send(effect)
        if (at_ms := self.core.wake_at_ms()) is not None:
            self._alarm.set(host.clock.ms_until(at_ms))

    def stop(self, back_after_ms):
        """Exits cleanly without waiting for the manager, as when the machine shuts down."""
        if self._host.qe is self:
            self.step(orders.Vacate(now=True))
            if self._host.processes:
                self._host.after(50, self.stop, back_after_ms)
            else:
                self._host.kill_qe(clean=True)
                self._host.after(back_after_ms, self._host.start)

    def _spawn(self, attempt, template, claim):
        host, world = self._host, self._world
        job = template.cluster, attempt.proc
        process = Process(attempt.serial, job, claim, host, self, world.timeline.now)
        world.judge.started(process)
        host.processes[attempt.serial] = process
        _, duration_ms, failing_percent = template.job.argv
        process.code = int(world.rng.randrange(100) < int(failing_percent))
        process.duration_ms = int(duration_ms if isinstance(duration_ms, str) else attempt.item)
        if host.is_broken:
            process.code, process.duration_ms = 127, 3
        if member := attempt.member:
            fresh = Meeting(world, len(member.hosts), template.job.parallel.on_every)
            process.is_held_up = True
            world.meetings.setdefault(member.gang, fresh).arrive(process, member.rank)
        else:
            host.after(process.duration_ms, self._exit_if_done, process)

    def exit_when_done(self, process):
        if self._host.qe is self:
            process.is_held_up = False
            left_ms = max(0, process.duration_ms - process.run_ms(self._world.timeline.now))
            self._host.after(left_ms, self._exit_if_done, process)

    def _freeze(self, process, frozen):
        now_ms = self._world.timeline.now
        if frozen:
            process.frozen_since_ms = now_ms
            return
        process.suspended_ms += now_ms - process.frozen_since_ms
        process.frozen_since_ms = None
        left_ms = max(0, process.duration_ms - process.run_ms(now_ms))
        self._host.after(left_ms, self._exit_if_done, process)

    def _exit_if_done(self, process):
        is_done = process.run_ms(self._world.timeline.now) >= process.duration_ms
        if is_done and process.frozen_since_ms is None and not process.is_held_up:
            self.end(process, Outcome.EXITED, process.code)

    def end(self, process, outcome, code=0):
        if not process.alive:
            return
        host, world = self._host, self._world
        del host.processes[process.serial]
        result = Result(
            process.serial,
            outcome,
            code,
            started_at=int(host.clock.wall_s()),
            wall_ms=process.run_ms(world.timeline.now),
            kept=(1 << 20 if world.rng.random() < world.weather.large_outputs else b"out", b""),
        )
        world.judge.ended(process, result)
        self.step(ledger.Finished(result))
