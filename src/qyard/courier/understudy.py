"""A shell that becomes the next courier if this one is killed, for workflows and pilots."""

import os
import shlex
import signal
import subprocess
import sys
import threading

from qyard.host import daemon

MAX_SUCCESSIONS = 20  # In case it is a step that kills them. Then it takes a qs command.


class Understudy:
    """It reads a pipe that only the courier can write: a line dismisses it, and the end cues it."""

    def __init__(self, arguments: tuple[str, ...], successions: int) -> None:
        successor = [sys.executable, "-m", "qyard.cli.courier", *arguments, str(successions + 1)]
        limit = f"ulimit -Sn {daemon.INHERITED_OPEN_FILES[0]}"
        self._part = f"read -r line && exit; {limit}; exec {shlex.join(successor)}"
        self._may_follow = successions < MAX_SUCCESSIONS
        self._cue, self._prompter = os.pipe()
        self._shell: subprocess.Popen[bytes] | None = None
        self._lock, self._needed_by = threading.Lock(), set[str]()
        signal.signal(signal.SIGTERM, self._leave_together)

    def engage(self, duty: str) -> None:
        with self._lock:
            self._needed_by.add(duty)
            self._start()

    def dismiss(self, duty: str) -> None:
        with self._lock:
            self._needed_by.discard(duty)
            if self._shell and not self._needed_by:
                self._shell.kill()
                self._shell.wait()
                self._shell = None

    def _start(self) -> None:
        if self._may_follow and (self._shell is None or self._shell.poll() is not None):
            try:
                command = ["/bin/sh", "-c", self._part]
                self._shell = subprocess.Popen(command, stdin=self._cue, start_new_session=True)
            except OSError:
                self._shell = None  # The courier works without, and asks again.

    def _leave_together(self, number: int, frame: object) -> None:
        os.write(self._prompter, b"\n")
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
