"""A pilot's own directory, on the node's scratch space."""

import contextlib
import glob
import os
import tempfile
import time
from collections.abc import Iterator, Sequence

from qyard.host.removal import remove_tree
from qyard.host.state_dir import Post
from qyard.model.errors import RefusedError

PREFIX = "qyard-pilot-"
YOUNG_S = 60  # Its pilot may not have taken its post yet.


@contextlib.contextmanager
def own_directory(places: Sequence[str]) -> Iterator[str]:
    """In the first place that will have it."""
    for place in places:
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
    finally:
        remove_tree(directory)


def _remove_abandoned(place: str) -> None:
    """A pilot that was killed could not remove its own."""
    for path in glob.glob(os.path.join(glob.escape(place), f"{PREFIX}*")):
        with contextlib.suppress(OSError):
            found, posts = os.lstat(path), (Post(path, "qd"), Post(path, "qe"))
            if found.st_uid != os.getuid() or time.time() - found.st_mtime < YOUNG_S:
                continue
            if not (os.path.islink(path) or any(post.other_host() or post.pid() for post in posts)):
                remove_tree(path)
