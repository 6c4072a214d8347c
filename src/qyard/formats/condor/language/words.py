"""HTCondor's words: for true and false, and its two syntaxes for arguments and the environment."""

import re

from qyard.formats.condor.language.holes import readable
from qyard.formats.decoding import BLANKS, shown
from qyard.model.errors import InputError

BOOLEANS = {"true": True, "yes": True, "t": True, "false": False, "no": False, "f": False}
_BARE_WORD = re.compile(r"[^ \t\n\r]+")
_WORD = re.compile(r"(?:[^ \t\n\r']+|'[^']*')+")
_SINGLE_QUOTED = re.compile(r"'((?>(?:[^']+|'')*))'")
_DOUBLE_QUOTED = re.compile(r'"((?>(?:[^"]+|"")*))"')
_BARE_QUOTE = re.compile(r'(?<!\\)"')


def split_arguments(text: str) -> list[str]:
    if text.startswith('"'):
        return _split_quoted(text, "arguments")
    if '"' in text and _BARE_QUOTE.search(text):
        cause = "arguments holds a double quote, but is not enclosed in double quotes"
        raise InputError(cause, fix=_respelling(text, "arguments"))
    return _BARE_WORD.findall(text.replace('\\"', '"'))


def split_environment(text: str) -> dict[str, str]:
    if text.startswith('"'):
        entries = _split_quoted(text, "environment")
    else:
        entries = [entry.lstrip(BLANKS) for entry in re.split("[;\n]", text) if entry.strip(BLANKS)]
    variables = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not (name and equals):
            fix = "write, for example, environment = \"A=1 B='two words'\""
            raise InputError(f"{shown(readable(entry))} is not NAME=VALUE", fix=fix)
        variables[name] = value
    return variables


def quote_words(words: list[str]) -> str:
    """The spelling that `split_arguments` reads back as `words`."""
    quoted = [
        word if re.fullmatch(r"[^\s']+", word) else "'" + word.replace("'", "''") + "'"
        for word in words
    ]
    return '"' + " ".join(quoted).replace('"', '""') + '"'


def _split_quoted(text: str, command: str) -> list[str]:
    enclosed = _DOUBLE_QUOTED.fullmatch(text)
    if not enclosed:
        cause = f"{command} begins with a double quote, which must close at the end of the line"
        raise InputError(cause, fix=_respelling(text, command))
    inner = enclosed[1].replace('""', '"')
    if "'" not in inner:
        return _BARE_WORD.findall(inner)
    if inner.count("'") % 2:
        fix = "close it; for the character itself write '' inside single quotes, as in 'it''s'"
        raise InputError(f"a single quote in {command} is never closed", fix=fix)
    return [
        _SINGLE_QUOTED.sub(_unquoted, word) if "'" in word else word
        for word in _WORD.findall(inner)
    ]


def _unquoted(match: re.Match[str]) -> str:
    return match[1].replace("''", "'")


def _respelling(text: str, command: str) -> str:
    """The fix for someone who quoted as a shell does."""
    import shlex

    try:
        if len(text) < 500 and text.count('"') % 2 == 0:
            return f"write {command} = {quote_words(shlex.split(readable(text)))}"
    except ValueError:
        pass
    return 'enclose the whole value in "..."; inside, group with \'...\' and write " as ""'
