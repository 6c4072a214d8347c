"""JSON bodies, in which a misspelt key is an error: ignored, it could widen a cancel.

The types cannot forbid unknown keys themselves, since an older node must ignore a newer one's.
"""

from functools import cache
from types import UnionType
from typing import TypeVar, get_args, get_origin

import msgspec

from qyard.model.errors import InputError, suggestion

_Body = TypeVar("_Body", bound=msgspec.Struct)

_SMALL_BYTES = 1 << 20

_members = msgspec.json.Decoder(dict[str, msgspec.Raw] | None).decode
_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode


def decode_body(body: bytes, kind: type[_Body]) -> _Body:
    try:
        # A misspelling is the likelier cause of a fault, but costs more memory to look for.
        if is_small := len(body) <= _SMALL_BYTES:
            _refuse_unknown_keys(msgspec.Raw(body), kind)
        decoded = msgspec.json.decode(body, type=kind)
        if not is_small:
            _refuse_unknown_keys(msgspec.Raw(body), kind)
        msgspec.msgpack.encode(decoded)  # As the store may have to.
        return decoded
    except OverflowError:
        raise InputError("the request holds a number that does not fit 64 bits") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"the request is malformed: {error}") from None


def _refuse_unknown_keys(raw: msgspec.Raw, kind: type[msgspec.Struct]) -> None:
    fields = _fields(kind)
    for key, value in (_members(raw) or {}).items():
        if key not in fields:
            known = f"the keys are {', '.join(fields)}; if your qyard is newer, upgrade the pool's"
            fix = suggestion(key[:100], fields) or known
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
