"""Settings in the shape of the file that they came from."""

import json
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from qyard.cgroups import schema
from qyard.cgroups.kinds import Kind
from qyard.cgroups.resolving import Reasons


def to_document(settings: Struct) -> dict[str, Any]:
    """Data for `json.dumps`, which reads back to the same settings on any host."""
    document = {}
    for key, (attribute, holds) in schema.keys_of(type(settings)).items():
        value = getattr(settings, attribute)
        document[key] = holds.write(value) if isinstance(holds, Kind) else to_document(value)
    return document


def to_text(settings: Struct, reasons: Reasons) -> str:
    """JSON with a line for each key, and the reasons as comments."""
    return "\n".join(["{", *_lines(to_document(settings), (), reasons), "}"])


def _lines(section: dict[str, Any], above: tuple[str, ...], reasons: Reasons) -> Iterator[str]:
    indent = "    " * (len(above) + 1)
    for count, (key, value) in enumerate(section.items(), 1):
        comma = "," * (count < len(section))
        if isinstance(value, dict):
            yield f'{indent}"{key}": {{'
            yield from _lines(value, (*above, key), reasons)
            yield f"{indent}}}{comma}"
        else:
            reason = reasons.get((*above, key), "")
            yield f'{indent}"{key}": {json.dumps(value)}{comma}' + f"  // {reason}" * bool(reason)
