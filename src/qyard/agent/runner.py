"""A fork of qe that runs one job at a time, and ends every process that the job leaves."""

import os
import select
import signal
import socket
import time
from resource import struct_rusage

import msgspec
from msgspec import Struct

from qyard.agent import kept_output, processes
from qyard.agent.foreground import Foreground
from qyard.agent.spawn import WRITE_FLAGS, CannotStartError, Spawner
from qyard.host.daemon import adopt_orphans, set_process_name
from qyard.model.attempts import STDERR, STDOUT, Attempt, Result, Template
from qyard.model.orders import Terms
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


_decode = msgspec.msgpack.Decoder(Prepare | Run | End).decode


class _Job:
    """A job's processes, from the start of the first until the last is reaped."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.started_at, self.began = int(time.time()), time.monotonic()
        self.status: int | None = None
        self.verdict: tuple[Outcome, str] | None = None  # Why we are ending it.
        self.kill_at = float("inf")
        self._wall_s = self._user_s = self._system_s = 0.0
        self._peak_kib = 0

    def reap(self) -> bool:
        """Collects the processes that have ended, and says whether any are left."""
        try:
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                self._count(*ended)
        except ChildProcessError:
            return False
        return True

    def terminate(self, outcome: Outcome, reason: str, grace_s: float) -> None:
        if self.verdict is None:
            self.verdict, self.kill_at = (outcome, reason), time.monotonic() + grace_s
            for number in (signal.SIGTERM, signal.SIGCONT):
                processes.send_signal(processes.descendants(), number)

    def kill_all(self) -> None:
        processes.signal_group(self.pid, signal.SIGKILL)
        pause_s = 0.0005
        while self.reap():
            processes.send_signal(processes.descendants(), signal.SIGKILL)
            time.sleep(pause_s := min(pause_s * 2, 0.5))  # One stuck in the kernel can take long.

    def result(self, serial: int, kept: tuple[bytes | int, bytes | int]) -> Result:
        code = os.waitstatus_to_exitcode(self.status or 0)
        outcome, message = self.verdict or (Outcome.SIGNALLED if code < 0 else Outcome.EXITED, "")
        times = (int(s * 1000) for s in (self._wall_s, self._user_s, self._system_s))
        wall_ms, user_ms, system_ms = times
        usage = (self.started_at, wall_ms, user_ms, system_ms, self._peak_kib)
        return Result(serial, outcome, abs(code), message, *usage, kept)

    def _count(self, pid: int, status: int, usage: struct_rusage) -> None:
        self._user_s += usage.ru_utime
        self._system_s += usage.ru_stime
        self._peak_kib = max(self._peak_kib, usage.ru_maxrss)
        if pid == self.pid and self.status is None:
            self.status, self._wall_s = status, time.monotonic() - self.began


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
                    spawner, self._terms = Spawner(template, terms.node), terms
                case Run(attempt) if spawner:
                    result = self._run(spawner, attempt)
                    if not self._orphaned:
                        self._control.sendall(frame(msgspec.msgpack.encode(result)))

    def _receive(self) -> None:
        try:
            data = self._control.recv(1 << 16)
        except OSError:
            data = b""
        self._orphaned = not data
        self._reader.feed(data)

    def _run(self, spawner: Spawner, attempt: Attempt) -> Result:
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
            job = _Job(spawner.spawn(attempt, streams))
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
        self, job: _Job, limit_s: float | None, kept: list[str], foreground: Foreground | None
    ) -> None:
        grace_s, most_bytes = self._terms.kill_grace_s, self._terms.max_output_bytes
        if foreground:
            foreground.follow(job.pid)
        deadline = job.began + (limit_s or float("inf"))
        while True:
            while (payload := self._reader.next()) is not None:
                if isinstance(_decode(payload), End):
                    job.terminate(Outcome.STOPPED, "", grace_s)
            wait_s = (job.kill_at if job.verdict else deadline) - time.monotonic()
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
            if limit_s and time.monotonic() >= deadline:
                reason = f"it ran past its time limit of {format_seconds(limit_s)}"
                job.terminate(Outcome.TIMED_OUT, reason, grace_s)
            elif foreground and foreground.is_gone:
                job.terminate(*_CALLER_GONE, grace_s)
            elif any(kept_output.size_of(path) > most_bytes for path in kept):
                job.terminate(*_too_much_output(most_bytes), 0)

    def _wake(self) -> None:
        os.write(self._waker, b"\0")


_CALLER_GONE = Outcome.OUTPUT_FAILED, "the qs run that submitted it is gone"


def _too_much_output(limit: int) -> tuple[Outcome, str]:
    cause = f"its output reached the node's max_output of {format_size(limit)}"
    return Outcome.OUTPUT_FAILED, f"{cause}; send it to a file with --stdout"
