"""Functions that work on expressions themselves, and not only on their values."""

from collections.abc import Iterator

from qyard.classad import tree
from qyard.classad.ad import Expr, Stored, entries, parse_expr
from qyard.classad.functions.calling import Function, concatenate
from qyard.classad.functions.conversions import as_string, paid_tree
from qyard.classad.functions.patterns import name_test
from qyard.classad.lexer import ParseError
from qyard.classad.operators import select, truth
from qyard.classad.printer import CondorPrinter, IndentingPrinter
from qyard.classad.scalars import ERROR, UNDEFINED, fold, to_bytes
from qyard.classad.scope import BUILT_IN_NAMES, BuiltItems, Items, Scope, Value, as_item

_PARSING_STEPS = 40  # For each character.
_NODE_STEPS = 10


def _eval(scope: Scope, value: Value) -> Value:
    text = as_string(scope, value)
    if not isinstance(text, str):
        return ERROR
    scope.run.spend(_PARSING_STEPS * (len(text) + 4))
    try:
        expr = parse_expr(text + "\n;")  # It uses up the one closing semicolon that is allowed.
    except ParseError:
        return ERROR
    return scope.evaluate(expr)


def _is_reference(node: tree.Node) -> bool:
    return isinstance(node, tree.Name) or (
        isinstance(node, tree.Path) and isinstance(node.steps[-1], str)
    )


def _unparse(scope: Scope, argument: Expr) -> Value:
    node = argument._tree
    if not _is_reference(node):
        return ERROR
    printer = IndentingPrinter(scope.run.spend)
    stored = scope.find(fold(printer.show(node)))  # So `MY.x` finds nothing, as in HTCondor.
    return "" if stored is None else printer.show(paid_tree(scope, stored))


def _container(scope: Scope, path: tree.Path) -> tuple[Expr, Value]:
    """What stands before the last name of a path."""
    base = Expr(tree.Path(path.base, path.steps[:-1]) if len(path.steps) > 1 else path.base)
    scope.run.spend(_PARSING_STEPS * (base._survey.nodes + 4))
    return base, scope.evaluate(base)


def _follow(scope: Scope, node: tree.Node) -> tuple[Scope, Stored | Value | None]:
    """The unevaluated attribute that a reference leads to, and the ad where the search ended."""
    if isinstance(node, tree.Path) and isinstance(name := node.steps[-1], str):
        container, key = _container(scope, node)[1], fold(name)
        if isinstance(container, Items):
            return scope, select(scope, container, key)
        return _locate(container, key) if isinstance(container, Scope) else (scope, None)
    if not isinstance(node, tree.Name):
        return scope, None
    home, found = _locate(scope.root() if node.absolute else scope, fold(node.name))
    if found is None and scope.other is not None and not node.absolute:
        return _locate(scope.other, fold(node.name))
    return home, found


def _locate(scope: Scope, key: str) -> tuple[Scope, Stored | Value | None]:
    home, stored = scope.locate(key)
    if stored is None and key in BUILT_IN_NAMES:
        value = scope.select(key)
        return scope, None if value is UNDEFINED else value
    return home, stored


class _Unresolvable(Exception):
    pass


