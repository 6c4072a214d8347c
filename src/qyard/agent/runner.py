"""A fork of qe that runs one job at a time, and ends every process that the job leaves."""

import contextlib
import os
import select
import signal
import socket
import time

import msgspec
from msgspec import Struct

from qyard.agent import kept_output, processes
from qyard.agent.foreground import Foreground
from qyard.agent.job import Job
from qyard.agent.spawn import WRITE_FLAGS, CannotStartError, Spawner
from qyard.host.daemon import adopt_orphans, set_process_name
from qyard.model.attempts import STDERR, STDOUT, Attempt, Result, Template
from qyard.model.orders import Terms, claim_of
from qyard.model.spec import DISCARD
from qyard.model.states import Outcome
from qyard.model.units import format_seconds, format_size
from qyard.wire.frames import FrameReader, frame

WATCH_INTERVAL_S = 1.0


class Prepare(Struct, frozen=True, array_like=True, tag=1):
    template: Template
    terms: Terms


class Run(Struct, frozen=True, array_like=True, tag=2):
    attempt: Attempt


class End(Struct, frozen=True, array_like=True, tag=3):
    """End the job that is running, if one still is."""


class Freeze(Struct, frozen=True, array_like=True, tag=4):
    frozen: bool


_decode = msgspec.msgpack.Decoder(Prepare | Run | End | Freeze).decode


class Runner:
    def __init__(self, control: socket.socket, output_dir: str, mark: int) -> None:
        self._control, self._output_dir = control, output_dir
        self._reader = FrameReader()
        self._terms = Terms({})
        self._orphaned = False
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
                    result = self._run_with_scratch(spawner, attempt)
                    if not self._orphaned:
                        self._control.sendall(frame(msgspec.msgpack.encode(result)))

    def _receive(self) -> None:
        try:
            data = self._control.recv(1 << 16)
        except OSError:
            data = b""
        self._orphaned = not data
        self._reader.feed(data)

    def _run_with_scratch(self, spawner: Spawner, attempt: Attempt) -> Result:
        if not (claim_of(attempt, spawner.template).get("disk") and self._terms.scratch_prefix):
            return self._run(spawner, attempt, None)
        import tempfile  # Most runners never need it, and qe's start is waited for.

        parent, prefix = os.path.split(os.fsdecode(self._terms.scratch_prefix))
        try:
            scratch = tempfile.TemporaryDirectory(
                prefix=f"{prefix}{attempt.serial}-", dir=parent, ignore_cleanup_errors=True
            )
        except OSError as error:
            failure = f"the node cannot make its scratch directory: {error.strerror}"
            return Result(attempt.serial, Outcome.CANNOT_START, message=failure)
        try:
            return self._run(spawner, attempt, os.fsencode(scratch.name))
        finally:
            with contextlib.suppress(OSError, RecursionError):
                scratch.cleanup()

    def _run(self, spawner: Spawner, attempt: Attempt, scratch: bytes | None) -> Result:
        template, serial = spawner.template, attempt.serial
        paths = {STDOUT: template.job.stdout, STDERR: template.job.stderr}
        ours = [stream for stream, path in paths.items() if path is None]
        streams: dict[int, int] = {}  # By their number in the job.
        kept: dict[int, str] = {}
        foreground = job = None
        try:
            if template.callback:
                meeting = (template.callback, template.cluster, serial, self._terms.relay)
                foreground = Foreground(*meeting, on_gone=self._wake)
                stdin = [0] if template.job.stdin == DISCARD else []
                streams = foreground.open_streams(stdin + [stream + 1 for stream in ours])
            else:
                for stream in ours:
                    kept[stream] = kept_output.output_path(self._output_dir, serial, stream)
                    streams[stream + 1] = os.open(kept[stream], WRITE_FLAGS, 0o600)
            job = Job(spawner.spawn(attempt, streams, scratch))
        except CannotStartError as error:
            failure = str(error)
        except OSError as error:
            failure = f"the node cannot prepare its output: {error.strerror}"
        for descriptor in streams.values():
            os.close(descriptor)

        if job:
            self._watch(job, template.job.time_limit_s, list(kept.values()), foreground)
        if self._orphaned:
            return Result(serial, Outcome.LOST)  # The files stay for the next qe.
        delivered = not foreground or foreground.finish()
        limit = self._terms.max_output_bytes
        out, err = (kept_output.collect(kept[s], limit) if s in kept else b"" for s in paths)
        if job is None:
            return Result(serial, Outcome.CANNOT_START, message=failure)
        if not delivered:
            job.verdict = job.verdict or _CALLER_GONE
        if limit in (out, err):
            job.verdict = job.verdict or _too_much_output(limit)
        return job.result(serial, (out, err))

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
