"""What a job inherits from the process that submits it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from qyard.model.errors import InputError

_borrowed: ContextVar[tuple[str, dict[str, str], int] | None] = ContextVar("borrowed", default=None)


@contextmanager
def standing_in(directory: str, environment: dict[str, str], umask: int) -> Iterator[None]:
    """For this thread only, these take the place of the process's own."""
    token = _borrowed.set((directory, environment, umask))
    try:
        yield
    finally:
        _borrowed.reset(token)


def _about_us(name: str) -> bytes:
    try:
        with open(f"/proc/self/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def current_environment() -> dict[str, str]:
    if borrowed := _borrowed.get():
        return dict(borrowed[1])
    environment = {name: value for name, value in os.environ.items() if name}
    # In the C locale, Python has added this for its own sake.
    if environment.get("LC_CTYPE") == "C.UTF-8" and (raw := _about_us("environ")):
        del environment["LC_CTYPE"]
        if given := re.search(rb"(?:^|\0)LC_CTYPE=([^\0]*)", raw):
            environment["LC_CTYPE"] = os.fsdecode(given[1])
    return environment


def current_umask() -> int:
    if borrowed := _borrowed.get():
        return borrowed[2]
    if shown := re.search(rb"\nUmask:\s*(\d+)", _about_us("status")):
        return int(shown[1], 8)
    mask = os.umask(0o077)  # Elsewhere it can be read only by setting it, for all threads.
    os.umask(mask)
    return mask


def current_directory() -> str:
    if borrowed := _borrowed.get():
        return borrowed[0]
    try:
        real = os.getcwd()
    except OSError:
        raise InputError("the current directory no longer exists") from None
    # The name that the user went by, such as an automounted one, is the one other hosts know.
    named = os.environ.get("PWD", "")
    is_same = os.path.isabs(named) and os.path.exists(named) and os.path.samefile(named, real)
    return named if is_same else real