class _Search:
    """For the names that an expression needs and that its own ad does not supply."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.active: set[tuple[Scope, int]] = set()

    def visit_value(self, scope: Scope, value: Stored | Value) -> None:
        entry = scope, id(value._ad if isinstance(value, Scope) else value)
        if entry in self.active:
            raise _Unresolvable
        self.active.add(entry)
        scope.run.spend(_NODE_STEPS)
        scope.run.descend(4)
        if isinstance(value, Scope):
            for _, item in entries(value.whole()):
                self.visit_value(scope, item)
        elif isinstance(value, Items):
            for element in value.items:
                self.visit_value(scope, element)
        else:
            self.visit(scope, paid_tree(scope, value))
        scope.run.descend(-4)
        self.active.remove(entry)

    def visit(self, scope: Scope, root: tree.Node) -> None:
        todo = [root]
        while todo:
            node = todo.pop()
            scope.run.spend(_NODE_STEPS)
            if isinstance(node, tree.Name):
                self._look_up(scope.root() if node.absolute else scope, node.name)
            elif isinstance(node, tree.Path):
                todo += self._visit_path(scope, node)
            else:
                todo += reversed(list(tree.children(node)))

    def _visit_path(self, scope: Scope, path: tree.Path) -> list[tree.Node]:
        before, last = path.steps[:-1], path.steps[-1]
        if not isinstance(last, str):
            scope.run.spend(len(before) // 16)
            return [last, tree.Path(path.base, before) if before else path.base]
        base, container = _container(scope, path)
        if container is UNDEFINED:
            self._add(f"{CondorPrinter(scope.run.spend).show(base._tree)}.{last}")
        elif isinstance(container, Scope):
            self._look_up(container, last)
        else:
            raise _Unresolvable
        return []

    def _look_up(self, scope: Scope, name: str) -> None:
        scope.run.spend(_NODE_STEPS + len(name) // 16)
        home, found = _locate(scope, fold(name))
        if found is None:
            self._add(name)
        else:
            self.visit_value(home, found)

    def _add(self, name: str) -> None:
        self.names.setdefault(fold(name), name)


def _unresolved(scope: Scope, reference: Expr, pattern: Expr | None = None) -> Value:
    if not _is_reference(reference._tree):
        return ERROR
    home, found = _follow(scope, reference._tree)
    if found is None:
        return UNDEFINED
    test = None
    if pattern is not None:
        text = home.evaluate(pattern)
        if not isinstance(text, str) or (test := name_test(scope, text)) is None:
            return ERROR
    search = _Search()
    depth_left = scope.run.depth_left
    try:
        search.visit_value(home, found)
    except _Unresolvable:
        scope.run.depth_left = depth_left
        search.names.clear()
    keys = sorted(search.names, key=to_bytes)
    names = [search.names[key][7 if key.startswith("target.") else 0 :] for key in keys]
    return any(map(test, names)) if test else concatenate([",".join(names)])


def _in_each(scope: Scope, expr: Expr, contexts: Expr) -> Iterator[Value] | Value:
    item: Stored | Value = expr
    caller = scope
    if _is_reference(expr._tree):
        # HTCondor evaluates the list in the ad where its search for the first argument ended.
        scope, found = _follow(scope, expr._tree)
        item = expr if found is None else found
    ads = (caller if isinstance(contexts._tree, tree.ListOf) else scope).evaluate(contexts)
    if not isinstance(ads, Items):
        return UNDEFINED if ads is UNDEFINED else ERROR
    return (_in_context(item, ad) for ad in ads.each(scope, 20))


def _in_context(item: Stored | Value, ad: Value) -> Value:
    if not isinstance(ad, Scope):
        return UNDEFINED if ad is UNDEFINED else ERROR
    other, target = ad.other, ad.named("target")
    ad.other = target if isinstance(target, Scope) else None
    try:
        return ad.value_of(item)
    finally:
        ad.other = other


def _eval_in_each_context(scope: Scope, expr: Expr, contexts: Expr) -> Value:
    values = _in_each(scope, expr, contexts)
    return (
        BuiltItems(tuple(map(as_item, values)), scope) if isinstance(values, Iterator) else values
    )


def _count_matches(scope: Scope, expr: Expr, contexts: Expr) -> Value:
    values = _in_each(scope, expr, contexts)
    if isinstance(values, Iterator):
        return sum(truth(value) is True for value in values)
    return 0 if values is UNDEFINED else values


FUNCTIONS = {
    "eval": Function(_eval, 1, 1),
    "debug": Function(lambda _scope, value: value, 1, 1),
    "unparse": Function(_unparse, 1, 1, steps=20, takes_expressions=True),
    "unresolved": Function(_unresolved, 1, 2, steps=40, takes_expressions=True),
    "evalInEachContext": Function(_eval_in_each_context, 2, 2, steps=20, takes_expressions=True),
    "countMatches": Function(_count_matches, 2, 2, steps=20, takes_expressions=True),
}
