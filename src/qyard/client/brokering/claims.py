"""The pool that each key was sent to. It is on disk before the job leaves, and the first wins."""

import contextlib
import hashlib
import os
import threading
import time

from qyard.client.personal import home_directory, make_in_home
from qyard.host.files import read_if_present, remove_if_present, sync, write_durably

KEPT_S = 30 * 86_400  # Only a request still on its way needs it. Later the pools know the key.


def place_of(key: str) -> str | None:
    raw = read_if_present(_path(key), limit=1 << 16)
    return os.fsdecode(raw) if raw else None


def claim(key: str, place: str) -> str:
    """Returns the place that has the key now, which another process may have chosen."""
    shelf = os.path.dirname(path := _path(key))
    make_in_home(shelf)
    _sweep(shelf)
    write_durably(own := f"{path}.{os.getpid()}.{threading.get_ident()}", os.fsencode(place))
    try:
        with contextlib.suppress(FileExistsError):
            os.link(own, path)
    finally:
        os.unlink(own)
    sync(shelf)
    return place_of(key) or place


def release(key: str) -> None:
    remove_if_present(_path(key))


def _sweep(shelf: str) -> None:
    with os.scandir(shelf) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                if entry.stat().st_mtime < time.time() - KEPT_S:
                    os.unlink(entry.path)


def _path(key: str) -> str:
    digest = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
    return os.path.join(home_directory(), "brokered", digest[:2], digest[2:])
