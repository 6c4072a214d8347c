"""Where a job's stdout and stderr go, if not straight to a path that its owner named."""

import contextlib
import os
import select
from collections.abc import Callable

from qyard.host.files import remove_if_present
from qyard.model.attempts import STDERR, STDOUT, Attempt, Template, variables_of
from qyard.model.orders import Terms
from qyard.model.spec import DISCARD
from qyard.model.text import fill
from qyard.model.transfer import Stream
from qyard.runner import kept_output
from qyard.runner.foreground import Foreground
from qyard.runner.spawn import WRITE_FLAGS

LAST_WORD_PATIENCE_MS = 1_000
_NUMBERS: dict[Stream, int] = {"stdout": STDOUT, "stderr": STDERR}


class Streams:
    def __init__(
        self,
        template: Template,
        attempt: Attempt,
        output_dir: str,
        is_sandboxed: bool,
        is_shared: bool,
    ) -> None:
        self._template, self._serial, self._is_shared = template, attempt.serial, is_shared
        self.descriptors: dict[int, int] = {}  # By their number in the job.
        self.foreground: Foreground | None = None
        self.kept: dict[Stream, str] = {}  # For the pool.
        self.carried: dict[Stream, str] = {}  # For a path on the submit host.
        self._shown: list[int] = []
        out, err = template.job.stdout, template.job.stderr
        self._are_one = False
        if is_sandboxed and out and err and out != DISCARD:
            values = variables_of(attempt, template)
            self._are_one = os.path.normpath(fill(out, values)) == os.path.normpath(
                fill(err, values)
            )
        for (name, number), path in zip(_NUMBERS.items(), (out, err), strict=True):
            if path is None and template.callback:
                self._shown.append(number + 1)
            elif path is None:
                self.kept[name] = kept_output.output_path(output_dir, attempt.serial, number)
            elif is_sandboxed and path != DISCARD and not (self._are_one and number == STDERR):
                self.carried[name] = kept_output.output_path(output_dir, attempt.serial, number)

    @property
    def files(self) -> dict[Stream, str]:
        return self.kept | self.carried

    @property
    def terminal(self) -> int | None:
        return self.foreground.terminal if self.foreground else None

    def open(self, terms: Terms, on_gone: Callable[[], None], *, go_on: bool) -> None:
        """With `go_on` the files keep what a checkpoint has put into them."""
        template = self._template
        if template.callback:
            meeting = (template.callback, template.cluster, self._serial, terms)
            self.foreground = Foreground(*meeting, on_gone=on_gone)
            stdin = [0] if template.job.stdin == DISCARD else []
            self.descriptors = self.foreground.open_streams(stdin + self._shown)
        flags = WRITE_FLAGS & ~os.O_TRUNC if go_on else WRITE_FLAGS
        for name, path in self.files.items():
            opened = self.descriptors[_NUMBERS[name] + 1] = os.open(path, flags, 0o600)
            if self._is_shared:
                os.fchmod(opened, 0o644)  # For qd. Its directory keeps others out.
        if self._are_one:
            self.descriptors[2] = os.dup(self.descriptors[1])

    def close(self, *, but_stderr: bool = False) -> None:
        for number in [n for n in self.descriptors if not (but_stderr and n == 2)]:
            os.close(self.descriptors.pop(number))

    def add_to_stderr(self, line: bytes) -> None:
        if (stderr := self.descriptors.get(2)) is not None:
            poller = select.poll()
            poller.register(stderr, select.POLLOUT)
            with contextlib.suppress(OSError):
                if poller.poll(LAST_WORD_PATIENCE_MS):  # It may be a pipe that nobody reads.
                    os.write(stderr, line)

    def collect(self, limit: int) -> tuple[bytes | int, bytes | int]:
        for path in self.carried.values():
            remove_if_present(path)
        out, err = (
            kept_output.collect(self.kept[n], limit) if n in self.kept else b"" for n in _NUMBERS
        )
        return out, err
