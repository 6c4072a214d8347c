"""Tokens to a syntax tree, by precedence climbing."""

import math
from collections.abc import Callable

from qyard.classad import times, tree
from qyard.classad.lexer import Lexer
from qyard.classad.limits import MAX_NESTING, MAX_TOKENS, MAX_TREE_HEIGHT
from qyard.classad.scalars import ERROR, INT_MAX, INT_MIN, UNDEFINED, Scalar
from qyard.classad.tree import Node

_LOOSEST_FIRST = "||", "&&", "|", "^", "&", "== != =?= =!= is isnt", "< <= > >=", "<< >> >>>"
_PRECEDENCE = {
    operator: level
    for level, operators in enumerate([*_LOOSEST_FIRST, "+ -", "* / %"], start=1)
    for operator in operators.split()
}
_SYNONYMS = {"is": "=?=", "isnt": "=!="}
_CONSTANTS: dict[str, Scalar] = {
    "true": True,
    "false": False,
    "undefined": UNDEFINED,
    "error": ERROR,
}
_NON_FINITE = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan}
_TIMES: dict[str, tuple[Callable[[str], Scalar | None], str]] = {
    "abstime": (times.parse_moment, "2024-02-29T13:14:15+02:00"),
    "reltime": (times.parse_duration, "1+02:03:04"),
}


class Parser(Lexer):
    depth = 0

    def whole_expression(self) -> Node:
        node = self._bounded_expression()
        self.accept(";")
        if self.kind != "end":
            self.expected("an operator or the end")
        return node

    def ad(self) -> tree.Record:
        """Reads `[...]` at the top of a text, where each attribute has the limits to itself."""
        self.expect("[")
        return self._record(top=True)

    def name(self) -> str:
        if self.kind == "quoted":
            return self.take_quoted()
        if self.kind != "word":
            self.expected("an attribute name")
        return self.advance()

    def _bounded_expression(self) -> Node:
        self.begin_expression()
        try:
            node = self._expression()
        except RecursionError:  # The caller had used up much of the stack.
            self.fail("the expression is nested too deeply")
        could_be_tall = MAX_TOKENS - self.tokens_left >= MAX_TREE_HEIGHT
        if could_be_tall and len(tree.levels(node)) > MAX_TREE_HEIGHT:
            self.fail(f"operators are nested more than {MAX_TREE_HEIGHT} deep")
        self.begin_expression()
        return node

    def _descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            self.fail(f"the expression is nested more than {MAX_NESTING} deep")

    def _expression(self) -> Node:
        self._descend()
        cases = []
        node = self._chain(1)
        while self.accept("?"):
            cases.append((node, self._expression()))
            self.expect(":")
            node = self._chain(1)
        self.depth -= 1
        return tree.Choice(tuple(cases), node) if cases else node

    def _chain(self, loosest: int) -> Node:
        first = self._operand()
        links = []
        while (level := _PRECEDENCE.get(self.kind, 0)) >= loosest:
            operator = _SYNONYMS.get(self.kind, self.kind)
            self.advance()
            self._descend()
            links.append((operator, self._chain(level + 1)))
            self.depth -= 1
        return tree.Chain(first, tuple(links)) if links else first

    def _operand(self) -> Node:
        if self.kind in ("-", "+", "!", "~") and not self._at_negative_number():
            operator = self.advance()
            self._descend()
            node = self._operand()
            self.depth -= 1
            return tree.Unary(operator, node)
        # In HTCondor `?:` binds tighter than every other operator, the unary ones included.
        options = [self._path()]
        while self.accept("?:"):
            options.append(self._path())
        return tree.Elvis(tuple(options)) if len(options) > 1 else options[0]

    def _path(self) -> Node:
        base = self._primary()
        steps: list[str | Node] = []
        while self.kind in (".", "["):
            if self.advance() == ".":
                steps.append(self.name())
            else:
                steps.append(self._expression())
                self.expect("]")
        return tree.Path(base, tuple(steps)) if steps else base

    def _primary(self) -> Node:
        kind = self.kind
        if kind in ("word", "quoted"):
            name = self.name()
            if self.accept("("):
                return self._call(name, self._sequence(")"))
            return tree.Name(name)
        if kind == "string":
            return tree.Literal(self.take_quoted())
        if kind == "number" or self._at_negative_number():
            return tree.Literal(self._number())
        if kind in _CONSTANTS:
            self.advance()
            return tree.Literal(_CONSTANTS[kind])
        if self.accept("("):
            inner = self._expression()
            self.expect(")")
            return tree.Group(inner)
        if self.accept("{"):
            return tree.ListOf(self._sequence("}"))
        if self.accept("["):
            return self._record(top=False)
        if not self.accept("."):
            self.expected("a value")
        return tree.Name(self.name(), absolute=True)

    def _at_negative_number(self) -> bool:
        if self.kind != "-":
            return False
        return "0" <= self.source[self.end : self.end + 2].removeprefix(".")[:1] <= "9"

    def _number(self) -> int | float:
        sign = -1 if self.accept("-") else 1
        text = self.text
        if not text[-1].isdigit() or ".e" in text.lower():
            self.fail(f"the number {text[:40]} lacks a digit")
        if not text.isdigit():
            return sign * float(self.advance())
        if text == "0" and self.source.startswith(("x", "X"), self.end):
            self.fail("integers must be decimal")
        if text[0] == "0" and text != "0" and (sign > 0 or max(text) > "7"):
            self.fail("an integer cannot start with 0")
        digits = self.advance().lstrip("0")
        number = sign * int(digits) if 0 < len(digits) < 20 else 0
        return number if INT_MIN <= number <= INT_MAX else 0  # As HTCondor reads an overflow.

    def _sequence(self, closer: str) -> tuple[Node, ...]:
        if self.accept(closer):
            return ()
        items = [self._expression()]
        while self.accept(",") or (closer == ")" and self.accept(";")):
            items.append(self._expression())
        if not self.accept(closer):
            self.expected(f"',' or '{closer}'")
        return tuple(items)

    def _record(self, *, top: bool) -> tree.Record:
        attributes = []
        while not self.accept("]"):
            if self.accept(";"):
                continue
            name = self.name()
            self.expect("=")
            attributes.append((name, self._bounded_expression() if top else self._expression()))
            if self.kind not in (";", "]"):
                self.expected("';' or ']'")
        return tree.Record(tuple(attributes))

    def _call(self, name: str, arguments: tuple[Node, ...]) -> Node:
        """Some values can only be written as calls, which must read back as those values."""
        match arguments:
            case (tree.Literal(str(text)),) if name == "real" and text in _NON_FINITE:
                return tree.Literal(_NON_FINITE[text])
            case (tree.Literal(str(text)),) if name.lower() in _TIMES:
                parse, example = _TIMES[name.lower()]
                if (value := parse(text)) is None:
                    self.fail(f'{name} needs text like "{example}", not {text[:40]!r},')
                return tree.Literal(value)
        return tree.Call(name, arguments)
