"""A person at a real terminal."""

import os
import re
import select
import termios


class Keyboard:
    def __init__(self, user, *command, size=(30, 100)):
        self._ours, self._theirs = os.openpty()
        self._unread = b""
        self.resize(*size)
        self.first_modes = self.modes()
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs)
        self.process = user.start("setsid", "--ctty", *command, env={"TERM": "vt220"}, **ends)

    def modes(self):
        return termios.tcgetattr(self._theirs)

    def is_raw(self):
        return not self.modes()[3] & termios.ISIG

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._ours, (rows, columns))

    def type(self, text):
        os.write(self._ours, text.encode())

    def expect(self, pattern):
        while not (found := re.search(pattern.encode(), self._unread)):
            assert select.select([self._ours], [], [], 30)[0], (pattern, self._unread)
            self._unread += os.read(self._ours, 1 << 16)
        self._unread = self._unread[found.end() :]
        return found

    def finish(self):
        """The exit status, of a command that must leave the terminal as it found it."""
        status = self.process.wait(30)
        assert self.modes() == self.first_modes
        return status

    def close(self):
        os.close(self._ours)
        os.close(self._theirs)
