"""A pattern in PCRE2's syntax, which HTCondor uses, rewritten for the `regex` package.

Passing it through would misread what the two spell differently, and would let users reach the
package's own extensions. The rewriting also measures the pattern, since compiling has no timeout.
Patterns match bytes, so each character here stands for one byte.
"""

import re
from typing import NamedTuple

_HORIZONTAL, _VERTICAL = r"\t \xa0", r"\n-\r\x85"
_IN_SETS = {
    **{letter: "\\" + letter for letter in "dDsSwW"},
    "h": _HORIZONTAL,
    "H": r"\x00-\x08\n-\x1f!-\x9f\xa1-\xff",
    "v": _VERTICAL,
    "V": r"\x00-\t\x0e-\x84\x86-\xff",
}
_ITEMS = {
    **{letter: f"[{members}]" for letter, members in _IN_SETS.items()},
    "N": r"[^\n]",
    "C": "(?s:.)",
    "R": rf"(?>\r\n|[{_VERTICAL}])",
    "X": r"(?>\r\n|(?s:.))",
}
_ASSERTIONS = {**{letter: "\\" + letter for letter in "AbBGK"}, "z": r"\Z", "Z": r"(?=\n?\Z)"}
_CONTROLS = dict(zip("aefnrt", b"\a\x1b\f\n\r\t", strict=True))
_POSIX_CLASSES = (
    "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit"
)
_NAME = r"[A-Za-z_]\w*+"
_REPEAT = r"[*+?]|\{(\d++)(?:(,)(\d*+))?\}"
_MOST_REPEATS = 65_535
_LONGEST_RUN = 32
_DEEPEST = 50  # The package's compiler recurses.


class Invalid(ValueError):
    pass


class Translation(NamedTuple):
    pattern: bytes
    size: int  # With its repeats written out.


class _Group:
    def __init__(self, options: frozenset[str], *, looks_back: bool) -> None:
        self.options = options
        self.looks_back = looks_back
        self.size = 0
        self.last = 0  # The size of what a repeat would apply to; 0 if nothing can be repeated.
        self.first_number: int | None = None  # In `(?|`, where each branch counts from the same.
        self.highest_number = 0


def translate(pattern: bytes, options: str, *, for_long_text: bool) -> Translation:
    return _Translator(pattern.decode("latin-1"), frozenset(options), for_long_text).run()


