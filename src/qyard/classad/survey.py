"""What can be known about an expression without evaluating it."""

from typing import NamedTuple

from qyard.classad import tree
from qyard.classad.limits import CHARS_PER_STEP
from qyard.classad.scalars import fold

SCOPE_NAMES = frozenset({"my", "self", "target", "other", "parent", "root", "toplevel"})
# `eval` may do anything, and what is random is as unsteady as the clock.
_UNSTEADY = frozenset({"time", "currenttime", "daytime", "timezoneoffset", "random", "eval"})
_CLOCK_BY_DEFAULT = frozenset({"abstime", "formattime"})
_NAME_STEPS, _OPERATOR_STEPS, _CALL_STEPS = 3, 3, 8


class Survey(NamedTuple):
    references: frozenset[str]
    functions: frozenset[str]
    reads_whole_ad: bool
    reads_clock: bool
    nodes: int
    steps: int
    height: int


def scope_prefix(node: tree.Path) -> str | None:
    base = node.base
    if isinstance(base, tree.Name) and not base.absolute and fold(base.name) in SCOPE_NAMES:
        return fold(base.name)
    return None


def survey(root: tree.Node) -> Survey:
    names: set[str] = set()
    functions: set[str] = set()
    prefixes: set[int] = set()
    computed_name = reads_clock = False
    steps = 0
    levels = tree.levels(root)
    for node in (node for level in levels for node in level):
        steps += 1
        match node:
            case tree.Literal(str(text)):
                steps += len(text) // CHARS_PER_STEP
            case tree.Name(name) if id(node) not in prefixes:
                names.add(fold(name))
                steps += _NAME_STEPS + len(name) // CHARS_PER_STEP
            case tree.Chain(_, links):
                steps += sum([1 if link[0] in ("&&", "||") else _OPERATOR_STEPS for link in links])
            case tree.Call(name, arguments):
                functions.add(name)
                key = fold(name)
                computed_name |= key == "eval"
                reads_clock |= key in _UNSTEADY or (key in _CLOCK_BY_DEFAULT and not arguments)
                steps += _CALL_STEPS + len(arguments)
            case tree.Path(base, path):
                # Every selected name counts: `inner.x` falls back on the ads around `inner`.
                spelled = [_spelled_name(step) for step in path]
                names.update(fold(name) for name in spelled if name is not None)
                steps += sum(_NAME_STEPS + len(name or "") // CHARS_PER_STEP for name in spelled)
                if scope_prefix(node):
                    prefixes.add(id(base))
                    computed_name |= spelled[0] is None
    whole = computed_name or not names.isdisjoint(SCOPE_NAMES)
    reads_clock |= "currenttime" in names
    nodes = sum(map(len, levels))
    return Survey(
        frozenset(names), frozenset(functions), whole, reads_clock, nodes, steps, len(levels)
    )


def _spelled_name(step: str | tree.Node) -> str | None:
    match step:
        case str(name) | tree.Literal(str(name)):
            return name
    return None


def conjuncts(root: tree.Node) -> list[tree.Node]:
    """The operands of `&&`, through parentheses. Anything else is its own only operand."""
    found, todo = [], [root]
    while todo:
        node = tree.bare(todo.pop())
        if isinstance(node, tree.Chain) and node.links[-1][0] == "&&":
            todo += [operand for operator, operand in reversed(node.links) if operator == "&&"]
            tighter = tuple(link for link in node.links if link[0] != "&&")
            todo.append(tree.Chain(node.first, tighter) if tighter else node.first)
        else:
            found.append(node)
    return found


def own_reference(node: tree.Node) -> str | None:
    """The folded name, if the expression is just `name` or `MY.name`."""
    match node := tree.bare(node):
        case tree.Name(name, False):
            return fold(name)
        case tree.Path(_, (str(name),)) if scope_prefix(node) in ("my", "self"):
            return fold(name)
    return None
