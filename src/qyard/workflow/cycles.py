"""Finding a cycle, in time that is linear in the numbers that the links hold."""

from collections.abc import Sequence
from typing import NamedTuple

from qyard.model.workflow import Link


class Cycle(NamedTuple):
    """Places. Each link leads from the node beside it to the next, and the last to the first."""

    nodes: tuple[int, ...]
    links: tuple[int, ...]


def find_cycle(node_count: int, links: Sequence[Link]) -> Cycle | None:
    """One that ends with its latest link, which in a file is the line that closed it."""
    unmet, blockers = [len(link.parents) for link in links], [0] * node_count
    leaving: dict[int, list[int]] = {}
    for number, link in enumerate(links):
        for parent in link.parents:
            leaving.setdefault(parent, []).append(number)
        for child in link.children if link.parents else ():
            blockers[child] += 1
    free = [place for place in leaving if not blockers[place]]
    while free:
        for number in leaving.get(free.pop(), ()):
            unmet[number] -= 1
            for child in () if unmet[number] else links[number].children:
                blockers[child] -= 1
                if not blockers[child]:
                    free.append(child)
    left = (number for number, count in enumerate(unmet) if count)
    entering = {child: number for number in left for child in links[number].children}
    return _walk_back(entering, blockers, links) if entering else None


def _walk_back(entering: dict[int, int], blockers: list[int], links: Sequence[Link]) -> Cycle:
    """Every link that is left has a parent that is left, so the walk must meet itself."""
    path: dict[int, int] = {}  # By link, the parent through which it was left.
    number = next(iter(entering.values()))
    while number not in path:
        path[number] = next(parent for parent in links[number].parents if blockers[parent])
        number = entering[path[number]]
    walked = list(path)
    loop = walked[walked.index(number) :][::-1]
    turn = loop.index(max(loop)) + 1
    loop = loop[turn:] + loop[:turn]
    return Cycle(tuple(path[one] for one in loop), tuple(loop))
