"""A syntax tree as closures. No text is ever handed to Python's own compiler."""

from collections.abc import Callable, Sequence
from typing import Any

from qyard.classad import tree
from qyard.classad.ad import Expr, from_tree
from qyard.classad.functions import CONDITIONAL, FUNCTIONS
from qyard.classad.limits import CHARS_PER_STEP
from qyard.classad.operators import BINARY, UNARY, select, subscript, truth
from qyard.classad.scalars import ERROR, UNDEFINED, fold
from qyard.classad.scope import Code, Scope, Value, literal_value
from qyard.classad.survey import scope_prefix
from qyard.classad.tree import Node


def compile_tree(node: Node) -> Code:
    match node:
        case tree.Literal(value):
            return _constant(literal_value(value))
        case tree.Name(name, absolute):
            key = fold(name)
            if absolute:
                return lambda scope: select(scope, scope.root(), key)
            return lambda scope: scope.resolve(key)
        case tree.Group(inner):
            return compile_tree(inner)
        case tree.Unary(operator, operand):
            apply, code = UNARY[operator], compile_tree(operand)
            return lambda scope: apply(code(scope))
        case tree.Chain():
            return _chain(node)
        case tree.Elvis(options):
            return _elvis(list(map(compile_tree, options)))
        case tree.Choice(cases, otherwise):
            return _choice(cases, otherwise)
        case tree.Path():
            return _path(node)
        case tree.Call(name, arguments):
            return _call(fold(name), arguments)
        case tree.ListOf() | tree.Record():
            stored = from_tree(node)
            return lambda scope: scope.value_of(stored)


def _chain(node: tree.Chain) -> Code:
    # Precedence only falls along a chain: first the strict operators, then `&&`, then `||`.
    code = compile_tree(node.first)
    links = [(operator, compile_tree(operand)) for operator, operand in node.links]
    if strict := [link for link in links if link[0] in BINARY]:
        code = _strict(code, strict)
    for logical, decisive in (("&&", False), ("||", True)):
        if terms := [term for operator, term in links if operator == logical]:
            code = _logical([code, *terms], decisive)
    return code


def _strict(first: Code, links: list[tuple[str, Code]]) -> Code:
    steps = [(BINARY[operator], code) for operator, code in links]
    if len(steps) == 1:
        only, second = steps[0]
        return lambda scope: only(first(scope), second(scope))

    def run(scope: Scope) -> Value:
        value = first(scope)
        for apply, code in steps:
            value = apply(value, code(scope))
        return value

    return run


def _logical(terms: list[Code], decisive: bool) -> Code:
    neutral = not decisive

    def run(scope: Scope) -> Value:
        result: Value = neutral
        for term in terms:
            value = term(scope)
            if value is not neutral:
                value = truth(value)
                if value is decisive or value is ERROR:
                    return value
                if value is UNDEFINED:
                    result = UNDEFINED
        return result

    return run


def _elvis(options: list[Code]) -> Code:
    def run(scope: Scope) -> Value:
        for option in options:
            if (value := option(scope)) is not UNDEFINED:
                return value
        return UNDEFINED

    return run


def _choice(cases: Sequence[tuple[Node, Node]], otherwise: Node) -> Code:
    branches = [(compile_tree(condition), compile_tree(result)) for condition, result in cases]
    last = compile_tree(otherwise)

    def run(scope: Scope) -> Value:
        for condition, result in branches:
            answer = truth(condition(scope))
            if answer is not False:
                return result(scope) if answer is True else answer
        return last(scope)

    return run


def _path(node: tree.Path) -> Code:
    prefix = scope_prefix(node)
    base: Code = (lambda scope: scope.named(prefix)) if prefix else compile_tree(node.base)
    steps = [fold(step) if isinstance(step, str) else compile_tree(step) for step in node.steps]

    def run(scope: Scope) -> Value:
        value = base(scope)
        for step in steps:
            if isinstance(step, str):
                value = select(scope, value, step)
            else:
                value = subscript(value, step(scope))
        return value

    return run


def _call(name: str, arguments: tuple[Node, ...]) -> Code:
    if name == CONDITIONAL and len(arguments) == 3:
        return _choice([(arguments[0], arguments[1])], arguments[2])
    function = FUNCTIONS.get(name)
    if function is None or not function.fewest <= len(arguments) <= function.most:
        return lambda _scope: ERROR
    body: Callable[..., Value] = function.body
    codes = [
        _constant(Expr(node)) if function.takes_expressions else compile_tree(node)
        for node in arguments
    ]
    steps = function.steps

    def run(scope: Scope) -> Value:
        scope.run.steps_left -= steps  # The next step that is spent checks it.
        value = body(scope, *[code(scope) for code in codes])
        scope.run.spend(len(value) // CHARS_PER_STEP if type(value) is str else 0)
        return value

    return run


def _constant(value: Any) -> Code:
    return lambda _scope: value
