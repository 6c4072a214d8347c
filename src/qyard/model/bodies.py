"""JSON bodies, in which a misspelt key is an error: ignored, it could widen a cancel.

The types cannot forbid unknown keys themselves, since an older node must ignore a newer one's.
"""

from functools import cache
from types import UnionType
from typing import TypeVar, get_args, get_origin

import msgspec

from qyard.model.errors import InputError, suggestion

_Body = TypeVar("_Body", bound=msgspec.Struct)

_members = msgspec.json.Decoder(dict[str, msgspec.Raw] | None).decode
_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode


def decode_body(body: bytes, kind: type[_Body]) -> _Body:
    try:
        _refuse_unknown_keys(msgspec.Raw(body), kind)
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"the request is malformed: {error}") from None


def _refuse_unknown_keys(raw: msgspec.Raw, kind: type[msgspec.Struct]) -> None:
    fields = _fields(kind)
    for key, value in (_members(raw) or {}).items():
        if key not in fields:
            fix = suggestion(key, fields) or f"the keys are {', '.join(fields)}"
            raise InputError(f"the request has an unknown key {key[:100]!r}", fix=fix)
        inner, is_list = fields[key]
        if inner:
            for element in _elements(value) if is_list else [value]:
                _refuse_unknown_keys(element, inner)


@cache
def _fields(kind: type[msgspec.Struct]) -> dict[str, tuple[type[msgspec.Struct] | None, bool]]:
    """By key: the struct that it holds, if any, and whether it holds a list of them."""
    found = {}
    for field in msgspec.structs.fields(kind):
        origin = get_origin(field.type)
        inner = get_args(field.type)[0] if origin in (tuple, UnionType) else field.type
        is_struct = isinstance(inner, type) and issubclass(inner, msgspec.Struct)
        has_keys = is_struct and not inner.__struct_config__.array_like
        found[field.name] = inner if has_keys else None, origin is tuple
    return found
