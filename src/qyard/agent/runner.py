"""A fork of qe that runs one job at a time, and ends every process that the job leaves."""

import os
import select
import signal
import socket
import time
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from qyard.agent import kept_output, processes
from qyard.agent.foreground import Foreground
from qyard.agent.job import Job
from qyard.agent.spawn import CannotStartError, InputFailedError, Place, Spawner
from qyard.agent.streams import Streams
from qyard.host.daemon import adopt_orphans, set_process_name
from qyard.host.removal import remove_tree
from qyard.model.attempts import Attempt, Result, Template
from qyard.model.orders import Terms, claim_of
from qyard.model.states import Outcome
from qyard.model.text import portable
from qyard.model.units import format_seconds, format_size
from qyard.wire.frames import FrameReader, frame

if TYPE_CHECKING:
    from qyard.agent.carriage import Carriage

WATCH_INTERVAL_S = 1.0
THAW_INTERVAL_S = 0.1
_IN_PLACE = Place()


class Prepare(Struct, frozen=True, array_like=True, tag=1):
    template: Template
    terms: Terms


class Run(Struct, frozen=True, array_like=True, tag=2):
    attempt: Attempt


class End(Struct, frozen=True, array_like=True, tag=3):
    """End the job that is running, if one still is."""


class Freeze(Struct, frozen=True, array_like=True, tag=4):
    frozen: bool


class Packing(Struct, frozen=True, array_like=True, tag="packing"):
    """From the runner: the job's processes are gone, and its outputs may take long."""


class _EndedError(BaseException):
    """The job is to end, and has not started."""


_decode = msgspec.msgpack.Decoder(Prepare | Run | End | Freeze).decode


