"""The pools that a user knows: the usual one, their logins, and the short names that they gave.

Each login and each name is a file in their state directory.
"""

import os
import re

from qyard.client import pool_ids
from qyard.client.personal import home_directory, make_in_home
from qyard.host import layout
from qyard.host.files import read_if_present, remove_if_present, write_durably
from qyard.model.errors import InputError, RefusedError
from qyard.wire.addresses import Address, format_address, parse_address
from qyard.wire.tokens import Token, read_token

_NAME = r"[A-Za-z][A-Za-z0-9_-]{0,63}"
_DEFAULT_POOL = "default-pool"
_BOM = b"\xef\xbb\xbf"


def default_pool() -> str:
    return os.environ.get("QYARD_POOL") or _last_login_name() or system_pool() or "personal"


def system_pool() -> str:
    """The first line that is neither empty nor a comment."""
    raw = (read_if_present(layout.system_pool_path(), limit=1 << 16) or b"").removeprefix(_BOM)
    lines = (line.strip() for line in os.fsdecode(raw).splitlines())
    return next((line for line in lines if line and not line.startswith("#")), "")


def login_at(address: Address) -> Token | None:
    try:
        return read_token(_login_path(address), "user")
    except InputError:  # A damaged one must not stand in the way of a new one.
        return None


def last_login() -> Token | None:
    return login_at(parse_address(name)) if (name := _last_login_name()) else None


def remember_login(token: Token) -> None:
    path = _login_path(token.addresses[0])
    make_in_home(os.path.dirname(path))
    write_durably(path, f"{token}\n".encode())
    name = format_address(token.addresses[0])
    write_durably(os.path.join(home_directory(), _DEFAULT_POOL), name.encode())
    pool_ids.forget_brokered()


def forget_login() -> str | None:
    if name := _last_login_name():
        forget_login_at(name)
    return name or None


def forget_login_at(name: str) -> Token | None:
    token = login_at(address := parse_address(name))
    if name == _last_login_name():
        remove_if_present(os.path.join(home_directory(), _DEFAULT_POOL))
    remove_if_present(_login_path(address))
    take_names(name)
    pool_ids.forget_brokered()
    return token


def login_names() -> list[str]:
    directory = os.path.join(home_directory(), "logins")
    files = os.listdir(directory) if os.path.isdir(directory) else []
    return [file.removesuffix(".token") for file in files if file.endswith(".token")]


def _last_login_name() -> str:
    """Nothing if there was none, or the file is damaged."""
    raw = read_if_present(os.path.join(home_directory(), _DEFAULT_POOL), limit=1 << 16) or b""
    try:
        return format_address(parse_address(raw.decode().strip())) if raw else ""
    except (InputError, UnicodeError):
        return ""


def _login_path(address: Address) -> str:
    return os.path.join(home_directory(), "logins", f"{format_address(address)}.token")


def meaning(name: str) -> str:
    """What the name stands for; itself, if it is none of the user's."""
    raw = read_if_present(_name_path(name), limit=1 << 16) if re.fullmatch(_NAME, name) else None
    return os.fsdecode(raw) if raw else name


def all_names() -> dict[str, str]:
    """By name, the oldest first."""
    try:
        with os.scandir(_name_path("")) as entries:
            dated = [(e.stat().st_mtime_ns, e.name) for e in entries if re.fullmatch(_NAME, e.name)]
    except FileNotFoundError:
        return {}
    return {name: meaning(name) for _, name in sorted(dated)}


def give_name(name: str, place: str) -> None:
    """Earlier names of the pool stay, since ids were printed with them."""
    if not re.fullmatch(_NAME, name) or name in ("personal", "last"):
        fix = "use up to 64 letters, digits, - and _, a letter first, and not personal or last"
        raise InputError(f"{name[:100]!r} cannot name a pool", fix=fix)
    if (other := meaning(name)) not in (name, place):
        raise RefusedError(f"{name} is the name of {other}", fix=f"qs pools forget {name}")
    make_in_home(_name_path(""))
    write_durably(_name_path(name), os.fsencode(place))


def take_names(place: str) -> list[str]:
    names = [name for name, meant in all_names().items() if meant == place]
    for name in names:
        remove_if_present(_name_path(name))
    return names


def _name_path(name: str) -> str:
    return os.path.join(home_directory(), "pool-names", name)
