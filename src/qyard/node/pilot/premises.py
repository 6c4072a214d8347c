"""A pilot's own directory, on the node's scratch space."""

import contextlib
import glob
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence

from qyard.host.removal import remove_tree
from qyard.host.state_dir import Post
from qyard.model.errors import RefusedError
from qyard.node.options import why_unfit

PREFIX = "qyard-pilot-"
LAST_WORDS_BYTES = 1_500
YOUNG_S = 60  # Its pilot may not have taken its post yet.


@contextlib.contextmanager
def own_directory(places: Sequence[str]) -> Iterator[str]:
    """In the first place that will have it."""
    for place in places:
        if trouble := why_unfit(place):
            continue
        try:
            directory = tempfile.mkdtemp(prefix=PREFIX, dir=place)
            break
        except OSError as error:
            trouble = f"cannot make a directory in {place}: {error.strerror}"
    else:
        raise RefusedError(trouble, fix="have --setup export TMPDIR")
    try:
        _remove_abandoned(place)
        yield directory
    except RefusedError:
        _pass_on(Post(directory, "qe").log_path)
        raise
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A batch system may well send another.
        remove_tree(directory)


def _pass_on(path: str) -> None:
    """The end of a log that goes with the directory."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - LAST_WORDS_BYTES))
        print(file.read().decode(errors="replace"), end="", file=sys.stderr)


def _remove_abandoned(place: str) -> None:
    """A pilot that was killed could not remove its own."""
    for path in glob.glob(os.path.join(glob.escape(place), f"{PREFIX}*")):
        with contextlib.suppress(OSError):
            found, posts = os.lstat(path), (Post(path, "qd"), Post(path, "qe"))
            if found.st_uid != os.getuid() or time.time() - found.st_mtime < YOUNG_S:
                continue
            if not (os.path.islink(path) or any(post.other_host() or post.pid() for post in posts)):
                remove_tree(path)
