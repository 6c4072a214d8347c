"""Finding the directives at the head of a script, and splitting them into words."""

import re

from qyard.formats.scripts.getopt import Word
from qyard.formats.scripts.request import Request
from qyard.model.errors import InputError

MAX_DIRECTIVE_CHARS = 128 << 10  # All of a script's together.
_PIECE = re.compile(r"""\\(.)|"((?:[^"\\]|\\.)*)"|'([^']*)'|(\s+)|([^\s\\"'#]+|.)""", re.DOTALL)
_TYPESET_QUOTES = "\u201c\u201d\u201e\u2018"


def has_directives(text: str, prefix: str) -> bool:
    return re.search(rf"^[ \t]*{prefix}(\s|--)", text, re.MULTILINE | re.IGNORECASE) is not None


def directives(text: str, name: str, prefix: str, request: Request) -> list[Word]:
    """The words of those before the first command. Any that come later are warned about."""
    words: list[Word] = []
    is_directive = re.compile(rf"\s*{prefix}(?=\s|-|$)", re.IGNORECASE).match
    lines, room, first_command = enumerate(text.split("\n"), 1), MAX_DIRECTIVE_CHARS, 0
    for number, line in lines:
        where = f"{name}:{number}"
        if not (match := is_directive(line)):
            if not first_command and line.strip() and line.lstrip()[0] not in "#:":
                first_command = number
            continue
        rest = line[match.end() :].strip()
        if first_command:
            cause = f"{prefix} lines after the first command (line {first_command}) have no effect"
            request.warn(cause, where)
            break
        if match[0] != prefix:
            if not rest.startswith("-"):
                continue  # A comment that happens to begin so.
            request.warn(
                f"this is obeyed, but elsewhere it must begin exactly with {prefix}", where
            )
        while prefix == "#PBS" and rest.endswith("\\") and len(rest) <= room:
            rest = rest[:-1] + next(lines, (0, ""))[1].strip()
        if (room := room - len(rest)) < 0:
            cause = (
                f"the directives are longer than the limit of {MAX_DIRECTIVE_CHARS:,} characters"
            )
            raise InputError(cause, where=where)
        split = _split(rest, where, hash_ends_word=prefix == "#SBATCH")
        words += (Word(word, where) for word in split)
    return words


def _split(line: str, where: str, *, hash_ends_word: bool) -> list[str]:
    words: list[list[str]] = []
    is_open = False
    for match in _PIECE.finditer(line):
        escaped, doubly, singly, blank, plain = match.groups()
        if blank:
            is_open = False
            continue
        if plain == "#" and (hash_ends_word or not is_open):
            break
        if plain in ('"', "'"):
            raise InputError(f"a {plain} is never closed", fix="add the other one", where=where)
        if plain and re.search(f"(^|=)[{_TYPESET_QUOTES}]", plain):
            fix = "type them again as \" or '"
            raise InputError("the line has typeset quotation marks", fix=fix, where=where)
        if not is_open:
            words.append([])
        is_open = True
        words[-1].append(escaped or plain or singly or re.sub(r"\\(.)", r"\1", doubly or ""))
    return ["".join(pieces) for pieces in words]
