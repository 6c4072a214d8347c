"""Finds the references to macros in a text."""

import re
from typing import NamedTuple

NAME = re.compile(r"[A-Za-z0-9_./]+")
_OPENING = re.compile(
    r"\$(\$|ENV|INT|REAL|STRING|EVAL|SUBSTR|CHOICE|RANDOM_CHOICE|RANDOM_INTEGER|BASENAME|DIRNAME"
    r"|F(?i:[abdfnpquwx]*)|)\("
)
_PARENTHESIS = re.compile(r"[()]")
_NESTING = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"?|[(){},]')


class Reference(NamedTuple):
    function: str  # Empty for a plain $(name).
    body: str


def parse(text: str) -> list[str | Reference]:
    closes, opens = {}, []
    for mark in _PARENTHESIS.finditer(text):
        if mark[0] == "(":
            opens.append(mark.end())
        elif opens:
            closes[opens.pop()] = mark.start()
    pieces: list[str | Reference] = []
    done = 0
    for opening in _OPENING.finditer(text):
        if opening.start() >= done and (end := closes.get(opening.end())) is not None:
            pieces += [
                text[done : opening.start()],
                Reference(opening[1], text[opening.end() : end]),
            ]
            done = end + 1
    return [*pieces, text[done:]]


def split_body(body: str) -> list[str]:
    """A function's arguments, as they are written."""
    arguments, start, depth = [], 0, 0
    for mark in _NESTING.finditer(body):
        depth += (mark[0] in ("(", "{")) - (mark[0] in (")", "}"))
        if mark[0] == "," and depth <= 0:
            arguments.append(body[start : mark.start()])
            start = mark.end()
    return [*arguments, body[start:]]
