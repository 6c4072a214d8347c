"""What qm does as root: it gives a new pool's directory away, and becomes a directory's owner.

Root opens nothing inside a directory that another account owns, where any name could be a link.
"""

import os
import pkgutil

from qyard import classad
from qyard.host import accounts, layout
from qyard.host.accounts import Account
from qyard.model.errors import InputError, RefusedError

_IMPORTED_LATE = ("cryptography.hazmat.backends.openssl",)
_MAY_BE_THERE = {layout.MANAGER_CONFIG, "lost+found"}
_OR_NOT = "or, to keep the pool root's: --user root"


def hand_over(path: str, chosen: str | None) -> Account | None:
    """Makes the directory of a new pool. Returns whom root must become to fill it, if anybody."""
    if not _is_root(chosen) or (account := accounts.service_account("qm", chosen)).uid == 0:
        return None
    give_directory(path, account, otherwise=_OR_NOT)
    return account


def give_directory(path: str, account: Account, *, otherwise: str = "") -> None:
    """Makes it, or takes one that holds nothing of value."""
    above, otherwise = (
        os.path.dirname(path := os.path.realpath(path)),
        otherwise and f"; {otherwise}",
    )
    if barrier := _barrier(above, account):
        cause = f"qm does not stay root, and {account.name} cannot enter {barrier}"
        raise RefusedError(cause, fix=f"choose a place such as /var/lib/qyard{otherwise}")
    umask = os.umask(0o022)
    os.makedirs(path, 0o700, exist_ok=True)
    os.umask(umask)
    directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if (status := os.fstat(directory)).st_uid != account.uid:
            names = set(os.listdir(directory))
            if status.st_uid or (names and status.st_mode & 0o022) or names - _MAY_BE_THERE:
                cause = f"{path} is in use, so it cannot be given to {account.name}"
                raise RefusedError(cause, fix=f"name a new directory{otherwise}")
            for name in names:
                os.chown(name, account.uid, account.gid, dir_fd=directory, follow_symlinks=False)
            os.fchmod(directory, 0o700)
            os.fchown(directory, account.uid, account.gid)
    finally:
        os.close(directory)


def keeper_of(path: str, chosen: str | None = None) -> Account | None:
    """Whom root must become to work in a pool's directory, if anybody."""
    if not _is_root(chosen) or not os.path.isdir(path):
        return None
    status = os.stat(path)
    name = accounts.user_name(status.st_uid)
    if chosen and accounts.service_account("qm", chosen).uid != status.st_uid:
        fix = f"leave --user out; or stop qm, and: chown -hR {chosen}: {path}"
        raise RefusedError(f"{path} belongs to {name}, not to {chosen}", fix=fix)
    if status.st_uid == 0:
        return None
    account = accounts.find_account(name) or Account(name, status.st_uid, status.st_uid)
    if barrier := _barrier(os.path.dirname(path), account):
        cause = f"{path} belongs to {name}, who cannot enter {barrier}"
        raise RefusedError(cause, fix="move it to a place such as /var/lib/qyard")
    return account


def step_down(account: Account | None) -> None:
    if account:
        language = pkgutil.walk_packages(classad.__path__, f"{classad.__name__}.")
        accounts.import_ahead([*_IMPORTED_LATE, *(module.name for module in language)])
        os.chdir("/")
        accounts.become(account)


def _is_root(chosen: str | None) -> bool:
    if os.geteuid() and chosen not in (None, accounts.user_name(os.geteuid())):
        raise InputError("only root can become another user", where="--user")
    return os.geteuid() == 0


def _barrier(path: str, account: Account) -> str:
    while barrier := accounts.barrier_to(path):
        if os.stat(barrier).st_uid != account.uid:
            break
        path = os.path.dirname(barrier)
    return barrier
