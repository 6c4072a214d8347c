"""A requirement taken apart into the clauses that must all hold."""

from qyard.classad import tree
from qyard.classad.ad import Ad, Expr, attribute, to_tree
from qyard.classad.limits import MAX_CLAUSES
from qyard.classad.scalars import fold
from qyard.classad.survey import scope_prefix
from qyard.classad.tree import Node

_COMPARISONS = frozenset({"==", "!=", "=?=", "=!=", "<", "<=", ">", ">="})


def clauses(ad: Ad, name: str = "requirements") -> list[Expr]:
    """The operands of the attribute's `&&`, through parentheses and the ad's own conjunctions.

    An attribute is opened once at most, and nothing is opened beyond MAX_CLAUSES.
    """
    stored = attribute(ad, fold(name))
    if stored is None:
        return []
    found: list[Expr] = []
    opened, todo = {fold(name)}, [to_tree(stored)]
    while todo:
        node = _bare(todo.pop())
        parts = _conjuncts(node) or _referenced_conjuncts(ad, node, opened)
        if parts and len(found) + len(todo) + len(parts) <= MAX_CLAUSES:
            todo += reversed(parts)
        else:
            found.append(Expr(node))
    return found


def comparison(clause: Expr) -> tuple[Expr, str, Expr] | None:
    """The left side, operator and right side of a clause that is one comparison."""
    node = _bare(clause._tree)
    if not isinstance(node, tree.Chain) or node.links[-1][0] not in _COMPARISONS:
        return None
    operator, right = node.links[-1]
    left = tree.Chain(node.first, node.links[:-1]) if len(node.links) > 1 else node.first
    return Expr(_bare(left)), operator, Expr(_bare(right))


def _bare(node: Node) -> Node:
    while isinstance(node, tree.Group):
        node = node.inner
    return node


def _conjuncts(node: Node) -> list[Node]:
    if not isinstance(node, tree.Chain) or node.links[-1][0] != "&&":
        return []
    tighter = tuple(link for link in node.links if link[0] != "&&")
    first = tree.Chain(node.first, tighter) if tighter else node.first
    return [first, *(operand for operator, operand in node.links if operator == "&&")]


def _referenced_conjuncts(ad: Ad, node: Node, opened: set[str]) -> list[Node]:
    """Follows `Requirements = START` and its like for as long as that leads to a conjunction."""
    while (key := _own_reference(node)) and key not in opened:
        opened.add(key)
        stored = attribute(ad, key)
        if not isinstance(stored, Expr):
            break
        node = _bare(stored._tree)
        if parts := _conjuncts(node):
            return parts
    return []


def _own_reference(node: Node) -> str | None:
    match node:
        case tree.Name(name, False):
            return fold(name)
        case tree.Path(_, (str(name),)) if scope_prefix(node) in ("my", "self"):
            return fold(name)
    return None
