"""Reading an LDAP server: anonymously, a page at a time, and never any host but the one named."""

import socket
import ssl
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, cast
from urllib.parse import unquote, urlsplit

from qyard.model.errors import InputError, RefusedError, UnreachableError
from qyard.model.ldap_entries import IncompleteError, LdapEntry, text_of

PAGE_ENTRIES = 500
TIMEOUT_S = 30
PAGE_WITHIN_TIMEOUTS = 10  # Against a server that answers a byte at a time.
MAX_PAGE_BYTES = 64 << 20
MAX_EMPTY_PAGES = 100
_PAGED = "1.2.840.113556.1.4.319"
_ENTRY = 4  # The number of the message that carries one.
_SCOPES = {"": "SUBTREE", "sub": "SUBTREE", "one": "LEVEL", "base": "BASE"}
_GRID_BASES = ["o=glue", "o=grid"]
_SHADOW = "o=shadow"  # A BDII's second copy of o=grid.
_SIZE_LIMIT, _REFERRAL, _ADMIN_LIMIT, _NO_SUCH_OBJECT = 4, 10, 11, 32
_FORM = "write ldap://HOST:PORT/BASE?ATTRIBUTES?SCOPE?FILTER; all after the host is optional"

Warn = Callable[[str], None]


class _Url(NamedTuple):
    scheme: str
    host: str
    port: int
    base: str
    attributes: list[str]
    scope: str
    filter: str

    @property
    def server(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


class _Metered:
    """A socket on which each answer is bounded in bytes and in time."""

    def __init__(self, sock: socket.socket, timeout_s: float) -> None:
        self._sock, self._timeout_s = sock, timeout_s
        self._bytes, self._deadline_s, self.trouble = 0, 0.0, ""

    def __getattr__(self, name: str) -> object:
        return getattr(self._sock, name)

    def sendall(self, data: bytes) -> None:
        self._bytes = 0
        self._deadline_s = time.monotonic() + self._timeout_s * PAGE_WITHIN_TIMEOUTS
        self._sock.settimeout(self._timeout_s)
        self._sock.sendall(data)

    def recv(self, most: int) -> bytes:
        try:
            data = self._sock.recv(most)
        except TimeoutError:
            self.trouble = f"it has been silent for {self._timeout_s:g} s"
            raise
        self._bytes += len(data)
        if not data:
            self.trouble = "it has closed the connection"
        elif self._bytes > MAX_PAGE_BYTES:
            self.trouble = f"one answer is larger than the limit of {MAX_PAGE_BYTES >> 20} MiB"
        elif time.monotonic() > self._deadline_s:
            self.trouble = "one answer takes too long"
        if self.trouble:
            raise ConnectionError(self.trouble)
        return data


def read_server(text: str, warn: Warn, timeout_s: float = TIMEOUT_S) -> Iterator[LdapEntry]:
    """Raises `IncompleteError` if it ends before the last entry."""
    url, count = _parse(text), 0
    session = _Session(url, warn, timeout_s)
    try:
        for base in [url.base] if url.base else session.naming_contexts():
            for entry in session.search(base):
                count += 1
                yield entry
    except (UnreachableError, RefusedError) as error:
        if not count:
            raise
        cause = f"these {count:,} entries are not all that there are: {error.cause}"
        raise IncompleteError(cause, fix=error.fix, where=error.where) from None
    finally:
        session.close()


class _Session:
    def __init__(self, url: _Url, warn: Warn, timeout_s: float) -> None:
        ldap3 = _library()
        self._url, self._warn = url, warn
        tls = ldap3.Tls(validate=ssl.CERT_REQUIRED, sni=url.host) if url.scheme == "ldaps" else None
        try:
            ldap3.operation.search.parse_filter(url.filter, None, True, True, None, False)
        except (ldap3.core.exceptions.LDAPException, IndexError, RecursionError):
            fix = "write, for example, (objectClass=GLUE2ComputingShare)"
            raise InputError(f"{url.filter[:200]!r} is not an LDAP filter", fix=fix) from None
        try:
            server = ldap3.Server(
                url.host, url.port, bool(tls), [], ldap3.NONE, tls, connect_timeout=timeout_s
            )
            off = ("auto_referrals", "auto_range", "check_names", "return_empty_attributes")
            self._connection = ldap3.Connection(server, read_only=True, **dict.fromkeys(off, False))
            self._connection.open()
        except ldap3.core.exceptions.LDAPException as error:
            cause = f"cannot connect: {_plainly(error)}"
            fix = "check the host and the port: a BDII has 2170, and ARC 2135"
            raise UnreachableError(cause, fix=fix, where=url.server) from None
        self._socket = self._connection.socket = _Metered(self._connection.socket, timeout_s)
        strategy = self._connection.strategy
        strategy.decode_response_fast = partial(_decoded, strategy.decode_response_fast)

    def close(self) -> None:
        cast(socket.socket, self._socket).close()

    def naming_contexts(self) -> list[str]:
        found, _ = self._ask("", "(objectClass=*)", "BASE", ["namingContexts"])
        lists = (values for one in found for values in one.get("attributes", {}).values())
        bases = [base for values in lists for base in values if base]
        if "o=grid" in map(str.lower, bases):
            bases = [base for base in bases if base.lower() != _SHADOW]
        return bases or _GRID_BASES

    def search(self, base: str) -> Iterator[LdapEntry]:
        url, cookie, empty_pages = self._url, None, 0
        size: int | None = PAGE_ENTRIES
        while empty_pages < MAX_EMPTY_PAGES:
            paging = {"paged_size": size, "paged_cookie": cookie}
            found, result = self._ask(base, url.filter, url.scope, url.attributes, **paging)
            if result["result"] == _ADMIN_LIMIT and size and not (cookie or found):
                size = size // 10 or None  # It allows only smaller pages, or none.
                continue
            yield from filter(None, map(self._entry, found))
            if result["result"] == _NO_SUCH_OBJECT and not (url.base or cookie):
                return  # A naming context may be empty.
            if result["result"]:
                raise _refusal(result, base, url)
            cookie = (result.get("controls") or {}).get(_PAGED, {}).get("value", {}).get("cookie")
            if not cookie:
                return
            empty_pages = 0 if found else empty_pages + 1
        raise RefusedError("it sends nothing but empty pages", where=url.server)

    def _entry(self, found: dict[str, Any]) -> LdapEntry | None:
        if found["type"] == "searchResRef":
            self._warn(f"{self._url.server}: the referral to {found['uri'][0][:200]} is left out")
        if found["type"] != "searchResEntry":
            return None
        return LdapEntry(found["dn"][:300], found["dn"], found["attributes"])

    def _ask(
        self, base: str, condition: str, scope: str, names: list[str], **paging: object
    ) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        try:
            self._connection.search(base, condition, scope, "NEVER", names, **paging)
        except Exception as error:  # The library's decoder fails in any way on what is not LDAP.
            cause = self._socket.trouble or f"its answer cannot be read: {_plainly(error)}"
            fix = "see that it is an LDAP server; --timeout TIME waits longer"
            raise UnreachableError(cause, fix=fix, where=self._url.server) from None
        return self._connection.response or [], self._connection.result


def _decoded(usual: Callable[[Any], dict[str, Any]], message: Any) -> dict[str, Any]:
    """The library would make each entry twice over, in dictionaries that take most of its time."""
    if message["protocolOp"] != _ENTRY:
        return usual(message)
    dn, pairs = (part[3] for part in message["payload"])
    attributes: dict[str, list[str]] = {}
    for name, values in (pair[3] for pair in pairs):
        attributes.setdefault(text_of(name[3]), []).extend([text_of(v[3]) for v in values[3]])
    return {"type": "searchResEntry", "dn": text_of(dn), "attributes": attributes}


def _refusal(result: dict[str, Any], base: str, url: _Url) -> RefusedError:
    said = " ".join(filter(None, (result["description"], repr(result["message"][:200]).strip("'"))))
    cause, fix = {
        _SIZE_LIMIT: ("the server's size limit ends the search", "narrow the base or the filter"),
        _REFERRAL: ("it refers to another server, and referrals are not followed", ""),
        _NO_SUCH_OBJECT: (f"it has no entry {base!r}", "without a base, all that it has is read"),
    }.get(result["result"], (f"it answers {said}", ""))
    return RefusedError(cause, fix=fix, where=url.server)


def _plainly(error: Exception) -> str:
    text = repr(str(error))[1:-1].replace("\\", "")
    return text.rpartition("] ")[2].strip("'\"(),]")[:200] or type(error).__name__


def _parse(text: str) -> _Url:
    """RFC 4516, except that the scope is the whole subtree unless it is given."""
    try:
        parts = urlsplit(text.strip(), allow_fragments=False)
        port = parts.port or (636 if parts.scheme == "ldaps" else 389)
    except ValueError as error:
        raise InputError(f"that is not a URL: {error}", fix=_FORM, where="--from") from None
    names, scope, condition, extensions, *_ = (*map(unquote, parts.query.split("?")), "", "", "")
    problems = {
        f"{parts.scheme}:// cannot be read": parts.scheme not in ("ldap", "ldaps"),
        "the URL names no host": not parts.hostname,
        "only anonymous reading is possible": "@" in parts.netloc or "!" in extensions,
        f"{scope[:50]!r} is none of the scopes base, one and sub": scope.lower() not in _SCOPES,
    }
    if problem := next((cause for cause, holds in problems.items() if holds), None):
        raise InputError(problem, fix=_FORM, where="--from")
    condition = condition.strip() or "objectClass=*"
    condition = condition if condition.startswith("(") else f"({condition})"
    attributes = [*names.split(","), "objectClass"] if names else ["*"]
    place = (parts.scheme, parts.hostname or "", port, unquote(parts.path[1:]))
    return _Url(*place, attributes, _SCOPES[scope.lower()], condition)


def _library() -> Any:
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            import ldap3
    except ImportError:
        fix = "pip install 'qyard[ldap]'; or: ldapsearch -x -H URL -b BASE | qs sites --from -"
        raise RefusedError("reading an LDAP server needs the package ldap3", fix=fix) from None
    return ldap3
