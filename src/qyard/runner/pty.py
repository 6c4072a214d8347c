"""The terminal of a job that asked for one."""

import fcntl
import os
import struct
import termios

_IUTF8 = 0o40000  # Erasing takes back a whole character. Python names it from 3.13 on.


class Pty:
    def __init__(self, rows: int, columns: int) -> None:
        # The job's end is held here too, so that the terminal outlasts a job that closes it.
        self.ours, self.theirs = os.openpty()
        self.resize(rows, columns)
        modes = termios.tcgetattr(self.theirs)
        modes[0] |= _IUTF8
        termios.tcsetattr(self.theirs, termios.TCSANOW, modes)
        self.end_of_file: bytes = modes[6][termios.VEOF]

    def resize(self, rows: int, columns: int) -> None:
        """The kernel tells whatever runs in its foreground."""
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
