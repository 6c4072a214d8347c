"""A fork of qe that runs one job at a time, and ends every process that the job leaves."""

import contextlib
import os
import select
import signal
import time
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from qyard.host.accounts import Account
from qyard.host.daemon import adopt_orphans
from qyard.host.removal import remove_tree
from qyard.model.attempts import Member, Result
from qyard.model.orders import Terms, claim_of
from qyard.model.states import Outcome
from qyard.model.text import portable
from qyard.runner import control, processes
from qyard.runner.job import Job
from qyard.runner.launch import CannotStartError, Entrance, NoProcessError
from qyard.runner.meter import Meter
from qyard.runner.scratch import is_carried, make_scratch, scratch_stem
from qyard.runner.short_tmpdir import ShortTmpdir
from qyard.runner.spawn import InputFailedError, Place, Spawner
from qyard.runner.streams import Streams
from qyard.runner.tether import Tether
from qyard.runner.watch import CALLER_GONE, Watch, too_much_output

if TYPE_CHECKING:
    from qyard.runner.carriage import Carriage
    from qyard.runner.gang.membership import Membership
    from qyard.runner.script import Stage

THAW_INTERVAL_S = 0.1
_IN_PLACE = Place()
_DISMISSED = "its runner was told to end"


class _EndedError(BaseException):
    """The job is to end, and has not started."""


