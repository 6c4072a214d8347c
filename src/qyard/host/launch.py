"""Starting one of our own programs so that it outlives its starter."""

import os
import subprocess
import sys
import threading
from functools import partial

from qyard.host.files import read_if_present
from qyard.host.state_dir import Post

MAX_LOG_BYTES = 16 << 20


class Launch:
    def __init__(self, post: Post, module: str, *arguments: str) -> None:
        self._log_path = post.log_path
        os.makedirs(post.directory, 0o700, exist_ok=True)
        if os.path.exists(post.log_path) and os.path.getsize(post.log_path) > MAX_LOG_BYTES:
            os.replace(post.log_path, f"{post.log_path}.old")
        with open(post.log_path, "ab", opener=partial(os.open, mode=0o600)) as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                [sys.executable, "-m", module, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )

    def last_words(self) -> str | None:
        """What it logged, once it has ended."""
        if self.process.poll() is None:
            return None
        logged = read_if_present(self._log_path, self._log_start) or b""
        return logged[-2_000:].decode(errors="replace").strip() or "it ended without a word"

    def let_go(self) -> None:
        """Leaves it running, and no zombie behind in a starter that lives long."""
        threading.Thread(target=self.process.wait, daemon=True).start()
