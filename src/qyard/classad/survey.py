"""What can be known about an expression without evaluating it."""

from typing import NamedTuple

from qyard.classad import tree
from qyard.classad.limits import CHARS_PER_STEP
from qyard.classad.scalars import fold

SCOPE_NAMES = frozenset({"my", "self", "target", "other", "parent", "root", "toplevel"})


class Survey(NamedTuple):
    references: frozenset[str]
    functions: frozenset[str]
    reads_whole_ad: bool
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
    computed_name = False
    steps = 0
    levels = tree.levels(root)
    for node in (node for level in levels for node in level):
        steps += 1
        match node:
            case tree.Literal(str(text)):
                steps += len(text) // CHARS_PER_STEP
            case tree.Name(name) if id(node) not in prefixes:
                names.add(fold(name))
                steps += len(name) // CHARS_PER_STEP
            case tree.Call(name):
                functions.add(name)
            case tree.Path(base, path):
                # Every selected name counts: `inner.x` falls back on the ads around `inner`.
                spelled = [_spelled_name(step) for step in path]
                names.update(fold(name) for name in spelled if name is not None)
                steps += sum(1 + len(name or "") // CHARS_PER_STEP for name in spelled)
                if scope_prefix(node):
                    prefixes.add(id(base))
                    computed_name |= spelled[0] is None
    whole = computed_name or not names.isdisjoint(SCOPE_NAMES)
    return Survey(frozenset(names), frozenset(functions), whole, steps, len(levels))


def _spelled_name(step: str | tree.Node) -> str | None:
    match step:
        case str(name) | tree.Literal(str(name)):
            return name
    return None
