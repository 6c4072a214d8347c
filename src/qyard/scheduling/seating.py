"""Choosing the nodes of a parallel job, given how many members each could take."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from qyard.classad import ERROR, UNDEFINED, Ad, Expr, evaluate, unparse
from qyard.model.spec import Parallel
from qyard.scheduling.node_view import NodeView, Pairing

Kind = tuple[str, ...]  # A node's values of the attributes in which a job's nodes must agree.


class Bench(NamedTuple):
    """Room for some members on one node."""

    node: NodeView
    pairing: Pairing
    kind: Kind
    seats: int = 0
    cost: tuple[float, ...] = ()  # The lowest is preferred.


Plan = list[Bench]


def kind_of(node: Ad, alike: Sequence[str]) -> Kind | None:
    """None if the node lacks one of them."""
    stated = (node.get(name, UNDEFINED) for name in alike)
    values = [evaluate(one, node, now=0) if isinstance(one, Expr) else one for one in stated]
    if any(value is UNDEFINED or value is ERROR for value in values):
        return None
    return tuple(map(unparse, values))


def seats_on(parallel: Parallel, room: int) -> int:
    return min(room, parallel.members if parallel.placement == "pack" else 1)


def choose(
    parallel: Parallel, benches: Iterable[Bench], cost: Callable[[Plan], tuple[object, ...]]
) -> Plan:
    """Seats for all members on nodes of one kind, or none at all."""
    kinds: dict[Kind, list[Bench]] = {}
    for bench in benches:
        if seats := seats_on(parallel, bench.seats):
            kinds.setdefault(bench.kind, []).append(bench._replace(seats=seats))
    plans = filter(None, (_fewest(alike, parallel.members) for alike in kinds.values()))
    return sorted(min(plans, key=cost, default=[]), key=lambda bench: -bench.pairing.job_rank)


def _fewest(benches: list[Bench], members: int) -> Plan:
    """The roomiest first, and for the remainder the cheapest that will hold it."""
    benches.sort(key=lambda bench: (-bench.seats, bench.cost))
    for place, bench in enumerate(benches):
        if bench.seats >= members:
            enough = (other for other in benches[place:] if other.seats >= members)
            return [*benches[:place], min(enough, key=lambda one: one.cost)._replace(seats=members)]
        members -= bench.seats
    return []
