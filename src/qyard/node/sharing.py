"""What qd does as root, before it stops being root, so that jobs can run as their owners."""

import os

import msgspec

from qyard.host import accounts, layout
from qyard.host.files import write_durably
from qyard.model.charter import Charter
from qyard.model.errors import RefusedError
from qyard.node.identity import Identity
from qyard.node.options import NodeOptions
from qyard.node.settings import NodeSettings
from qyard.wire.tokens import Token

_ELSEWHERE = (
    "choose a place such as /var/lib/qyard-node; or, if every job may run as root: --single-user"
)


def claim_node_directory(path: str) -> None:
    _claim_directory(path, "the directory of a node that runs jobs as their owners")
    if os.stat(path).st_mode & 0o022:  # Even with the sticky bit, names could be taken first.
        raise RefusedError(f"users other than root can write in {path}", fix=f"chmod 755 {path}")
    os.chmod(path, 0o755)


def share(
    options: NodeOptions,
    account: accounts.Account,
    settings: NodeSettings,
    identity: Identity,
    token: Token,
) -> None:
    """Gives qd's account its directories, and qe its charter."""
    _lend_directory(options.writable_directory, account)
    if settings.cache:
        _lend_directory(options.cache_directory(settings, identity.fingerprint), account)
    if not token.signer:
        raise RefusedError("the token lacks the manager's signing key", fix="ask for a new token")
    prefix = options.scratch_prefix(settings, identity.fingerprint)
    _claim_directory(scratch := os.path.dirname(prefix), "the jobs' scratch space")
    os.chmod(scratch, os.stat(scratch).st_mode | 0o011)
    keys = (token.signer, identity.key.public_key().public_bytes_raw())
    charter = Charter(*keys, account.uid, account.gid, os.fsencode(prefix), settings.allow_root)
    write_durably(os.path.join(options.directory, layout.CHARTER), msgspec.json.encode(charter))


def step_down(account: accounts.Account) -> None:
    accounts.import_ahead(["pynvml"])
    os.chdir("/")
    accounts.become(account)


def _claim_directory(path: str, purpose: str) -> None:
    """Makes it if need be. qe works there as root, and runners as users."""
    made = []
    above = os.path.abspath(path)
    while not os.path.lexists(above):
        made.append(above)
        above = os.path.dirname(above)
    for directory in reversed(made):
        os.mkdir(directory)
        os.chmod(directory, 0o755)
    if culprit := _not_roots(path):
        cause = f"users other than root can change {culprit}, so {path} cannot be {purpose}"
        raise RefusedError(cause, fix=_ELSEWHERE)
    if barrier := accounts.barrier_to(os.path.dirname(os.path.realpath(path))):
        cause = f"users cannot enter {barrier}, so {path} cannot be {purpose}"
        raise RefusedError(cause, fix=_ELSEWHERE)


def _lend_directory(path: str, account: accounts.Account) -> None:
    """Root never looks inside it again."""
    _claim_directory(os.path.dirname(path), "the place of the node's files")
    if not os.path.lexists(path):
        os.mkdir(path, 0o700)
    elif os.lstat(path).st_uid not in (0, account.uid):
        raise RefusedError(f"{path} belongs to another user", fix="remove it")
    os.chown(path, account.uid, account.gid, follow_symlinks=False)


def _not_roots(path: str) -> str:
    """The first place on the way to it at which somebody else could put something of their own."""
    for way in (os.path.abspath(path), os.path.realpath(path)):
        while True:
            status = os.stat(way)
            is_open = status.st_mode & 0o022 and not status.st_mode & 0o1000
            if status.st_uid or os.lstat(way).st_uid or is_open:
                return way
            if way == (way := os.path.dirname(way)):
                break
    return ""
