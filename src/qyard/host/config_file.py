"""TOML files read into typed settings."""

import re
import tomllib
from collections.abc import Iterator
from typing import TypeVar, get_args, get_origin

import msgspec

from qyard.host.accounts import unreadable
from qyard.model.errors import InputError, suggestion
from qyard.model.units import parse_seconds, parse_size

_Settings = TypeVar("_Settings", bound=msgspec.Struct)
MAX_CONFIG_BYTES = 1 << 20


def read_config(path: str, kind: type[_Settings]) -> _Settings:
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_CONFIG_BYTES + 1)
        if len(raw) > MAX_CONFIG_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_CONFIG_BYTES:,} bytes")
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        table = _parse(text := re.sub(r"\r\n?", "\n", text))
    except OSError as error:
        raise unreadable(error, path) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not TOML: {error}", where=path) from None
    except InputError as error:
        raise error.at(path) from None

    for key, value in table.items():
        for keys, known in _unknown_keys({key: value}, kind, ()):
            fix = suggestion(keys[-1], known) or f"the keys are {', '.join(known)}"
            cause = f"{'.'.join(keys)} is not a setting"
            raise InputError(cause, fix=fix, where=_place(path, text, keys))
        # One at a time, to know whose line is at fault.
        if fault := _fault((key,), value, kind):
            keys = _narrowed((key,), value, kind, fault)
            cause = f"{'.'.join(keys)}: {fault.cause}"
            raise InputError(cause, fix=fault.fix, where=_place(path, text, keys))
    return msgspec.convert(table, kind, strict=False)  # So "8" will do for 8.


def _fault(keys: tuple[str, ...], value: object, kind: type[msgspec.Struct]) -> InputError | None:
    """What is wrong with a file that sets only this."""
    for key in reversed(keys):
        value = {key: value}
    try:
        msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        return InputError(str(error).split(" - at")[0])
    except OverflowError:
        return InputError("the number is too large")
    except InputError as error:
        return error
    return None


def _narrowed(
    keys: tuple[str, ...], value: object, kind: type[msgspec.Struct], fault: InputError
) -> tuple[str, ...]:
    """The innermost key that alone gives the same fault."""
    for key, inner in value.items() if isinstance(value, dict) else ():
        if (found := _fault((*keys, key), inner, kind)) and found.cause == fault.cause:
            is_cause = not (empty := _fault(keys, {}, kind)) or empty.cause != fault.cause
            return _narrowed((*keys, key), inner, kind, fault) if is_cause else keys
    return keys


def _unknown_keys(
    value: object, kind: object, above: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
    """Each with the tables that hold it, and the keys that would be right there."""
    if not isinstance(value, dict):
        return
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        fields = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
        for key, inner in value.items():
            if key in fields:
                yield from _unknown_keys(inner, fields[key], (*above, key))
            else:
                yield (*above, key), tuple(fields)
    elif get_origin(kind) is dict:
        for key, inner in value.items():
            yield from _unknown_keys(inner, get_args(kind)[1], (*above, key))


def _place(path: str, text: str, keys: tuple[str, ...]) -> str:
    offset = None
    for key in keys:
        lead = r"^[ \t\[]*" if offset is None else r"(?:^[ \t]*|[.{,] *)\"?"
        pattern = re.compile(rf"{lead}{re.escape(key)}(?![\w-])", re.MULTILINE)
        if found := pattern.search(text, offset or 0):
            offset = found.end()
    return path if offset is None else f"{path}:{text.count(chr(10), 0, offset) + 1}"


def _parse(text: str) -> dict[str, object]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return tomllib.loads(text.replace("\xa0", " "))  # As copied from a web page.


def seconds(value: str | float, *, at_least: float) -> float:
    number = parse_seconds(str(value))
    if number < at_least:
        raise InputError(f"{value} is below the least allowed, {at_least:g}s")
    return number


def size(value: str | int, *, unit: int) -> int:
    return parse_size(str(value), unit=unit)
