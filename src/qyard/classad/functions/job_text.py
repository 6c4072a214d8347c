"""HTCondor's ways to write argument lists, environments and user names."""

import re

from qyard.classad.functions.calling import ANY_NUMBER, Function, concatenate, refusal
from qyard.classad.scalars import ERROR, UNDEFINED, narrow, to_bytes
from qyard.classad.scope import BuiltItems, Items, Scope, Value

_BLANKS = " \t\n\r"
_WORD = r"[^ \t\n\r]++"
_QUOTED = r"'((?>(?:[^']++|'')*))'"
_DELIMITERS = "!#$%&*+,-/:;<>?@^`|~\x1f"  # One of these at the front replaces the semicolon.


def _pay(scope: Scope, text: str, marks: str = _BLANKS + "'") -> None:
    scope.run.spend(10 + len(text) // 4 + 12 * sum(map(text.count, marks)))


def _split_arguments(scope: Scope, text: str) -> list[str] | None:
    """The second syntax: single quotes hold blanks, and two of them inside stand for one."""
    _pay(scope, text)
    if text.count("'") % 2:
        return None
    words = re.finditer(rf"(?>(?:[^ \t\n\r']++|{_QUOTED})+)", text)
    return [re.sub(_QUOTED, lambda found: found[1].replace("''", "'"), word[0]) for word in words]


def _join_arguments(scope: Scope, words: list[str]) -> str:
    def quote(found: re.Match[str]) -> str:
        return "'" + found[0].replace("'", "''") + "'"

    _pay(scope, concatenate(words))
    return " ".join([re.sub(r"[ \t\n\r']++", quote, word) or "''" for word in words])


def _version(value: Value) -> int | None:
    return narrow(value) if type(value) is int and narrow(value) in (1, 2) else None


def _args_to_list(scope: Scope, text: Value, version: Value = 2) -> Value:
    if not isinstance(text, str) or _version(version) is None:
        return ERROR
    if _version(version) == 1:
        _pay(scope, text)
    words = re.findall(_WORD, text) if _version(version) == 1 else _split_arguments(scope, text)
    return ERROR if words is None else BuiltItems(tuple(words), scope)


def _list_to_args(scope: Scope, items: Value, version: Value = 2) -> Value:
    if not isinstance(items, Items) or _version(version) is None:
        return ERROR
    words = [word for word in items.each(scope, 12) if isinstance(word, str)]
    if len(words) < len(items.items):
        return ERROR
    if _version(version) == 2:
        return _join_arguments(scope, words)
    together = concatenate(words)
    return ERROR if any(blank in together for blank in _BLANKS) else " ".join(words).lstrip(" ")


def _environment(scope: Scope, settings: list[str]) -> Value:
    by_name = {}
    for setting in settings:
        name, equals, _ = setting.partition("=")
        if not name or not (equals or "$$" in name):  # A `$$()` macro may yet become a setting.
            return ERROR
        by_name[to_bytes(name)] = setting
    return _join_arguments(scope, [by_name[name] for name in sorted(by_name)])


def _env_v1_to_v2(scope: Scope, text: Value) -> Value:
    if not isinstance(text, str):
        return refusal(text)
    delimiter = text[0] if text and text[0] in _DELIMITERS else ";"
    _pay(scope, text, delimiter + "\n")
    pieces = text.replace(delimiter, "\n").split("\n")
    return _environment(scope, [found for piece in pieces if (found := piece.lstrip(_BLANKS))])


def _merge_environment(scope: Scope, *texts: Value) -> Value:
    settings = []
    for text in texts:
        if text is not UNDEFINED:
            words = _split_arguments(scope, text) if isinstance(text, str) else None
            if words is None:
                return ERROR
            settings += words
    return _environment(scope, settings)


def _split_at(*, bare_is_host: bool) -> Function:
    def body(scope: Scope, text: Value) -> Value:
        if not isinstance(text, str):
            return ERROR
        name, mark, host = text.partition("@")
        return BuiltItems(("", text) if bare_is_host and not mark else (name, host), scope)

    return Function(body, 1, 1)


def _user_home(_scope: Scope, user: Value, default: Value = UNDEFINED) -> Value:
    """As HTCondor comes, it looks nobody up."""
    if isinstance(default, str) and default:
        return default
    return UNDEFINED if isinstance(user, str) else refusal(user)


def _user_map(_scope: Scope, table: Value, user: Value, *preferred_and_default: Value) -> Value:
    """There are no maps, so nobody is found."""
    if table is ERROR or user is ERROR:
        return ERROR
    return preferred_and_default[1] if len(preferred_and_default) == 2 else UNDEFINED


FUNCTIONS = {
    "argsToList": Function(_args_to_list, 1, 2),
    "listToArgs": Function(_list_to_args, 1, 2),
    "envV1ToV2": Function(_env_v1_to_v2, 1, 1),
    "mergeEnvironment": Function(_merge_environment, 0, ANY_NUMBER),
    "splitUserName": _split_at(bare_is_host=False),
    "splitSlotName": _split_at(bare_is_host=True),
    "userHome": Function(_user_home, 1, 2),
    "userMap": Function(_user_map, 2, 4),
}
