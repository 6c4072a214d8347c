"""An entry of an LDAP directory, from a file or a server, and its distinguished name."""

import re
from typing import NamedTuple

from qyard.model.errors import QyardError

# Providers leave a + unescaped, as in gcc-c++. It ends a value only where another name follows.
_RDN = re.compile(
    r'([^=,+]{0,200})=((?:\\.|"[^"]*"|[^,+\\]|\+(?! ?[A-Za-z][A-Za-z0-9-]{0,199}=))*)', re.DOTALL
)


class LdapEntry(NamedTuple):
    where: str
    dn: str
    attributes: dict[str, list[str]]  # By their names as written, so in any case.


class IncompleteError(QyardError):
    """The entries so far are good, and they are not all that there are."""


def text_of(value: bytes) -> str:
    """LDAP prescribes UTF-8. Older providers wrote Latin-1."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")


def components(dn: str) -> list[tuple[str, str]]:
    """Lower-case names and plain values, the entry's own first."""
    if "\\" in dn or '"' in dn or "+" in dn:
        return [(name.strip().lower(), _unescaped(value)) for name, value in _RDN.findall(dn)]
    pairs = (part.partition("=") for part in dn.split(","))
    return [(name.strip().lower(), value.strip()) for name, _, value in pairs]


def _unescaped(value: str) -> str:
    def plain(found: re.Match[bytes]) -> bytes:
        return bytes.fromhex(found[1].decode()) if found[1] else found[2] or b""

    pattern = rb'\\([0-9A-Fa-f]{2})|\\(.)|"'
    trimmed = value.lstrip() if value.endswith("\\ ") else value.strip()
    return text_of(re.sub(pattern, plain, trimmed.encode(errors="replace"), flags=re.DOTALL))
