"""The user's terminal, while a job has one of its own."""

import contextlib
import os
import signal
import termios
import threading
import tty
from types import FrameType
from typing import Any

from qyard.wire import duplex

DEFAULT_SIZE = 24, 80
# They would end us with the terminal raw. Those that a job is to get are handled by the command.
_FATAL = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU, signal.SIGABRT)


class Screen:
    """It stays as it is until the job starts, so that Ctrl-C can still cancel the wait."""

    def __init__(self) -> None:
        self._streams: duplex.Duplex | None = None
        self._saved: list[Any] | None = None
        self._is_over = False
        self._modes, self._resizing = threading.RLock(), threading.Lock()
        for number in (*_FATAL, signal.SIGTSTP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, self._step_aside)
        for number in (signal.SIGWINCH, signal.SIGCONT):
            signal.signal(number, self._catch_up)

    def size(self) -> tuple[int, int]:
        for descriptor in range(3):
            with contextlib.suppress(OSError):
                if all(size := os.get_terminal_size(descriptor)):
                    return size.lines, size.columns
        return DEFAULT_SIZE

    def lend(self, streams: duplex.Duplex) -> None:
        self._streams = streams
        self._make_raw()

    def lose_touch(self) -> None:
        """Until the job calls again no key can reach it, so Ctrl-C must work here."""
        with self._modes:
            self._streams = None
            self._restore()

    def take_back(self) -> None:
        self._is_over = True
        self._restore()

    def tell_size(self) -> None:
        with self._resizing:
            if streams := self._streams:
                rows, columns = self.size()
                streams.control(duplex.RESIZE, rows << 16 | columns)

    def _make_raw(self) -> None:
        with self._modes, contextlib.suppress(termios.error):
            if self._streams and not self._is_over:
                termios.tcdrain(
                    0
                )  # In the background this stops us, before we read a shell's modes.
                self._saved = self._saved or termios.tcgetattr(0)
                tty.setraw(0, termios.TCSADRAIN)

    def _restore(self) -> None:
        with self._modes, contextlib.suppress(termios.error):
            if self._saved:
                termios.tcsetattr(0, termios.TCSADRAIN, self._saved)
                self._saved = None

    def _step_aside(self, number: int, frame: FrameType | None) -> None:
        self._restore()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, self._step_aside)
        self._make_raw()

    def _catch_up(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGCONT:
            self._make_raw()
        threading.Thread(target=self.tell_size, daemon=True).start()  # A handler must not wait.
