"""Starting one of our own programs so that it outlives its starter."""

import contextlib
import os
import subprocess
import sys
import threading
from functools import partial

from qyard.host.disk import has_room
from qyard.host.files import read_if_present
from qyard.host.state_dir import Post

HELD = "--held"


def await_go() -> bool:
    """False if the starter has given up, or is gone."""
    may_go = bool(os.read(0, 1))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return may_go


class Launch:
    def __init__(self, post: Post, module: str, *arguments: str, is_held: bool = False) -> None:
        """One that `is_held` gets ready, and then waits in `await_go` for `tell`."""
        self._log_path = post.log_path
        os.makedirs(post.directory, 0o700, exist_ok=True)
        with open(post.log_path, "ab", opener=partial(os.open, mode=0o600)) as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                [sys.executable, "-m", module, *arguments, *[HELD] * is_held],
                stdin=subprocess.PIPE if is_held else subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                bufsize=0,
                cwd="/",
                start_new_session=True,
            )

    def tell(self, *, go: bool) -> None:
        if pipe := self.process.stdin:
            with contextlib.suppress(BrokenPipeError), pipe:
                pipe.write(b"!" * go)
        if not go:
            self.process.wait()

    def last_words(self) -> str | None:
        """What it logged, once it has ended."""
        if self.process.poll() is None:
            return None
        logged = read_if_present(self._log_path, self._log_start) or b""
        is_full = not has_room(self._log_path)
        silence = f"the disk of {self._log_path} is full" if is_full else "it ended without a word"
        return logged[-2_000:].decode(errors="replace").strip() or silence

    def let_go(self) -> None:
        """Leaves it running, and no zombie behind in a starter that lives long."""
        threading.Thread(target=self.process.wait, daemon=True).start()
