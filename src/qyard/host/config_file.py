"""TOML files read into typed settings."""

import re
import tomllib
from typing import TypeVar

import msgspec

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
        raise InputError(f"cannot read it: {error.strerror}", where=path) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not TOML: {error}", where=path) from None
    except InputError as error:
        raise error.at(path) from None

    known = kind.__struct_fields__
    for key, value in table.items():
        found = re.search(rf"^[ \t\[]*{re.escape(key)}\b", text, re.MULTILINE)
        where = f"{path}:{text.count(chr(10), 0, found.start()) + 1}" if found else path
        if key not in known:
            fix = suggestion(key, known) or f"the keys are {', '.join(known)}"
            raise InputError(f"{key} is not a setting", fix=fix, where=where)
        try:
            # One at a time, to know whose line is at fault.
            msgspec.convert({key: value}, kind, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{key}: {str(error).split(' - at')[0]}", where=where) from None
        except InputError as error:
            raise InputError(f"{key}: {error.cause}", fix=error.fix, where=where) from None
    return msgspec.convert(table, kind, strict=False)  # So "8" will do for 8.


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
