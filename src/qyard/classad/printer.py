"""A syntax tree as text."""

import math
from collections.abc import Callable

from qyard.classad import times, tree
from qyard.classad.lexer import KEYWORDS
from qyard.classad.scalars import AbsTime, RelTime, Scalar, fold, to_bytes
from qyard.classad.tree import Node

_LETTERS = dict(zip(b"\a\b\f\n\r\t\v\\", "abfnrtv\\", strict=True))
# NUL has no escape, so it stays as it is. The surrogates are bytes that are not UTF-8.
_ESCAPES = {
    code: "\\" + (_LETTERS.get(code) or f"{code & 255:03o}")
    for code in (*range(1, 32), ord("\\"), 127, *range(0xDC80, 0xDD00))
}
_STEPS_PER_NODE = 20


class Printer:
    """The canonical form, which reads back as the same tree."""

    comma = ", "

    def show(self, node: Node) -> str:
        show = self.show
        match node:
            case tree.Literal(value):
                return self.scalar(value)
            case tree.Name(name, absolute):
                return "." * absolute + self.name(name)
            case tree.Group(inner):
                return f"({show(inner)})"
            case tree.Unary(operator, operand):
                return self.unary(operator, show(operand))
            case tree.Chain(first, links):
                return show(first) + "".join([f" {self.binary(o)} {show(n)}" for o, n in links])
            case tree.Elvis(options):
                return " ?: ".join(map(show, options))
            case tree.Choice(cases, otherwise):
                return "".join([f"{show(c)} ? {show(n)} : " for c, n in cases]) + show(otherwise)
            case tree.Path(base, steps):
                parts = [
                    f".{self.member(s)}" if isinstance(s, str) else f"[{show(s)}]" for s in steps
                ]
                text = show(base)
                # A dot right after a number would be read as part of it.
                gap = isinstance(base, tree.Literal) and text[-1].isdigit() and parts[0][0] == "."
                return text + " " * gap + "".join(parts)
            case tree.Call(name, arguments):
                return f"{self.member(name)}({self.comma.join(map(show, arguments))})"
            case tree.ListOf(items):
                return self.items(items)
            case tree.Record(attributes):
                return self.record(attributes)

    def scalar(self, value: Scalar) -> str:
        if isinstance(value, str):
            return self.quote(value, '"')
        if isinstance(value, AbsTime):
            return self.moment(value)
        if isinstance(value, RelTime):
            return self.duration(value)
        if not isinstance(value, float):
            return str(value).lower()
        if math.isfinite(value):
            return self.real(value)
        return 'real("NaN")' if math.isnan(value) else f'real("{"-" * (value < 0)}INF")'

    def name(self, name: str) -> str:
        plain = name.isascii() and name.isidentifier() and name.lower() not in KEYWORDS
        return name if plain else self.quote(name, "'")

    def member(self, name: str) -> str:
        return self.name(name)

    def quote(self, text: str, mark: str) -> str:
        if "\\" in text or not text.isprintable():
            text = text.translate(_ESCAPES)
        return mark + text.replace(mark, "\\" + mark) + mark

    def real(self, value: float) -> str:
        return repr(value)

    def moment(self, value: AbsTime) -> str:
        text = times.moment_text(value)
        if text.index("-") < 4:  # A year is read as four digits.
            text = "0" * (4 - text.index("-")) + text
        if times.parse_moment(text) == value:
            return f'absTime("{text}")'
        return f"absTime({value.seconds}, {value.offset})"

    def duration(self, value: RelTime) -> str:
        seconds = value.seconds
        for text in (times.duration_text(seconds), repr(seconds), f"{seconds:.30f}"):
            if times.parse_duration(text) == value:
                return f'relTime("{text}")'
        return f"relTime({self.scalar(seconds)})"

    def unary(self, operator: str, operand: str) -> str:
        # Without the gap, the minus would become the sign of the number.
        return operator + " " * (operator == "-" and operand[0].isdigit()) + operand

    def binary(self, operator: str) -> str:
        return operator

    def items(self, items: tuple[Node, ...]) -> str:
        return f"{{{', '.join(map(self.show, items))}}}"

    def record(self, attributes: tuple[tuple[str, Node], ...]) -> str:
        return f"[{'; '.join([f'{self.name(name)} = {self.show(n)}' for name, n in attributes])}]"


class CondorPrinter(Printer):
    """The form that `string()` and its kin show to expressions, which pay for it. It rounds."""

    comma = ","

    def __init__(self, spend: Callable[[int], None]) -> None:
        self.spend = spend

    def show(self, node: Node) -> str:
        self.spend(_STEPS_PER_NODE)
        text = super().show(node)
        self.spend(len(text) >> 7)
        return text

    def name(self, name: str) -> str:
        return f"'{name}'" if fold(name) == "parent" else super().name(name)

    def member(self, name: str) -> str:
        self.spend(2)
        return name

    def quote(self, text: str, mark: str) -> str:
        self.spend(len(text) // 8 if text.isascii() and text.isprintable() else len(text))
        return super().quote(to_bytes(text).decode("ascii", "surrogateescape"), mark)

    def real(self, value: float) -> str:
        return f"{value:.15E}" if value else repr(value)

    def moment(self, value: AbsTime) -> str:
        return f'absTime("{times.moment_text(value)}")'

    def duration(self, value: RelTime) -> str:
        return f'relTime("{times.duration_text(value.seconds)}")'

    def unary(self, operator: str, operand: str) -> str:
        return f" {operator}{operand}"

    def binary(self, operator: str) -> str:
        return {"=?=": "is", "=!=": "isnt"}.get(operator, operator)

    def items(self, items: tuple[Node, ...]) -> str:
        return f"{{ {','.join(map(self.show, items))} }}"

    def record(self, attributes: tuple[tuple[str, Node], ...]) -> str:
        return f"[ {'; '.join(self.assignments(attributes))} ]"

    def assignments(self, attributes: tuple[tuple[str, Node], ...]) -> list[str]:
        self.spend(4 * len(attributes))
        spellings = {fold(name): name for name, _ in reversed(attributes)}
        nodes = {fold(name): node for name, node in attributes}
        keys = sorted(nodes, key=lambda key: (len(to_bytes(key)), key))
        return [f"{self.name(spellings[key])} = {self.show(nodes[key])}" for key in keys]


class IndentingPrinter(CondorPrinter):
    """The form of `unparse()`, with a line for each item and attribute."""

    margin = "\n"

    def items(self, items: tuple[Node, ...]) -> str:
        return self._block("{,}", 3, lambda: list(map(self.show, items)))

    def record(self, attributes: tuple[tuple[str, Node], ...]) -> str:
        return self._block("[; ]", 4, lambda: self.assignments(attributes))

    def _block(self, marks: str, width: int, lines: Callable[[], list[str]]) -> str:
        before = self.margin
        outer = before + " " * width
        self.margin = inner = outer + " " * width
        body = marks[1:-1].join([inner + line for line in lines()])
        self.margin = before
        return outer + marks[0] + body + outer + marks[-1]


CANONICAL = Printer()
