"""A requirement taken apart into the clauses that must all hold."""

from qyard.classad import tree
from qyard.classad.ad import Ad, Expr, attribute, to_tree
from qyard.classad.limits import MAX_CLAUSES, MAX_NESTING
from qyard.classad.scalars import fold

_COMPARISONS = frozenset({"==", "!=", "=?=", "=!=", "<", "<=", ">", ">="})


def clauses(ad: Ad, name: str = "requirements") -> list[Expr]:
    """The operands of the attribute's `&&`, through parentheses and the ad's own conjunctions.

    An attribute is opened once at most, and nothing is opened beyond MAX_CLAUSES.
    """
    return open_clauses(ad, fold(name))[0]


def open_clauses(ad: Ad, key: str) -> tuple[list[Expr], set[str]]:
    """The clauses, and the attributes that were opened to find them."""
    stored, opened = attribute(ad, key), {key}
    if not isinstance(stored, Expr):
        return [] if stored is None else [Expr(to_tree(stored))], opened
    found: list[Expr] = []
    todo = list(reversed(stored._conjuncts)) or [stored]
    while todo:
        clause = todo.pop()
        parts = _referenced_conjuncts(ad, clause, opened) if clause._own_reference else ()
        if parts and len(found) + len(todo) + len(parts) <= MAX_CLAUSES:
            todo += reversed(parts)
        else:
            found.append(clause)
    return found, opened


def comparison(clause: Expr) -> tuple[Expr, str, Expr] | None:
    """The left side, operator and right side of a clause that is one comparison."""
    node = tree.bare(clause._tree)
    if not isinstance(node, tree.Chain) or node.links[-1][0] not in _COMPARISONS:
        return None
    operator, right = node.links[-1]
    left = tree.Chain(node.first, node.links[:-1]) if len(node.links) > 1 else node.first
    return Expr(tree.bare(left)), operator, Expr(tree.bare(right))


def _referenced_conjuncts(ad: Ad, clause: Expr, opened: set[str]) -> tuple[Expr, ...]:
    """Follows `Requirements = START` and its like for as long as that leads to a conjunction."""
    followed: set[str] = set()
    while (key := clause._own_reference) and key not in opened and key not in followed:
        followed.add(key)
        stored = attribute(ad, key)
        if not isinstance(stored, Expr) or len(followed) > MAX_NESTING:
            break
        if len(stored._conjuncts) > 1:
            opened |= followed
            return stored._conjuncts
        clause = stored
    return ()
