"""The host's accounts, and becoming one of them for good."""

import contextlib
import importlib
import os
import pwd
import stat
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import NamedTuple

from qyard.model.errors import InputError, RefusedError

# The accounts of daemons that root starts. Where one does not exist its number serves, from a
# range that no distribution gives out. They differ, so that a qd cannot read a qm's keys.
SERVICES = {"qm": ("qyard", 60_717), "qd": ("qyard-node", 60_718)}
_LOADED_ON_DEMAND = (
    *("concurrent.futures.thread", "ssl", "_strptime", "unicodedata"),
    *(f"encodings.{name}" for name in ("idna", "ascii", "latin_1", "cp1252", "utf_8_sig")),
    *(f"encodings.utf_{bits}{order}" for bits in (16, 32) for order in ("", "_le", "_be")),
)


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str = "/"
    shell: str = "/bin/sh"


def find_account(name: str) -> Account | None:
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        return None
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir, entry.pw_shell)


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def is_service(name: str) -> bool:
    return any(name == usual for usual, _ in SERVICES.values())


def service_account(program: str, chosen: str | None) -> Account:
    """Whom a daemon becomes that root has started."""
    usual, spare_id = SERVICES[program]
    if account := find_account(chosen or usual):
        return account
    if chosen:
        raise InputError(f"this host has no account named {chosen}", where="--user")
    if (holder := user_name(spare_id)) != str(spare_id):
        cause = f"there is no account {usual}, and its number {spare_id} belongs to {holder}"
        raise RefusedError(cause, fix=f"useradd --system {usual}")
    return Account(usual, spare_id, spare_id)


def become(account: Account) -> None:
    """With the account's groups and no others. There is no way back."""
    os.setgroups(os.getgrouplist(account.name, account.gid))
    os.setresgid(account.gid, account.gid, account.gid)
    os.setresuid(account.uid, account.uid, account.uid)


def barrier_to(path: str) -> str:
    """The directory on the way to `path`, or that itself, which ordinary users cannot enter."""
    for start in (os.path.abspath(path), os.path.realpath(path)):
        way = start
        while way != "/":
            if os.path.isdir(way) and not os.stat(way).st_mode & stat.S_IXOTH:
                return way
            way = os.path.dirname(way)
    return ""


def unreadable(error: OSError, where: str) -> InputError:
    """For a file of settings, which a daemon reads after it has given up root."""
    cause, uid = f"cannot read it: {error.strerror}", os.geteuid()
    if not isinstance(error, PermissionError):
        return InputError(cause, where=where)
    name = next((name for name, spare_id in SERVICES.values() if spare_id == uid), user_name(uid))
    fix = f"this runs as {name}, so let {name} read the file and enter the directories above it"
    return InputError(cause, fix=fix, where=where)


def import_ahead(modules: Iterable[str] = ()) -> None:
    """For root, before it becomes somebody who may be unable to read this installation.

    Whatever our loaded code imports late is found; `modules` are those that libraries do.
    """
    if not any(map(barrier_to, (sys.base_prefix, sys.prefix, __file__))):
        return
    wanted, read = {*_LOADED_ON_DEMAND, *modules}, set[str]()
    while wanted:
        for name in wanted:
            with contextlib.suppress(ImportError):  # An extra, or a name that is no module.
                importlib.import_module(name)
        unread = {name for name in sys.modules if name.startswith("qyard.")} - read
        wanted = {name for module in unread for name in _imported_by(sys.modules[module])}
        read |= unread


def _imported_by(module: ModuleType) -> Iterator[str]:
    import ast
    import inspect

    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
