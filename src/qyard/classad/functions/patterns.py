"""Regular expressions. They run on the `regex` package, because it can give up after a time."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from qyard.classad.functions.calling import Function, refusal
from qyard.classad.functions.string_lists import tokens
from qyard.classad.limits import (
    CHARS_PER_STEP,
    MAX_CACHED_PATTERNS,
    MAX_STRING_CHARS,
    STEP_SECONDS,
    LimitExceeded,
)
from qyard.classad.scalars import ERROR, UNDEFINED, from_bytes, to_bytes
from qyard.classad.scope import Items, Scope, Value

if TYPE_CHECKING:
    from regex import Match, Pattern

_STEPS_PER_PATTERN = 400
_STEPS_PER_CHAR = 40
_STEPS_PER_SPECIAL = 150
_STEPS_PER_COPY = 4
_STEPS_PER_SEARCH = 16
_LONG_TEXT = 2048
# Faster searches have a fixed price, so that everyday step counts do not vary from run to run.
_SLOW_SECONDS = 250e-6


class _Source(NamedTuple):
    text: str
    options: str
    for_long_text: bool
    nonempty: bool


class _Compiled(NamedTuple):
    pattern: Pattern[bytes] | None  # None if it is invalid.
    steps: int


_compiled: dict[_Source, _Compiled] = {}


def _compile(
    scope: Scope, pattern: str, options: str, size: int, *, nonempty: bool = False
) -> Pattern[bytes] | None:
    """For searching a text of that size."""
    letters = "".join([letter for letter in "imsx" if letter in options]) if options else ""
    run, source = scope.run, _Source(pattern, letters, size > _LONG_TEXT, nonempty)
    run.spend(8 + (len(pattern) + len(options)) // CHARS_PER_STEP)
    known = _compiled.get(source)
    if known is None:
        known = _build(scope, source)
        if len(_compiled) >= MAX_CACHED_PATTERNS:
            _compiled.clear()
        _compiled[source] = known
    elif source not in run.used:
        run.unbilled -= min(known.steps, run.steps_left)
        run.spend(known.steps)
    run.used[source] = None
    return known.pattern


def _build(scope: Scope, source: _Source) -> _Compiled:
    import regex

    from qyard.classad.functions import pcre

    data, run = to_bytes(source.text), scope.run
    steps = _STEPS_PER_PATTERN + _STEPS_PER_CHAR * len(data)
    run.spend(steps)
    try:
        pattern, size = pcre.translate(data, source.options, for_long_text=source.for_long_text)
    except pcre.Invalid:
        return _Compiled(None, steps)
    more = _STEPS_PER_COPY * size + _STEPS_PER_SPECIAL * sum(map(pattern.count, b"([|*+{"))
    run.spend(more)
    try:
        pattern = rb"(?:%b)(?!\G)" % pattern if source.nonempty else pattern
        return _Compiled(regex.compile(pattern, cache_pattern=False), steps + more)
    except RecursionError:
        raise
    except Exception:  # Odd patterns raise KeyError, ValueError and more besides regex.error.
        return _Compiled(None, steps + more)


def _search(
    scope: Scope, pattern: Pattern[bytes], data: bytes, at: int = 0, *, anchored: bool = False
) -> Match[bytes] | None:
    run, find = scope.run, pattern.match if anchored else pattern.search
    run.spend(_STEPS_PER_SEARCH + pattern.groups)
    started = time.thread_time()
    try:
        found = find(data, at, concurrent=False, timeout=(run.steps_left + 1) * STEP_SECONDS)
    except (TimeoutError, MemoryError, RuntimeError):
        run.steps_left = 0
        raise LimitExceeded from None
    seconds = time.thread_time() - started
    run.pattern_seconds += seconds
    if run.pattern_seconds > _SLOW_SECONDS:
        seconds, run.pattern_seconds = run.pattern_seconds, 0.0
        run.spend(int(seconds / STEP_SECONDS))
    return found


def name_test(scope: Scope, pattern: str) -> Callable[[str], bool] | None:
    """Whether the pattern, in any case, matches more than nothing of a name."""
    compiled = _compile(scope, pattern, "i", 0, nonempty=True)
    if compiled is None:
        return None

    def test(name: str) -> bool:
        data = to_bytes(name)[:_LONG_TEXT]
        return any(_search(scope, compiled, data, at, anchored=True) for at in range(len(data)))

    return test


def _regexp(scope: Scope, pattern: Value, text: Value, options: Value = "") -> Value:
    if not (isinstance(pattern, str) and isinstance(text, str) and isinstance(options, str)):
        return refusal(pattern, text, options)
    compiled = _compile(scope, pattern, options, len(text))
    return ERROR if compiled is None else _search(scope, compiled, to_bytes(text)) is not None


def _regexp_member(scope: Scope, pattern: Value, items: Value, options: Value = "") -> Value:
    if not (isinstance(pattern, str) and isinstance(items, Items) and isinstance(options, str)):
        return refusal(pattern, items, options)
    result: Value = False
    for item in items.each(scope):
        if item is UNDEFINED:
            result = UNDEFINED
        elif not isinstance(item, str):
            return ERROR
        elif _regexp(scope, pattern, item, options) is True:
            return True
    return result


def _string_list_member(
    scope: Scope, pattern: Value, text: Value, delimiters: Value = ", ", options: Value = ""
) -> Value:
    match pattern, text, delimiters, options:
        case str(pattern), str(text), str(delimiters), str(options):
            if (compiled := _compile(scope, pattern, options.lower(), len(text))) is not None:
                items = tokens(scope, text, delimiters)
                return any(_search(scope, compiled, item) for item in items) if items else UNDEFINED
    return ERROR


def _substitution(implied_options: str) -> Function:
    def body(scope: Scope, pattern: Value, text: Value, new: Value, options: Value = "") -> Value:
        match pattern, text, new, options:
            case str(pattern), str(text), str(new), str(options):
                return _substitute(scope, pattern, to_bytes(text), new, options + implied_options)
        return refusal(pattern, text, new, options)

    return Function(body, 3, 4)


def _substitute(scope: Scope, source: str, data: bytes, template: str, options: str) -> Value:
    """With the option f the text between matches is kept, and with g every match is replaced."""
    if (pattern := _compile(scope, source, options, len(data))) is None:
        return ERROR
    scope.run.spend(10 + 2 * template.count("\\"))
    pieces = re.split(rb"\\(\d)", to_bytes(template))  # Text and group numbers, by turns.
    output, at, after_empty = bytearray(), 0, False
    while at <= len(data):
        if not after_empty:
            found = _search(scope, pattern, data, at)
        elif longer := _compile(scope, source, options, len(data), nonempty=True):
            found = _search(scope, longer, data, at, anchored=True)
        if found is None and after_empty:
            output += data[at : at + 1]
            at, after_empty = at + 1, False
            continue
        if found is not None:
            output += data[at : found.start()] if "f" in options else b""
            if not _expand(scope, found, pieces, output):
                return ERROR
            at, after_empty = found.end(), after_empty or not found[0]
        if found is None or "g" not in options:
            return from_bytes(bytes(output) + data[at:] * ("f" in options))
    return ERROR  # HTCondor steps past the end after an empty match there.


def _expand(scope: Scope, found: Match[bytes], pieces: list[bytes], output: bytearray) -> bool:
    """False if the template wants a group beyond the last one that took part."""
    groups = [found[0], *found.groups()]
    scope.run.spend(2 * (len(pieces) + len(groups)) + sum(map(len, filter(None, groups))) // 256)
    while groups[-1] is None:
        groups.pop()
    for index, piece in enumerate(pieces):
        if index % 2 and int(piece) >= len(groups):
            return False
        output += (groups[int(piece)] or b"") if index % 2 else piece
        if len(output) > MAX_STRING_CHARS:
            raise LimitExceeded
    return True


FUNCTIONS = {
    "regexp": Function(_regexp, 2, 3),
    "regexpMember": Function(_regexp_member, 2, 3),
    "stringList_regexpMember": Function(_string_list_member, 2, 4),
    "regexps": _substitution(""),
    "replace": _substitution("f"),
    "replaceAll": _substitution("fg"),
}
