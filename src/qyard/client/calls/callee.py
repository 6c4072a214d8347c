"""The program of a job that calls a Python function. Its stdout carries the outcomes alone."""

import base64
import contextlib
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

FUNCTION_VARIABLE, CHUNK_VARIABLE = "QYARD_FUNCTION", "QYARD_CALLS"
IN_FILE = "."  # How a payload's path begins, and no base64 does.

Arguments = tuple[Sequence[Any], Mapping[str, Any]]


class Outcome(NamedTuple):
    pickled: bytes  # The value or the exception. Empty if the exception cannot be pickled.
    traceback: str = ""


def main() -> int:
    with os.fdopen(os.dup(1), "wb") as channel:
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        outcomes, pid = [], os.getpid()
        try:
            function = _function(_read(os.environ.pop(FUNCTION_VARIABLE)))
            for args, kwargs in pickle.loads(_read(os.environ.pop(CHUNK_VARIABLE))):
                outcomes.append(Outcome(_dumps(function(*args, **kwargs))))
        except BaseException as error:
            outcomes.append(_failure(error))
        if os.getpid() == pid:  # A child that the function forked has no say.
            pickle.dump([tuple(outcome) for outcome in outcomes], channel)
    return int(bool(outcomes[-1].traceback))


def _read(payload: str) -> bytes:
    if not payload.startswith(IN_FILE):
        return base64.b64decode(payload)
    with open(payload, "rb") as file:
        return file.read()


def _function(payload: bytes) -> Callable[..., Any]:
    version, path, pickled = pickle.loads(payload)
    if version != (ours := "{}.{}".format(*sys.version_info)):
        raise RuntimeError(f"the call comes from Python {version}, and this node runs {ours}")
    sys.path[:0] = [entry for entry in path if entry not in sys.path]
    function: Callable[..., Any] = pickle.loads(pickled)
    return function


def _dumps(value: object) -> bytes:
    import cloudpickle

    pickled: bytes = cloudpickle.dumps(value)
    return pickled


def _failure(error: BaseException) -> Outcome:
    below_us = error.__traceback__ and error.__traceback__.tb_next
    told = "".join(traceback.format_exception(type(error), error, below_us))
    print(told, end="", file=sys.stderr)
    for form in (error, _Bare(error)):
        with contextlib.suppress(Exception):
            pickle.loads(pickled := _dumps(form))
            return Outcome(pickled, told)
    return Outcome(b"", told)


class _Bare:
    """An exception made without its __init__, which pickle would call with its `args`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[object, ...]:
        kind, args = type(self._error), self._error.args
        return kind.__new__, (kind, *args), {"args": args, **vars(self._error)}


if __name__ == "__main__":
    sys.exit(main())
