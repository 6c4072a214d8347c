"""Regular expressions. They run on the `regex` package, because it can give up after a time."""

from __future__ import annotations

import re
import time
from functools import lru_cache
from typing import TYPE_CHECKING

from qyard.classad.functions.calling import Function, refusal
from qyard.classad.functions.string_lists import tokens
from qyard.classad.limits import MAX_PATTERN_SIZE, MAX_STRING_CHARS, LimitExceeded
from qyard.classad.scalars import ERROR, UNDEFINED, from_bytes, to_bytes
from qyard.classad.scope import Items, Scope, Value

if TYPE_CHECKING:
    from regex import Match, Pattern

_FLAGS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
_REPEAT = re.compile(rb"\+|\{([\d\s]++)(#?)|\{#")
_MAY_END_A_GROUP = b")}+*? \t\n\v\f\r\x1c\x1d\x1e\x1f\x85\xa0"


def _unrolled_size(pattern: bytes) -> int:
    """An upper bound on the compiled size, for compiling has no timeout and unrolls repeats.

    To be safe without parsing, a repeated group is taken to start where the pattern does.
    """
    size = position = 0
    for repeat in _REPEAT.finditer(pattern):
        digits = b"".join((repeat[1] or b"1").split()) or b"1"
        if len(digits) > 6 or (repeat[0].endswith(b"#") and b"\n" in pattern):
            return MAX_PATTERN_SIZE + 1  # A comment could hide the rest of the count.
        size += repeat.start() - position
        position = repeat.start()
        size += int(digits) * (size if pattern[position - 1] in _MAY_END_A_GROUP else 1)
        if size > MAX_PATTERN_SIZE:
            break
    return size + len(pattern) - position


@lru_cache(maxsize=64)
def _compiled(pattern: bytes, flags: int) -> Pattern[bytes] | None:
    import regex

    try:
        return regex.compile(pattern, flags, cache_pattern=False)
    except Exception:  # Odd patterns raise KeyError, ValueError and more besides regex.error.
        return None


def _compile(scope: Scope, pattern: str, options: str) -> Pattern[bytes] | None:
    data = to_bytes(pattern)
    # Charged whether cached or not, so that the result does not depend on what ran before.
    scope.run.spend(10 + len(data) * 8)
    if _unrolled_size(data) > MAX_PATTERN_SIZE:
        raise LimitExceeded
    return _compiled(data, sum(int(flag) for letter, flag in _FLAGS.items() if letter in options))


def _search(scope: Scope, pattern: Pattern[bytes], data: bytes, at: int = 0) -> Match[bytes] | None:
    run, started = scope.run, time.process_time()
    if run.pattern_seconds_left <= 0:
        raise LimitExceeded
    try:
        return pattern.search(data, at, timeout=run.pattern_seconds_left)
    except (TimeoutError, MemoryError, RuntimeError):
        raise LimitExceeded from None
    finally:
        run.pattern_seconds_left -= time.process_time() - started


def _regexp(scope: Scope, pattern: Value, text: Value, options: Value = "") -> Value:
    if not (isinstance(pattern, str) and isinstance(text, str) and isinstance(options, str)):
        return refusal(pattern, text, options)
    compiled = _compile(scope, pattern, options)
    return ERROR if compiled is None else _search(scope, compiled, to_bytes(text)) is not None


def _regexp_member(scope: Scope, pattern: Value, items: Value, options: Value = "") -> Value:
    if not (isinstance(pattern, str) and isinstance(items, Items) and isinstance(options, str)):
        return refusal(pattern, items, options)
    compiled = _compile(scope, pattern, options)
    result: Value = False
    for item in items.each(scope):
        if item is UNDEFINED:
            result = UNDEFINED
        elif not isinstance(item, str):
            return ERROR
        elif compiled is not None and _search(scope, compiled, to_bytes(item)):
            return True
    return result


def _string_list_member(
    scope: Scope, pattern: Value, text: Value, delimiters: Value = ", ", options: Value = ""
) -> Value:
    match pattern, text, delimiters, options:
        case str(pattern), str(text), str(delimiters), str(options):
            if (compiled := _compile(scope, pattern, options.lower())) is not None:
                items = tokens(scope, text, delimiters)
                return any(_search(scope, compiled, item) for item in items) if items else UNDEFINED
    return ERROR


def _substitution(implied_options: str) -> Function:
    def body(scope: Scope, pattern: Value, text: Value, new: Value, options: Value = "") -> Value:
        match pattern, text, new, options:
            case str(pattern), str(text), str(new), str(options):
                compiled = _compile(scope, pattern, options)
                if compiled is None:
                    return ERROR
                return _substitute(scope, compiled, to_bytes(text), new, options + implied_options)
        return refusal(pattern, text, new, options)

    return Function(body, 3, 4)


def _substitute(
    scope: Scope, pattern: Pattern[bytes], data: bytes, template: str, options: str
) -> Value:
    """With the option f the text between matches is kept, and with g every match is replaced."""
    pieces = re.split(rb"\\(\d)", to_bytes(template))  # Text and group numbers, by turns.
    scope.run.spend(len(pieces))
    keep_rest, every_match = "f" in options, "g" in options
    output, copied, at = bytearray(), 0, 0
    while at <= len(data) and (found := _search(scope, pattern, data, at)):
        scope.run.spend(len(pieces) + pattern.groups + 4)
        groups = [found[0], *found.groups()]
        while groups[-1] is None:
            groups.pop()
        if keep_rest:
            output += data[copied : found.start()]
        for index, piece in enumerate(pieces):
            if index % 2 and int(piece) >= len(groups):
                return ERROR
            output += (groups[int(piece)] or b"") if index % 2 else piece
            if len(output) > MAX_STRING_CHARS:
                raise LimitExceeded
        copied = found.end()
        at = copied if found[0] else copied + 1
        if not every_match:
            break
    return from_bytes(bytes(output) + data[copied:] * keep_rest)


FUNCTIONS = {
    "regexp": Function(_regexp, 2, 3),
    "regexpMember": Function(_regexp_member, 2, 3),
    "stringList_regexpMember": Function(_string_list_member, 2, 4),
    "regexps": _substitution(""),
    "replace": _substitution("f"),
    "replaceAll": _substitution("fg"),
}