class Runner:
    def __init__(self, tether: Tether, account: Account | None) -> None:
        self._tether, self._account = tether, account
        self._terms = Terms({})
        self._is_frozen = False  # By an order that came before the job had started.
        self._is_dismissed = False  # By a pilot's batch system, which signals the job as well.
        self._stage: Stage | None = None  # While the job is a script.
        self._gang: Membership | None = None  # While it is parallel.
        self._tmpdir = ShortTmpdir()
        adopt_orphans()
        # Jobs must not inherit what was ignored by whoever started the daemons.
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        self._woken, self._waker = processes.wake_on_signals(signal.SIGCHLD, signal.SIGPIPE)
        self._poller = select.poll()
        self._poller.register(self._woken, select.POLLIN)
        self._poller.register(tether.descriptor, select.POLLIN)

    def serve(self) -> None:
        tether, spawner = self._tether, None
        while not tether.is_cut:
            match next(tether.orders(), None):
                case None:
                    tether.receive()
                case control.Prepare(template, terms):
                    spawner, self._terms = Spawner(template, terms, self._account), terms
                    if terms.is_pilot:
                        signal.signal(signal.SIGTERM, self._note_dismissal)
                case control.Run() as run if spawner:
                    self._is_frozen = self._is_dismissed = False
                    result = self._attempt(spawner, run)
                    self._tmpdir.remove()
                    tether.close_passed()
                    tether.send(control.Ended(result))

    def _attempt(self, spawner: Spawner, run: control.Run) -> Result:
        """Runs the job amid the directories that it needs, which most do not."""
        job, scratch, carriage = spawner.template.job, None, None
        wants_disk = (
            claim_of(run.attempt, spawner.template).get("disk") and self._terms.scratch_prefix
        )
        if not (run.attempt.member or job.script or job.transfer or wants_disk):
            return self._run(spawner, run, None, None)
        with contextlib.ExitStack() as held:
            try:
                if member := run.attempt.member:
                    spawner = self._join_gang(member, spawner, self._scratch(run, held), held)
                if job.script:
                    from qyard.runner.script import Stage

                    held.callback(setattr, self, "_stage", None)
                    directory = self._scratch(run, held)
                    self._stage = Stage(directory, spawner.template, run.attempt, job.script)
                if is_carried(spawner.template, self._terms):
                    from qyard.runner.carriage import Carriage

                    scratch = self._scratch(run, held)
                    carriage = Carriage(spawner.template, run, self._terms, scratch)
                elif wants_disk:
                    scratch = self._scratch(run, held)
            except CannotStartError as error:
                return Result(run.attempt.serial, Outcome.CANNOT_START, message=str(error))
            result = self._run(spawner, run, scratch if wants_disk else None, carriage)
            if carriage:
                carriage.clear(result)
            return result

    def _scratch(self, run: control.Run, held: contextlib.ExitStack) -> bytes:
        held.callback(remove_tree, path := make_scratch(run, self._terms))
        return path

    def _join_gang(
        self, member: Member, spawner: Spawner, directory: bytes, held: contextlib.ExitStack
    ) -> Spawner:
        from qyard.runner.gang.membership import Membership, template_for

        template = template_for(member, spawner.template)
        self._gang = Membership(member, template.job, self._terms, self._tmpdir.plain(directory))
        held.callback(self._leave_gang, self._gang)
        self._poller.register(self._gang.descriptor, select.POLLIN)
        return Spawner(template, self._terms, self._account)

    def _leave_gang(self, gang: "Membership") -> None:
        self._gang = None
        self._poller.unregister(gang.descriptor)
        gang.close()

    def _run(
        self, spawner: Spawner, run: control.Run, scratch: bytes | None, carriage: "Carriage | None"
    ) -> Result:
        template, serial = spawner.template, run.attempt.serial
        is_sandboxed = bool(carriage and carriage.is_whole)
        streams = Streams(template, run.attempt, run.output_dir, is_sandboxed, bool(self._account))
        limit = self._terms.max_output_bytes
        job = self._start(spawner, run, scratch, carriage, streams)
        if isinstance(job, Job):
            meter = Meter(run.bounds)
            streams.close(but_stderr=meter.can_judge or self._stage is not None)
            around = (self._stage, self._tether, self._terms, self._gang)
            watch = Watch(job, meter, template.job, streams, *around)
            watch.keep(self._poller, self._woken)
            if self._is_dismissed:  # As stopped, it keeps a checkpoint that it has written.
                job.verdict = job.verdict or (Outcome.STOPPED, _DISMISSED)
            meter.finish(job.exit_code)
            if meter.excess:
                job.verdict = job.verdict or (Outcome.OUT_OF_MEMORY, meter.excess)
                streams.add_to_stderr(meter.notice)
            elif self._stage and job.verdict and job.verdict[0] is Outcome.TIMED_OUT:
                streams.add_to_stderr(self._stage.time_notice())
            job.close()
            if self._gang and not self._tether.is_cut:
                self._tether.send(control.Packing())
                job.verdict = self._gang.part(job.verdict, has_failed=job.status != 0)
        streams.close()
        if self._tether.is_cut:
            return Result(serial, Outcome.LOST)  # The files stay for the next qe.
        delivered = not streams.foreground or streams.foreground.finish()
        if isinstance(job, Result):
            streams.collect(limit)
            return job
        if not delivered:
            job.verdict = job.verdict or CALLER_GONE
        result = meter.correct(job.result())
        if carriage:
            self._tether.send(control.Packing())
            result = carriage.take(result, streams.carried, streams.kept, job.exit_code)
        if limit in (kept := streams.collect(limit)) and not job.verdict:
            outcome, message = too_much_output(limit)
            result = replace(result, outcome=outcome, message=message)
        if (result.outcome, result.message) == (Outcome.STOPPED, _DISMISSED):
            result = replace(result, outcome=Outcome.LOST)
        return result if kept == (b"", b"") else replace(result, kept=kept)

    def _start(
        self,
        spawner: Spawner,
        run: control.Run,
        scratch: bytes | None,
        carriage: "Carriage | None",
        streams: Streams,
    ) -> Job | Result:
        serial, bounds, doors = run.attempt.serial, run.bounds, list(self._tether.passed)
        freezer = None
        if bounds.gauge and bounds.has_freezer:
            freezer = partial(bounds.gauge.freeze, doors.pop())
        ways_back = [doors.pop() for _ in range(bounds.ways_back)]
        try:
            place = carriage.bring(streams.files, self._wait) if carriage else _IN_PLACE
            cpus = claim_of(run.attempt, spawner.template)["cpus"] or 1
            if self._gang and (failure := self._gang.meet(cpus, self._wait)):
                return Result(serial, Outcome.LOST, 0, portable(failure), int(time.time()))
            while self._is_frozen:
                self._wait(THAW_INTERVAL_S, None)
            streams.open(self._terms, self._wake, go_on=carriage is not None)
            entrance = Entrance(doors, bounds.lifts_rlimit_as, streams.terminal, ways_back)
            launch = spawner.prepare(run.attempt, streams.descriptors, scratch, place)
            if self._stage:
                launch = self._stage.dress(
                    launch, self._gang, is_sandboxed=bool(carriage and carriage.is_whole)
                )
            launch = self._tmpdir.apply(launch, scratch_stem(run, self._terms))
            if self._gang:
                launch = self._gang.dress(launch, place.top if place.cwd else b"")
            is_own = not self._gang or self._gang.runs_command
            job = Job(serial, launch, streams.descriptors, entrance, freezer, starts=is_own)
            if self._gang:
                self._gang.follow(job)
            if self._stage and is_own:
                self._stage.note_start(job.pid)
            return job
        except _EndedError:
            return Result(serial, Outcome.RETURNED)
        except InputFailedError as error:
            return Result(serial, Outcome.INPUT_FAILED, message=portable(str(error)))
        except CannotStartError as error:
            # A foreground job has begun to take its stdin, which a later try would lack.
            can_wait = isinstance(error, NoProcessError) and not streams.foreground
            outcome = Outcome.REFUSED if can_wait else Outcome.CANNOT_START
            return Result(serial, outcome, message=str(error))
        except OSError as error:
            message = f"the node cannot prepare its output: {error.strerror}"
            return Result(serial, Outcome.CANNOT_START, message=message)

    def _wait(self, timeout_s: float, descriptor: int | None) -> bool:
        """While inputs come. Returns whether the descriptor is readable."""
        tether = self._tether
        sources = [tether.descriptor] if descriptor is None else [tether.descriptor, descriptor]
        while True:
            for order in tether.orders():
                if isinstance(order, control.End):
                    raise _EndedError
                if isinstance(order, control.Freeze):
                    self._is_frozen = order.frozen
            if tether.is_cut:
                raise _EndedError
            ready = processes.readable(sources, timeout_s)
            if tether.descriptor not in ready:
                return bool(ready)
            tether.receive()

    def _note_dismissal(self, *signalled: object) -> None:
        self._is_dismissed = True

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._waker, b"\0")
