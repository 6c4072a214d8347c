"""A syntax tree as text."""

import math
import re

from qyard.classad import tree
from qyard.classad.lexer import KEYWORDS
from qyard.classad.scalars import Scalar, fold, to_bytes
from qyard.classad.tree import Node

_ESCAPES = {
    raw: "\\" + code for raw, code in zip("\a\b\f\n\r\t\v\\\"'", "abfnrtv\\\"'", strict=True)
}


def _escape(found: re.Match[str]) -> str:
    return _ESCAPES.get(found[0]) or "".join(f"\\{byte:03o}" for byte in to_bytes(found[0]))


class Printer:
    """The canonical form, which reads back as the same tree."""

    comma = ", "
    padding = ""
    # NUL has no escape, so it stays as it is. The surrogates are bytes that are not UTF-8.
    unprintable = r"[\x01-\x1f\x7f\udc80-\udcff]"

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
                    f".{self.name(s)}" if isinstance(s, str) else f"[{show(s)}]" for s in steps
                ]
                text = show(base)
                # A dot right after a number would be read as part of it.
                gap = isinstance(base, tree.Literal) and text[-1].isdigit() and parts[0][0] == "."
                return text + " " * gap + "".join(parts)
            case tree.Call(name, arguments):
                return f"{self.name(name)}({self.comma.join(map(show, arguments))})"
            case tree.ListOf(items):
                return self.braces(list(map(show, items)))
            case tree.Record(attributes):
                parts = [f"{self.name(name)} = {show(n)}" for name, n in self.arrange(attributes)]
                return f"[{self.padding}{'; '.join(parts)}{self.padding}]"

    def scalar(self, value: Scalar) -> str:
        if isinstance(value, str):
            return self.quote(value, '"')
        if not isinstance(value, float):
            return str(value).lower()
        if math.isfinite(value):
            return self.real(value)
        return 'real("NaN")' if math.isnan(value) else f'real("{"-" * (value < 0)}INF")'

    def name(self, name: str) -> str:
        plain = name.isascii() and name.isidentifier() and name.lower() not in KEYWORDS
        return name if plain else self.quote(name, "'")

    def quote(self, text: str, mark: str) -> str:
        return mark + re.sub(rf"[\\{mark}]|{self.unprintable}", _escape, text) + mark

    def braces(self, items: list[str]) -> str:
        return f"{{{self.padding}{self.comma.join(items)}{self.padding}}}"

    def real(self, value: float) -> str:
        return repr(value)

    def unary(self, operator: str, operand: str) -> str:
        # Without the gap, the minus would become the sign of the number.
        return operator + " " * (operator == "-" and operand[0].isdigit()) + operand

    def binary(self, operator: str) -> str:
        return operator

    def arrange(self, attributes: tuple[tuple[str, Node], ...]) -> list[tuple[str, Node]]:
        return list(attributes)


class _CondorPrinter(Printer):
    """The form that `string()` and its kin show to expressions. It rounds reals."""

    comma = ","
    padding = " "
    unprintable = r"[^\x00\x20-\x7e]"

    def name(self, name: str) -> str:
        return f"'{name}'" if fold(name) == "parent" else super().name(name)

    def real(self, value: float) -> str:
        return f"{value:.15E}" if value else repr(value)

    def unary(self, operator: str, operand: str) -> str:
        return f" {operator}{operand}"

    def binary(self, operator: str) -> str:
        return {"=?=": "is", "=!=": "isnt"}.get(operator, operator)

    def arrange(self, attributes: tuple[tuple[str, Node], ...]) -> list[tuple[str, Node]]:
        return sorted(attributes, key=lambda pair: (len(pair[0]), fold(pair[0])))


CANONICAL = Printer()
CONDOR = _CondorPrinter()
