"""The short names that a user has given to pools. Each is a file that holds what it stands for."""

import os
import re

from qyard.client.personal import home_directory
from qyard.host.files import read_if_present, remove_if_present, write_durably
from qyard.model.errors import InputError, RefusedError

_NAME = r"[A-Za-z][A-Za-z0-9_-]{0,63}"


def meaning(name: str) -> str:
    """What the name stands for; itself, if it is none of the user's."""
    raw = read_if_present(_path(name), limit=1 << 16) if re.fullmatch(_NAME, name) else None
    return os.fsdecode(raw) if raw else name


def everything() -> dict[str, str]:
    """By name, the oldest first."""
    try:
        with os.scandir(_path("")) as entries:
            dated = [(e.stat().st_mtime_ns, e.name) for e in entries if re.fullmatch(_NAME, e.name)]
    except FileNotFoundError:
        return {}
    return {name: meaning(name) for _, name in sorted(dated)}


def give(name: str, place: str) -> None:
    """Earlier names of the pool stay, since ids were printed with them."""
    if not re.fullmatch(_NAME, name) or name in ("personal", "last"):
        fix = "use up to 64 letters, digits, - and _, a letter first, and not personal or last"
        raise InputError(f"{name[:100]!r} cannot name a pool", fix=fix)
    if (other := meaning(name)) not in (name, place):
        raise RefusedError(f"{name} is the name of {other}", fix=f"qs pools forget {name}")
    os.makedirs(home_directory(), 0o700, exist_ok=True)
    os.makedirs(_path(""), 0o700, exist_ok=True)
    write_durably(_path(name), os.fsencode(place))


def take_away(place: str) -> list[str]:
    names = [name for name, meant in everything().items() if meant == place]
    for name in names:
        remove_if_present(_path(name))
    return names


def _path(name: str) -> str:
    return os.path.join(home_directory(), "pool-names", name)
