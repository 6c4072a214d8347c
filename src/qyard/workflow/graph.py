"""A workflow's links, looked up by node. A link is walked once, however many parents it has."""

from collections.abc import Callable, Iterable, Iterator

from qyard.model.workflow import Workflow


class Graph:
    def __init__(self, workflow: Workflow) -> None:
        self.workflow, self.settings = workflow, workflow.settings
        self.nodes, self.links = workflow.nodes, workflow.links
        self.places = {node.name: place for place, node in enumerate(self.nodes)}
        self.entering: dict[int, list[int]] = {}
        self.leaving: dict[int, list[int]] = {}
        for number, link in enumerate(self.links):
            for parent in link.parents:
                self.leaving.setdefault(parent, []).append(number)
            for child in link.children:
                self.entering.setdefault(child, []).append(number)
        self.final = next(self._with_role("final"), None)
        self.provisioner = next(self._with_role("provisioner"), None)
        self.services = frozenset(self._with_role("service"))

    def parents(self, place: int) -> Iterator[int]:
        """With repeats, if links overlap."""
        return (one for link in self.entering.get(place, ()) for one in self.links[link].parents)

    def of_splice(self, name: str) -> list[int]:
        prefix = f"{name}+"
        return [place for whole, place in self.places.items() if whole.startswith(prefix)]

    def below(self, places: Iterable[int]) -> set[int]:
        """These and their descendants."""
        return (found := set(places)) | self.descendants(found)

    def descendants(self, places: Iterable[int]) -> set[int]:
        return set(self.descend(list(places), set(), lambda child: True))

    def above(self, place: int) -> Iterator[int]:
        """Its ancestors, some more than once."""
        walked, bottoms = set[int](), [place]
        while bottoms:
            for link in self.entering.get(bottoms.pop(), ()):
                if link not in walked:
                    walked.add(link)
                    bottoms += self.links[link].parents
                    yield from self.links[link].parents

    def descend(
        self, tops: list[int], walked: set[int], may_pass: Callable[[int], bool]
    ) -> Iterator[int]:
        """Descendants, some more than once, by links that are not yet among the `walked`."""
        while tops:
            for link in self.leaving.get(tops.pop(), ()):
                if link not in walked:
                    walked.add(link)
                    children = [*filter(may_pass, self.links[link].children)]
                    tops += children
                    yield from children

    def _with_role(self, role: str) -> Iterator[int]:
        return (place for place, node in enumerate(self.nodes) if node.role == role)


class Frontier:
    """Which nodes still wait for a parent, and which wait in vain."""

    def __init__(self, graph: Graph, is_done: Callable[[int], bool]) -> None:
        self._graph, self._is_done = graph, is_done
        self._unmet = [sum(not is_done(one) for one in link.parents) for link in graph.links]
        self._doomed_links: set[int] = set()
        self.futile: set[int] = set()
        self.blockers = [0] * len(graph.nodes)
        for link, unmet in zip(graph.links, self._unmet, strict=True):
            for child in link.children if unmet else ():
                self.blockers[child] += 1

    def complete(self, place: int) -> list[int]:
        """Gives those for which it was the last parent."""
        freed = []
        for link in self._graph.leaving.get(place, ()):
            self._unmet[link] -= 1
            for child in () if self._unmet[link] else self._graph.links[link].children:
                self.blockers[child] -= 1
                if not self.blockers[child]:
                    freed.append(child)
        return freed

    def fail(self, place: int) -> list[int]:
        """Gives those that it leaves futile."""
        found = list(
            self._graph.descend([place], self._doomed_links, lambda one: not self._is_done(one))
        )
        self.futile.update(found)
        return found
