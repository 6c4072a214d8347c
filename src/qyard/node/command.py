"""Running somebody else's program, with bounds on its time and its output."""

import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Sequence
from typing import ClassVar

from qyard.model.units import format_seconds, format_size

MAX_COMPLAINT_BYTES = 400
LOOK_FOR_EXIT_S = 0.1  # A child of its own may keep its pipes open after it.


class CommandError(Exception):
    def __init__(self, cause: str, complaint: bytes = b"", status: int | None = None) -> None:
        super().__init__(cause)
        self.complaint, self.status = " ".join(complaint.decode(errors="replace").split()), status


class Command:
    _running: ClassVar[set["Command"]] = set()

    def __init__(
        self, argv: Sequence[str], timeout_s: float, max_bytes: int, cwd: str | None = None
    ) -> None:
        self._argv, self._timeout_s, self._max_bytes, self._cwd = argv, timeout_s, max_bytes, cwd
        self._group: int | None = None
        self._is_ended = False

    def run(self) -> bytes:
        """Blocks, and returns its output. Nothing of its process group is left."""
        pipe, null = subprocess.PIPE, subprocess.DEVNULL
        try:
            process = subprocess.Popen(
                self._argv,
                stdin=null,
                stdout=pipe,
                stderr=pipe,
                cwd=self._cwd,
                start_new_session=True,
            )
        except (OSError, UnicodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise CommandError(f"cannot be started: {reason}") from None
        with process:
            self._group = process.pid
            self._running.add(self)
            try:
                output, complaint = self._listen(process)
            finally:
                self.end()  # Before it is reaped, while its number cannot be another's.
                self._running.discard(self)
        if status := process.returncode:
            cause = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
            raise CommandError(cause, complaint, status)
        return output

    def end(self) -> None:
        """Any thread may call this."""
        group, self._group, self._is_ended = self._group, None, True
        if group:
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGKILL)

    @classmethod
    def end_all(cls) -> None:
        for command in list(cls._running):
            command.end()

    def _listen(self, process: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
        output, complaint = bytearray(), bytearray()
        deadline, pause_s = time.monotonic() + self._timeout_s, 0.0005
        with selectors.PollSelector() as selector:
            for stream, heard in ((process.stdout, output), (process.stderr, complaint)):
                if stream:
                    selector.register(stream, selectors.EVENT_READ, heard)
            while time.monotonic() < deadline and not self._is_ended:
                exited = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                ready = selector.select(0 if exited else pause_s)
                if exited and not ready:
                    return bytes(output), bytes(complaint[-MAX_COMPLAINT_BYTES:])
                pause_s = 0.001 if ready else min(pause_s * 2, LOOK_FOR_EXIT_S)
                for key, _ in ready:
                    key.data.extend(data := os.read(key.fd, 1 << 16))
                    if not data:
                        selector.unregister(key.fd)
                if max(len(output), len(complaint)) > self._max_bytes:
                    limit = format_size(self._max_bytes)
                    raise CommandError(f"wrote more than the limit of {limit}")
        raise CommandError(f"ran past its timeout of {format_seconds(self._timeout_s)}")
