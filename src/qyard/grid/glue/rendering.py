"""One entry as LDIF, and ids that any LDAP server keeps apart."""

import binascii
import hashlib
from collections.abc import Iterable, Iterator
from urllib.parse import quote

LINE_CHARS = 76
MAX_WORD_CHARS = 60  # OpenLDAP stores a name of about 240 bytes at most.


def entry(dn: str, attributes: Iterable[tuple[str, object]]) -> str:
    """A list gives a line for each of its values, and None gives none."""
    lines = [*_folded(f"dn: {dn}")]
    for name, values in attributes:
        for value in values if isinstance(values, list) else [values] * (values is not None):
            lines += _folded(_line(name, str(value)))
    return "\n".join(lines) + "\n\n"


def is_storable(text: object) -> bool:
    """As a Directory String, which is UTF-8 and not empty."""
    if not isinstance(text, str) or not text or "\0" in text:
        return False
    return text.isascii() or text.encode(errors="ignore").decode() == text


def word(text: str) -> str:
    """Needs no escape in a DN, and is not touched by LDAP's rules for spaces and accents."""
    data = text.encode(errors="surrogatepass")
    if 0 < len(safe := quote(data, safe="/@")) <= MAX_WORD_CHARS:
        return safe
    return f"{safe[: MAX_WORD_CHARS - 13]}~{hashlib.sha256(data).hexdigest()[:12]}"


class Ids:
    """Some servers, and the BDII's own tools, take ids that differ only in case for one."""

    def __init__(self) -> None:
        self._uses: dict[bytes, int] = {}

    def new(self, wanted: str) -> str:
        key = hashlib.blake2b(wanted.lower().encode(), digest_size=12).digest()
        uses = self._uses[key] = self._uses.get(key, 0) + 1
        return wanted if uses == 1 else f"{wanted}!{uses}"  # No word holds a !.


def _line(name: str, text: str) -> str:
    if text.isascii() and text.isprintable() and text[0] not in " :<" and text[-1] != " ":
        return f"{name}: {text}"
    return f"{name}:: {binascii.b2a_base64(text.encode(), newline=False).decode()}"


def _folded(line: str) -> Iterator[str]:
    yield line[:LINE_CHARS]
    for start in range(LINE_CHARS, len(line), LINE_CHARS - 1):
        yield " " + line[start : start + LINE_CHARS - 1]
