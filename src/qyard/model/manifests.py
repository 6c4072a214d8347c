"""Lists of entries, which users and nodes write and which are therefore checked wherever read."""

from collections.abc import Iterable, Sequence

import msgspec

from qyard.model.errors import InputError
from qyard.model.limits import MAX_TREE_ENTRIES
from qyard.model.paths import is_inside
from qyard.model.transfer import Entry
from qyard.model.urls import check_input_url

_decode = msgspec.json.Decoder(list[Entry]).decode


def encode_manifest(entries: Sequence[Entry]) -> bytes:
    return msgspec.json.encode(entries)


def decode_manifest(blob: bytes) -> list[Entry]:
    try:
        entries = _decode(blob)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"a list of files is malformed: {error}") from None
    if len(entries) > MAX_TREE_ENTRIES:
        raise InputError(f"a directory has more entries than the limit of {MAX_TREE_ENTRIES:,}")
    check_entries(entries, ("file", "dir", "link"))
    return entries


def check_entries(entries: Iterable[Entry], kinds: tuple[str, ...]) -> None:
    for entry in entries:
        if not (is_inside(entry.path) or (entry.kind == "tree" and not entry.path)):
            raise InputError(f"{entry.path[:200]!r} is not a path inside a sandbox")
        has_blob = entry.kind in ("file", "tree")
        lacks_digest = has_blob and not (entry.digest or entry.role == "program")
        is_odd = bool(entry.target) == (has_blob or entry.kind == "dir") or "\0" in entry.target
        if entry.kind not in kinds or lacks_digest or is_odd or (entry.digest and not has_blob):
            raise InputError(f"the entry for {entry.path[:200]!r} is malformed")
        if entry.kind == "url":
            check_input_url(entry.target)
