"""Reading what another daemon wrote, which may be of a later version or out of its mind.

An unknown kind is skipped. But what must be answered is mended, lest its sender repeat it for
ever: an unreadable result becomes a failure, and an unreadable job one that no node takes.
"""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import msgspec

from qyard.model.attempts import Attempt, Result, Template
from qyard.model.spec import JobSpec
from qyard.model.states import Outcome, State

# What msgspec raises for bytes, texts, nesting, keys and dates that are not as they should be.
UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError, TypeError, OverflowError)
MAX_MENDED_BYTES = 4 << 20  # Without types to go by, a byte can become sixty.
NO_AD = "?"  # It does not parse, and so no node takes the job.
STRANGE_RESULT = "its node's account of its end cannot be read; the node's qyard may be newer"

_NO_TEMPLATE = -1
_Kind = TypeVar("_Kind")


def reader(kinds: Any) -> Callable[[bytes], Any]:
    """For a union of tagged arrays. It returns one of them, or None."""
    decode = msgspec.msgpack.Decoder(kinds).decode
    names = {kind.__struct_config__.tag: kind.__struct_fields__ for kind in get_args(kinds)}

    def read(data: bytes) -> Any:
        try:
            return decode(data)
        except UNREADABLE:
            pass
        if len(data) <= MAX_MENDED_BYTES:
            with contextlib.suppress(*UNREADABLE, LookupError):
                tag, *values = msgspec.msgpack.decode(data)
                fields = dict(zip(names[tag], values, strict=False))
                _mend(fields)
                return decode(msgspec.msgpack.encode([tag, *fields.values()]))
        return None

    return read


def read_as(data: bytes, kind: type[_Kind]) -> _Kind | None:
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except UNREADABLE:
        return None


def _mend(fields: dict[str, Any]) -> None:
    if "fate" in fields:
        fields["fate"] = _as(fields["fate"], State)
    if fields.get("sketch") and not _as(fields["sketch"], JobSpec):
        fields["ad"], fields["sketch"] = NO_AD, None
    if "results" in fields:
        fields["results"] = [_as(one, Result) or _failure(one) for one in fields["results"]]
    if "attempts" in fields:
        attempts, templates = fields["attempts"], fields.get("templates", [])
        fields["attempts"] = [
            _as(one, Attempt) or Attempt(one[0], _NO_TEMPLATE, 0, False) for one in attempts
        ]
        fields["templates"] = [_as(one, Template) or _stand_in(one[0]) for one in templates]
        fields["templates"].append(_stand_in(_NO_TEMPLATE))


def _as(value: object, kind: type[_Kind]) -> _Kind | None:
    return read_as(msgspec.msgpack.encode(value), kind)


def _failure(values: list[Any]) -> Result:
    """With its usage and its output, if those can be read."""
    head: list[Any] = [values[0], Outcome.OUTPUT_FAILED, 0, STRANGE_RESULT]
    kept = Result.__struct_fields__.index("kept")
    return _as([*head, *values[len(head) : kept + 1]], Result) or Result(*head)


def _stand_in(number: int) -> Template:
    return Template(number, 0, "", JobSpec((), ""), {}, 0, None, NO_AD)
