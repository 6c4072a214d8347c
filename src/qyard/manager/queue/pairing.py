"""Which job of one submission goes with which of another, for a dependency item by item."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from qyard.model.errors import InputError
from qyard.model.limits import MAX_UNLIKE_PAIRS
from qyard.model.spec import Part


def pair(ours: Sequence[Part], theirs: Sequence[Part], name: str) -> list[tuple[int, int, int]]:
    """The `pairs` of a dependency: by item, and failing that by place."""
    count, their_count = (sum(part.count for part in parts) for parts in (ours, theirs))
    if _outline(ours) == _outline(theirs):
        return [(0, count, 0)]
    match _outline(ours), _outline(theirs):
        case [(1, [(start, stop, step)], _)], [(1, [bounds], _)] if step == bounds[2]:
            numbers = range(*bounds)
            if start in numbers and range(start, stop, step)[-1] in numbers:
                return [(0, count, numbers.index(start))]
    if max(count, their_count) > MAX_UNLIKE_PAIRS:
        cause = f"the items of {name} differ from these, and are over {MAX_UNLIKE_PAIRS:,}"
        raise InputError(cause, fix="give both submissions the same items")
    places: defaultdict[str | None, list[int]] = defaultdict(list)
    for proc, item in reversed([*enumerate(_items(theirs))]):
        places[item].append(proc)
    runs: list[tuple[int, int, int]] = []
    for proc, item in enumerate(_items(ours)):
        if not places[item]:
            # Numbers that do not line up are a slip more often than a wish.
            if count == their_count and not all(part.array for part in (*ours, *theirs)):
                return [(0, count, 0)]
            what = f"job {proc}" if item is None else f"the item {item[:100]!r}"
            fix = "give both the same items, or as many; without :each, all wait for all"
            raise InputError(f"{name} has no job to go with {what}", fix=fix)
        other = places[item].pop()
        if runs and runs[-1][2] - runs[-1][0] == other - proc:
            runs[-1] = (runs[-1][0], proc + 1, runs[-1][2])
        else:
            runs.append((proc, proc + 1, other))
    return runs


def _outline(
    parts: Sequence[Part],
) -> list[tuple[int, Sequence[tuple[int, int, int]], Sequence[str]]]:
    return [(part.repeat, part.array, part.items) for part in parts]


def _items(parts: Sequence[Part]) -> Iterator[str | None]:
    return (part.row(index)[1] for part in parts for index in range(part.count))
