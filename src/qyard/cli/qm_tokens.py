"""qm token."""

import contextlib
import math
import os
import re
import stat
import time

from msgspec.structs import replace

from qyard.cli.program import Parser, checked, counted, say
from qyard.cli.qm_access import call, unlock
from qyard.host.state_dir import Post
from qyard.manager.doors.credentials import Credentials, Grant
from qyard.model.errors import InputError, QyardError, RefusedError, suggestion
from qyard.model.units import parse_seconds
from qyard.wire.packets import NAME_PATTERN


def token(parser: Parser, words: list[str]) -> None:
    parser.usage = "qm token DIR ((--node | --site | --user) NAME | list | revoke NAME) [OPTIONS]"
    parser.add_argument("verb", nargs="*", metavar="list | revoke NAME")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--node", metavar="NAME", help="any number of nodes can join with it")
    kind.add_argument("--site", metavar="NAME", help="another pool joins with it, by that name")
    kind.add_argument("--user", metavar="NAME")
    parser.add_argument("--expires", type=checked(parse_seconds), metavar="TIME", help="such as 7d")
    parser.add_argument("--owner", metavar="USER", help="its nodes get only this user's jobs")
    parser.add_argument("--admin", action="store_true", help="its user sees and controls all jobs")
    parser.add_argument("--json", action="store_true", help="for list")
    arguments = parser.read(words)
    joiner = arguments.node or arguments.site
    if (arguments.admin and not arguments.user) or (arguments.owner and not joiner):
        parser.error("--admin goes with --user, and --owner with --node or --site")
    if name := joiner or arguments.user:
        if arguments.verb:
            parser.error("--node, --site and --user go with neither list nor revoke")
        _keep_stdout_private()
    credentials = Credentials(directory := unlock(arguments.directory))
    if arguments.verb == ["list"]:
        _list_tokens(credentials, as_json=arguments.json)
    elif len(arguments.verb) == 2 and arguments.verb[0] == "revoke":
        _revoke(credentials, directory.path, arguments.verb[1])
    elif not name:
        parser.error("give --node NAME, --site NAME, --user NAME, list, or revoke NAME")
    elif not re.fullmatch(NAME_PATTERN, name):
        raise InputError(f"{name!r} cannot name a token", fix="use letters, digits and _ . @ : + -")
    else:
        expires_at = arguments.expires and math.ceil(time.time() + parse_seconds(arguments.expires))
        holder = "node" if arguments.node else "site" if arguments.site else "user"
        grant = Grant(holder, name, expires_at, admin=arguments.admin)
        print(credentials.issue(replace(grant, only_owner=arguments.owner or "")))


def _keep_stdout_private() -> None:
    """The shell made the file under the user's umask, and a token is a secret."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(mode := os.fstat(1).st_mode):
            os.fchmod(1, stat.S_IMODE(mode) & 0o700)


def _list_tokens(credentials: Credentials, *, as_json: bool) -> None:
    from qyard.cli import tables

    listed = [
        {
            "id": token_id.hex(),
            "kind": "admin" if grant.admin else "login" if grant.from_login else grant.kind,
            "name": grant.name,
            "state": "revoked" if grant.revoked else "expired" if grant.refusal() else "valid",
            "expires": grant.expires_at
            and time.strftime("%F %T", time.localtime(grant.expires_at)),
            "owner": grant.only_owner or None,
        }
        for token_id, grant in credentials.issued().items()
        if not grant.personal
    ]
    if as_json:
        tables.print_json(listed)
    else:
        header = ["ID", "KIND", "NAME", "STATE", "EXPIRES", "OWNER"]
        tables.print_table(header, ([*map(tables.cell, row.values())] for row in listed))


def _revoke(credentials: Credentials, path: str, name: str) -> None:
    issued = {i: grant for i, grant in credentials.issued().items() if not grant.personal}
    chosen = {i: grant for i, grant in issued.items() if name in (grant.name, i.hex())}
    if not chosen:
        fix = suggestion(name, (grant.name for grant in issued.values()))
        raise RefusedError(f"no token has the name or id {name}", fix=fix)
    for token_id, grant in chosen.items():
        credentials.record(token_id, replace(grant, revoked=True))
    if Post(path, "qm").host():  # Otherwise the next qm sees to it as it starts.
        try:
            call(path, "review", {})
        except QyardError as error:
            say(f"qm: warning: what is open may go on until a SIGHUP, since {error.cause}")
    say(f"qm: revoked {counted(len(chosen), 'token')}")