class _Translator:
    def __init__(self, source: str, options: frozenset[str], for_long_text: bool) -> None:
        self.source = source
        self.longest_run = 1 if for_long_text else _LONGEST_RUN
        self.atoms = 0
        self.at = 0
        self.output: list[str] = []
        self.groups = [_Group(options, looks_back=False)]
        self.captures = 0
        self.numbers: dict[str, int] = {}

    def run(self) -> Translation:
        while self.at < len(self.source):
            self._step()
        if len(self.groups) > 1:
            raise Invalid
        return Translation("".join(self.output).encode(), self.groups[0].size)

    def _take(self, pattern: str) -> re.Match[str] | None:
        found = re.compile(pattern, re.ASCII | re.DOTALL).match(self.source, self.at)
        self.at = found.end() if found else self.at
        return found

    def _next(self) -> str:
        if self.at >= len(self.source):
            raise Invalid
        self.at += 1
        return self.source[self.at - 1]

    def _emit(self, text: str, size: int = 1, *, repeatable: bool = True) -> None:
        self.output.append(text)
        self.groups[-1].size += size
        self.groups[-1].last = size if repeatable else 0

    def _atom(self, text: str, size: int = 1) -> None:
        """Emits what matches one byte, now and then with a dead end that the optimiser must keep.

        The package does not look at its timeout while it prepares a long literal, which takes
        cubic time, nor while it runs along a simple repeat.
        """
        self.atoms += 1
        if self.atoms % self.longest_run:
            self._emit(text, size)
        else:
            self._emit(f"(?:{text}|(?!))", size + 2)

    def _emit_cased(self, text: str, size: int = 1) -> None:
        self._atom(f"(?i:{text})" if "i" in self.groups[-1].options else text, size)

    def _literal(self, code: int) -> None:
        letter = chr(code)
        if not (letter.isascii() and letter.isalpha()):
            self._atom(rf"\x{code:02x}")
        else:
            ignores_case = "i" in self.groups[-1].options
            self._atom(f"[{letter}{letter.swapcase()}]" if ignores_case else letter)

    def _step(self) -> None:
        group, mark = self.groups[-1], self.source[self.at]
        if mark in "*+?{" and (repeat := self._take(_REPEAT)):
            self._repeat(repeat)
            return
        if "x" in group.options and self._take(r"[\s\x85]++|#[^\n]*+"):
            return
        self.at += 1
        match mark:
            case "\\":
                self._escape()
            case "[":
                self._set()
            case "(":
                self._open()
            case ")":
                self._close()
            case "|":
                if group.first_number is not None:
                    group.highest_number = max(group.highest_number, self.captures)
                    self.captures = group.first_number
                self._emit("|", repeatable=False)
            case ".":
                self._atom("(?s:.)" if "s" in group.options else ".")
            case "^":
                start = r"(?:\A|(?<=\n)(?!\Z))" if "m" in group.options else "^"
                self._emit(start, repeatable=False)
            case "$":
                self._emit("(?m:$)" if "m" in group.options else "$", repeatable=False)
            case _:
                self._literal(ord(mark))

    def _repeat(self, repeat: re.Match[str]) -> None:
        group = self.groups[-1]
        counts = [int(digits[:9]) for digits in (repeat[1], repeat[3]) if digits]
        is_endless = repeat[0] in "*+" or repeat[3] == ""
        if not group.last or counts != sorted(counts) or max(counts, default=0) > _MOST_REPEATS:
            raise Invalid
        if group.looks_back and is_endless:
            raise Invalid
        manner = found[0] if (found := self._take(r"[?+]")) else ""
        if "U" in group.options:
            manner = {"": "?", "?": ""}.get(manner, manner)
        copies = counts[0] if counts else int(repeat[0] == "+")
        self._emit(repeat[0] + manner, group.last * copies + 1, repeatable=False)

    def _escape(self) -> None:
        if quoted := self._take(r"Q(.*?)(?:\\E|\Z)|E()"):
            for letter in quoted[1] or "":
                self._literal(ord(letter))
        elif found := self._take(rf"g(?:<([-+]?\d++|{_NAME})>|'([-+]?\d++|{_NAME})')"):
            self._call(found[1] or found[2])
        elif found := self._take(rf"g(-?\d++)|g\{{(-?\d++)\}}|(?:[gk]\{{|k<|k')({_NAME})[}}>']"):
            self._emit_cased(rf"\g<{found[3] or self._number(found[1] or found[2])}>")
        elif found := self._back_reference():
            self._emit_cased(rf"\g<{found[0]}>")
        elif found := self._take(r"[pP](?:\{[\w^&]++\}|[A-Za-z])"):
            self._atom("\\" + found[0])
        elif (letter := self.source[self.at : self.at + 1]) in _ASSERTIONS:
            self._emit(_ASSERTIONS[self._next()], repeatable=False)
        elif self._take(r"N\{(?!\d++(?:,\d*+)?\})"):  # A character's name.
            raise Invalid
        elif letter in _ITEMS:
            self._atom(_ITEMS[self._next()])
        else:
            self._literal(self._escaped_byte())

    def _back_reference(self) -> re.Match[str] | None:
        start, found = self.at, self._take(r"[1-9]\d{0,8}")
        if found and (len(found[0]) == 1 or found[0][0] in "89" or int(found[0]) <= self.captures):
            return found
        self.at = start  # It is in octal.
        return None

    def _number(self, text: str) -> int:
        number = int(text[:9])
        if text[0] in "-+" and number:
            number += self.captures + (number < 0)
        if number <= 0:
            raise Invalid
        return number

    def _call(self, group: str) -> None:
        if group in ("R", "0"):
            self._emit("(?R)")
        else:
            self._emit(
                f"(?{self._number(group)})" if group[0] in "+-0123456789" else f"(?&{group})"
            )

    def _escaped_byte(self) -> int:
        if found := self._take(r"x\{([\da-fA-F]{1,9})\}|x(?!\{)([\da-fA-F]{0,2})"):
            code = int(found[1] or found[2] or "0", 16)
        elif found := self._take(r"o\{([0-7]{1,9})\}|([0-7]{1,3})"):
            code = int(found[1] or found[2], 8)
        elif found := self._take(r"c([ -~])"):
            code = ord(found[1].upper()) ^ 64
        elif (letter := self._next()).isascii() and letter.isalpha():
            code = _CONTROLS.get(letter, 256)
        else:
            code = ord(letter)
        if code > 255:
            raise Invalid
        return code

    def _set(self) -> None:
        if found := self._take(r"\[:([<>]):\]\]"):
            self._emit(r"\b(?=\w)" if found[1] == "<" else r"\b(?<=\w)")
            return
        if self._take(r"([:.=])[^\]\[]*?\1\]"):  # A POSIX class belongs inside a set.
            raise Invalid
        negation = "^" if self._take(r"\^") else ""
        members: list[int | str] = []  # A byte, a class of bytes, or the hyphen of a range.
        while not (members and self._take(r"\]")):
            members += self._members()
        parts, at = [], 0
        while at < len(members):
            low, *rest = [ord("-") if m == "-" else m for m in members[at : at + 3]]
            is_range = len(rest) == 2 and members[at + 1] == "-"
            high = rest[1] if is_range else low
            at += 3 if is_range else 1
            if isinstance(low, int) and isinstance(high, int) and low <= high:
                parts.append(rf"\x{low:02x}" + rf"-\x{high:02x}" * is_range)
            elif is_range:
                raise Invalid
            else:
                parts.append(str(low))
        self._emit_cased(f"[{negation}{''.join(parts)}]", len(parts))

    def _members(self) -> list[int | str]:
        if found := self._take(r"\[:(\^?)([^\]\[]*?):\]"):
            if found[2] not in _POSIX_CLASSES.split():
                raise Invalid
            ignores_case = "i" in self.groups[-1].options and found[2] in ("lower", "upper")
            return [f"[:{found[1]}alpha:]" if ignores_case else found[0]]
        if (mark := self._next()) != "\\":
            return ["-" if mark == "-" else ord(mark)]
        if found := self._take(r"Q(.*?)(?:\\E|\Z)|E()"):
            return list(map(ord, found[1] or ""))
        if found := self._take(r"[dDsSwWhHvV]|[pP](?:\{[\w^&]++\}|[A-Za-z])"):
            return [_IN_SETS.get(found[0]) or "\\" + found[0]]
        return [8 if self._take("b") else self._escaped_byte()]

    def _open(self) -> None:
        outer = self.groups[-1]
        group = _Group(outer.options, looks_back=outer.looks_back)
        if self._take(r"\?#[^)]*+\)"):
            return
        if found := self._take(r"\*(?:F|FAIL|PRUNE|SKIP)\)"):
            self._emit(f"({found[0]}", repeatable=False)
            return
        if found := self._take(rf"\?(?:(R|[-+]?\d++)|(?:&|P>)({_NAME}))\)"):
            self._call(found[1] or found[2])
            return
        if found := self._take(rf"\?P=({_NAME})\)"):
            self._emit_cased(rf"\g<{found[1]}>")
            return
        if found := self._take(r"\?(?:(\^)([imnsx]*+)|([imnsxJU]*+)(?:-([imnsxJU]*+))?)([:)])"):
            off = "imnsx" if found[1] else found[4] or ""
            on = set(found[2] or found[3] or "").difference(found[4] or "")
            group.options = outer.options.difference(off) | on
            if found[5] == ")":
                outer.options, outer.last = group.options, 0
                return
            opener = "(?:"
        else:
            opener = self._opener(group)
        if len(self.groups) > _DEEPEST:
            raise Invalid
        self.output.append(opener)
        self.groups.append(group)

    def _opener(self, group: _Group) -> str:
        if found := self._take(r"\?(?:<?[=!]|[>|])"):
            if found[0][-1] in "=!":
                group.looks_back = "<" in found[0]
            group.first_number = self.captures if found[0] == "?|" else None
            return f"({found[0]}"
        if found := self._take(rf"\?(?:P?<({_NAME})>|'({_NAME})')"):
            self.captures += 1
            name = found[1] or found[2]
            if self.numbers.setdefault(name, self.captures) != self.captures:
                raise Invalid
            return f"(?P<{name}>"
        if found := self._take(rf"\?\((?:([-+]?\d++)|[<']?({_NAME})[>']?)\)"):
            return f"(?({found[2] or self._number(found[1])})"
        if self._take(r"\?(?=\(\?<?[=!])"):
            return "(?"
        if self._take(r"[?*]"):
            raise Invalid
        if "n" in group.options:
            return "(?:"
        self.captures += 1
        return "("

    def _close(self) -> None:
        if len(self.groups) == 1:
            raise Invalid
        group = self.groups.pop()
        self.captures = max(self.captures, group.highest_number)
        self._emit(")", group.size + 2)
