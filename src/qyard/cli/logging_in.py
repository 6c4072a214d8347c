"""qs login, logout and whoami."""

import getpass
import hashlib
import json
import os
import sys
import time

from qyard.cli import options
from qyard.cli.program import Parser, say
from qyard.client import known_pools
from qyard.client.connection import Connection, Json
from qyard.client.endpoints import RemoteEndpoint
from qyard.model.errors import InputError, RefusedError, UnreachableError
from qyard.wire import tls
from qyard.wire.addresses import Address, format_address
from qyard.wire.pins import format_pin, parse_pin
from qyard.wire.tokens import Token, parse_token, read_token

MAX_PASSWORD_CHARS = 1_024


def login(words: list[str]) -> int:
    parser = Parser(
        "qs login",
        "Use a pool on another host from now on. It asks for your password on the manager's host,\n"
        "or reads it from stdin, unless the pool's admin has given you a token.",
        example="qs login head.example.org",
    )
    about = "HOST[:PORT][#FINGERPRINT]; by default the token's, the last login's or this host's"
    parser.add_argument("address", nargs="?", help=about)
    how = parser.add_mutually_exclusive_group().add_argument
    how("--user", metavar="NAME", help="default: your name here")
    how("--token", metavar="FILE", help="from qm token; - reads stdin")
    arguments = parser.read(words)
    if arguments.token:
        token = read_token(arguments.token, "user")
        if arguments.address:
            token.prefer(parse_pin(arguments.address, token.addresses[0][1])[0])
        name, until = Connection(RemoteEndpoint(token)).call("whoami", {})["user"], ""
    else:
        addresses, fingerprint = _find_pool(arguments.address)
        answer = _trade_password(addresses, fingerprint, arguments.user or getpass.getuser())
        token, name = parse_token(answer["token"]), answer["user"]
        token.prefer(addresses)
        token.fingerprint = fingerprint
        until = time.strftime(" until %F %R", time.localtime(answer["expires_at"]))
    known_pools.remember_login(token)
    place = format_address(token.addresses[0])
    say(f"qs: now using the pool at {place} as {name}{until}; qs logout undoes that")
    if (chosen := os.environ.get("QYARD_POOL")) and chosen != place:
        options.warn(f"QYARD_POOL still names {chosen}; unset it to use this login")
    return 0


def logout(words: list[str]) -> int:
    summary = "Forget the last login. If it was by password, the pool revokes its token."
    Parser("qs logout", summary, example="qs logout").read(words)
    token, name = known_pools.last_login(), known_pools.forget_login()
    revoke(token)
    say(f"qs: forgot {name}" if name else "qs: you were not logged in")
    return 0


def revoke(token: Token | None) -> None:
    try:
        if token:
            Connection(RemoteEndpoint(token)).call("logout", {}, 0)
    except UnreachableError as error:
        options.warn(f"{error.cause}, so a copy of the token would still be valid")
    except RefusedError:
        pass  # It is no longer valid there.


def whoami(words: list[str]) -> int:
    summary = "Say which pool is used, and who you are to it."
    parser = options.parser("whoami", summary, "[--json]", "qs whoami")
    parser.add_argument("--json", action="store_true")
    arguments = parser.read(words)
    connection = options.open_queue(arguments).connection
    answer: Json = connection.call("whoami", {}) | {"pool": connection.endpoint.name}
    line = f"{answer['user']}{', an admin,' * answer['admin']} in the pool at {answer['pool']}"
    print(json.dumps(answer) if arguments.json else line)
    return 0


def _find_pool(given: str | None) -> tuple[list[Address], bytes]:
    """With the fingerprint to which the password may go."""
    system = known_pools.system_pool()
    if not given and (last := known_pools.last_login()):
        return last.addresses, last.fingerprint
    if not given and (not system or system.startswith("/")):
        fix = f"the pool in {system} knows you without one" if system else "qs login HOST[:PORT]"
        raise InputError("no pool is named for the login", fix=fix)
    addresses, fingerprint = parse_pin(given or system)
    if not fingerprint and system and not system.startswith("/"):
        places, its_fingerprint = parse_pin(system)
        fingerprint = its_fingerprint * (addresses[0] in places)
    if not fingerprint and (earlier := known_pools.login_at(addresses[0])):
        fingerprint = earlier.fingerprint
    return addresses, fingerprint or _confirm_stranger(addresses)


def _confirm_stranger(addresses: list[Address]) -> bytes:
    place = format_address(addresses[0])
    try:
        plain = _without_token(addresses, b"").open_plain()
        with tls.client_context(tls.HTTP).wrap_socket(plain) as secured:
            fingerprint = hashlib.sha256(secured.getpeercert(binary_form=True) or b"").digest()
    except OSError as error:
        cause = f"the pool at {place} does not answer: {error.strerror or error}"
        raise UnreachableError(cause, fix="see that its qm is running") from None
    check = "its admin gets the right fingerprint from qm address"
    if not sys.stdin.isatty():
        fix = f"{check}; if it is this one: qs login '{format_pin(addresses, fingerprint)}'"
        raise RefusedError(f"the certificate of {place} is not known here", fix=fix)
    say(f"qs: {place} is not known here; {check}. It shows\n  {fingerprint.hex()}")
    print("Is that right? [yes/no] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise RefusedError("no password was sent")
    return fingerprint


def _trade_password(addresses: list[Address], fingerprint: bytes, name: str) -> Json:
    connection = Connection(_without_token(addresses, fingerprint))
    password = _read_password(f"Password of {name} at {addresses[0][0]}: ")
    # Sent once only, since each attempt counts.
    return connection.call("login", {"user": name, "password": password}, patience_s=0)


def _read_password(prompt: str) -> str:
    if sys.stdin.isatty():
        try:
            password = getpass.getpass(prompt)
        except EOFError:
            password = ""
    else:
        line = sys.stdin.buffer.readline(8 * MAX_PASSWORD_CHARS).removeprefix(b"\xef\xbb\xbf")
        password = os.fsdecode(line.removesuffix(b"\n").removesuffix(b"\r"))
    if not 0 < len(password) <= MAX_PASSWORD_CHARS:
        fix = "type it, pipe it in, or use --token FILE"
        raise InputError(f"a password has from 1 to {MAX_PASSWORD_CHARS:,} characters", fix=fix)
    return password


def _without_token(addresses: list[Address], fingerprint: bytes) -> RemoteEndpoint:
    endpoint = RemoteEndpoint(Token("user", addresses, b"", b"", b"", fingerprint))
    endpoint.bearer = ""
    return endpoint