class Runner:
    def __init__(self, control: socket.socket, output_dir: str, mark: int) -> None:
        self._control, self._output_dir = control, output_dir
        self._reader = FrameReader()
        self._terms = Terms({})
        self._orphaned = False
        self._is_frozen = False  # By an order that came before the job had started.
        os.setsid()
        set_process_name("qe-runner")
        adopt_orphans()
        processes.wear_mark(mark)
        # Jobs must not inherit what was ignored by whoever started the daemons.
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        self._woken, self._waker = processes.wake_on_signals(signal.SIGCHLD, signal.SIGPIPE)
        self._poller = select.poll()
        self._poller.register(self._woken, select.POLLIN)
        self._poller.register(control, select.POLLIN)

    def serve(self) -> None:
        """Returns when qe has gone, or has no more use for this runner."""
        spawner = None
        while not self._orphaned:
            if (payload := self._reader.next()) is None:
                self._receive()
                continue
            match _decode(payload):
                case Prepare(template, terms):
                    spawner, self._terms = Spawner(template, terms), terms
                case Run(attempt) if spawner:
                    self._is_frozen = False
                    self._send(self._run_with_scratch(spawner, attempt))

    def _send(self, message: Result | Packing) -> None:
        try:
            if not self._orphaned:
                self._control.sendall(frame(msgspec.msgpack.encode(message)))
        except OSError:
            self._orphaned = True

    def _receive(self) -> None:
        try:
            data = self._control.recv(1 << 16)
        except OSError:
            data = b""
        self._orphaned = not data
        self._reader.feed(data)

    def _run_with_scratch(self, spawner: Spawner, attempt: Attempt) -> Result:
        template, terms = spawner.template, self._terms
        wants_disk = claim_of(attempt, template).get("disk") and terms.scratch_prefix
        if not (wants_disk or template.job.transfer):
            return self._run(spawner, attempt, None, None)
        import tempfile  # Most runners never need these, and qe's start is waited for.

        from qyard.agent.carriage import Carriage, is_sandboxed

        is_pinned = template.job.transfer and template.job.transfer.pin_program
        if not (wants_disk or is_pinned or is_sandboxed(template, terms)):
            return self._run(spawner, attempt, None, None)

        parent, prefix = os.path.split(os.fsdecode(self._terms.scratch_prefix))
        try:
            path = os.fsencode(tempfile.mkdtemp(prefix=f"{prefix}{attempt.serial}-", dir=parent))
        except OSError as error:
            failure = f"the node cannot make its scratch directory: {error.strerror}"
            return Result(attempt.serial, Outcome.CANNOT_START, message=failure)
        try:
            carriage = None
            if is_pinned or is_sandboxed(template, terms):
                carriage = Carriage(template, attempt, terms, path, self._output_dir)
            result = self._run(spawner, attempt, path if wants_disk else None, carriage)
            if carriage:
                carriage.clear(result)
            return result
        finally:
            remove_tree(path)

    def _run(
        self, spawner: Spawner, attempt: Attempt, scratch: bytes | None, carriage: "Carriage | None"
    ) -> Result:
        template, serial = spawner.template, attempt.serial
        streams = Streams(template, attempt, self._output_dir, bool(carriage and carriage.is_whole))
        job = None
        try:
            place = carriage.bring(streams.files, self._wait) if carriage else _IN_PLACE
            while self._is_frozen:
                self._wait(THAW_INTERVAL_S, None)
            streams.open(self._terms.relay, self._wake, go_on=carriage is not None)
            job = Job(spawner.spawn(attempt, streams.descriptors, scratch, place))
        except _EndedError:
            failure = Result(serial, Outcome.RETURNED)
        except InputFailedError as error:
            failure = Result(serial, Outcome.INPUT_FAILED, message=portable(str(error)))
        except CannotStartError as error:
            failure = Result(serial, Outcome.CANNOT_START, message=str(error))
        except OSError as error:
            message = f"the node cannot prepare its output: {error.strerror}"
            failure = Result(serial, Outcome.CANNOT_START, message=message)
        streams.close()

        if job:
            self._watch(
                job, template.job.time_limit_s, list(streams.kept.values()), streams.foreground
            )
        if self._orphaned:
            return Result(serial, Outcome.LOST)  # The files stay for the next qe.
        delivered = not streams.foreground or streams.foreground.finish()
        limit = self._terms.max_output_bytes
        if job is None:
            streams.collect(limit)
            return failure
        if not delivered:
            job.verdict = job.verdict or _CALLER_GONE
        result = job.result(serial)
        if carriage:
            self._send(Packing())
            result = carriage.take(result, streams.carried, streams.kept, job.exit_code)
        if limit in (kept := streams.collect(limit)) and not job.verdict:
            outcome, message = _too_much_output(limit)
            result = replace(result, outcome=outcome, message=message)
        return result if kept == (b"", b"") else replace(result, kept=kept)

    def _wait(self, timeout_s: float, descriptor: int | None) -> bool:
        """While inputs come. Returns whether the descriptor is readable."""
        poller = select.poll()
        for source in (self._control.fileno(), descriptor):
            if source is not None:
                poller.register(source, select.POLLIN)
        while True:
            while (payload := self._reader.next()) is not None:
                if isinstance(order := _decode(payload), End):
                    raise _EndedError
                self._is_frozen = order == Freeze(frozen=True)
            if self._orphaned:
                raise _EndedError
            ready = [source for source, _ in poller.poll(1000 * timeout_s)]
            if self._control.fileno() not in ready:
                return bool(ready)
            self._receive()

    def _watch(
        self, job: Job, limit_s: float | None, kept: list[str], foreground: Foreground | None
    ) -> None:
        grace_s, most_bytes = self._terms.kill_grace_s, self._terms.max_output_bytes
        if foreground:
            foreground.follow(job.pid)
        while True:
            while (payload := self._reader.next()) is not None:
                self._obey(job, payload)
            due_at = job.kill_at if job.verdict else min(job.deadline(limit_s), job.stop_at)
            wait_s = due_at - time.monotonic()
            for descriptor, _ in self._poller.poll(1000 * max(0, min(wait_s, WATCH_INTERVAL_S))):
                if descriptor == self._woken:
                    os.read(descriptor, 4096)
                else:
                    self._receive()
            if not job.reap():
                return
            if job.status is not None or self._orphaned or time.monotonic() >= job.kill_at:
                job.kill_all()
                return
            if time.monotonic() >= job.stop_at:
                job.stop_stragglers()
            if limit_s and time.monotonic() >= job.deadline(limit_s):
                reason = f"it ran past its time limit of {format_seconds(limit_s)}"
                job.terminate(Outcome.TIMED_OUT, reason, grace_s)
            elif foreground and foreground.is_gone:
                job.terminate(*_CALLER_GONE, grace_s)
            elif any(kept_output.size_of(path) > most_bytes for path in kept):
                job.terminate(*_too_much_output(most_bytes), 0)

    def _obey(self, job: Job, payload: bytes) -> None:
        match _decode(payload):
            case End():
                job.terminate(
                    Outcome.STOPPED, "", self._terms.kill_grace_s, self._terms.warning_signal
                )
            case Freeze(frozen=True):
                job.freeze()
            case Freeze():
                job.thaw()

    def _wake(self) -> None:
        os.write(self._waker, b"\0")


_CALLER_GONE = Outcome.OUTPUT_FAILED, "the qs run that submitted it is gone"


def _too_much_output(limit: int) -> tuple[Outcome, str]:
    cause = f"its output reached the node's max_output of {format_size(limit)}"
    return Outcome.OUTPUT_FAILED, f"{cause}; send it to a file with --stdout"
