"""The text of a file or of a command, for `include` and `queue from`."""

import contextlib
import os
import select
import time
from collections.abc import Mapping

from qyard.formats.condor.language.words import split_arguments
from qyard.formats.decoding import BLANKS, MAX_FILE_BYTES, read_bytes, shown
from qyard.model.errors import InputError

MAX_SOURCES = 10_000  # Files and commands, for one submit file.
MAX_COMMAND_S = 600


class Sources:
    def __init__(self, cwd: str, environ: Mapping[str, str], warnings: dict[str, str]) -> None:
        self.cwd, self._environ, self._warnings = cwd, environ, warnings
        self._count = 0

    def read(self, name: str, where: str) -> bytes:
        """A name that ends in | is a command, which no shell sees."""
        self._count += 1
        if self._count > MAX_SOURCES:
            cause = f"the file reads more than {MAX_SOURCES:,} other files and commands"
            raise InputError(cause, fix="look for files that include one another")
        if not name.endswith("|"):
            return read_bytes(name, cwd=self.cwd)
        command = name[:-1].strip(BLANKS)
        words = split_arguments(command) if command.startswith('"') else command.split()
        if not words:
            raise InputError("there is no command before |", fix="write COMMAND ARGUMENTS |")
        output, status = self._run(words)
        if status < 0:
            raise InputError(f"{shown(command)} was killed by signal {-status}", fix="run it alone")
        if status:
            self._warnings.setdefault(f"{shown(command)} exited with status {status}", where)
        return output

    def keep(self, path: str, data: bytes) -> None:
        target = os.path.join(self.cwd, path)
        draft = f"{target}.{os.getpid()}.part"
        try:
            with open(draft, "xb") as file:
                file.write(data)
            os.replace(draft, target)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(draft)
            fix = "name a file in a directory that you can write to"
            raise InputError(f"cannot write {path}: {error.strerror}", fix=fix) from None

    def _run(self, words: list[str]) -> tuple[bytes, int]:
        from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

        try:
            process = Popen(words, cwd=self.cwd, env=self._environ, stdin=DEVNULL, stdout=PIPE)
        except OSError as error:
            fix = "write ./NAME for a script in this directory, and make it executable"
            raise InputError(f"cannot run {shown(words[0])}: {error.strerror}", fix=fix) from None
        deadline, output = time.monotonic() + MAX_COMMAND_S, bytearray()
        with process, contextlib.suppress(TimeoutExpired):
            try:
                while (pipe := process.stdout) and len(output) <= MAX_FILE_BYTES:
                    if not select.select([pipe], [], [], max(0, deadline - time.monotonic()))[0]:
                        break
                    if not (data := os.read(pipe.fileno(), 1 << 20)):
                        return bytes(output), process.wait(max(0, deadline - time.monotonic()))
                    output += data
            finally:
                process.kill()
        is_long = len(output) > MAX_FILE_BYTES
        excess = f"prints more than {MAX_FILE_BYTES >> 20} MiB" if is_long else "does not end"
        cause = f"{shown(words[0])} {excess}" + f" within {MAX_COMMAND_S} s" * (not is_long)
        raise InputError(cause, fix="run it beforehand, and read its output from a file")
