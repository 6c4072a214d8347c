"""What a job inherits from the process that submits it."""

import os
import re

from qyard.model.errors import InputError


def _about_us(name: str) -> bytes:
    try:
        with open(f"/proc/self/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def current_environment() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name}
    # In the C locale, Python has added this for its own sake.
    if environment.get("LC_CTYPE") == "C.UTF-8" and (raw := _about_us("environ")):
        del environment["LC_CTYPE"]
        if given := re.search(rb"(?:^|\0)LC_CTYPE=([^\0]*)", raw):
            environment["LC_CTYPE"] = os.fsdecode(given[1])
    return environment


def current_umask() -> int:
    if shown := re.search(rb"\nUmask:\s*(\d+)", _about_us("status")):
        return int(shown[1], 8)
    mask = os.umask(0o077)  # Elsewhere it can be read only by setting it, for all threads.
    os.umask(mask)
    return mask


def current_directory() -> str:
    try:
        real = os.getcwd()
    except OSError:
        raise InputError("the current directory no longer exists") from None
    # The name that the user went by, such as an automounted one, is the one other hosts know.
    named = os.environ.get("PWD", "")
    is_same = os.path.isabs(named) and os.path.exists(named) and os.path.samefile(named, real)
    return named if is_same else real
