"""The graph while it is being read. Splices are flattened into it as they come."""

from collections.abc import Iterable, Sequence

from qyard.formats.dag.properties import Fields
from qyard.formats.dag.sources import Size
from qyard.formats.dag.statements import Statement
from qyard.model.limits import MAX_WORKFLOW_LINK_ENDS
from qyard.model.workflow import Description, Link, Node, Settings, Variable, Workflow
from qyard.workflow.cycles import Cycle, find_cycle

ORDINARY = ("job", "subdag")  # The roles that have parents and children.
_MAX_SHOWN = 12


def _abridged(names: list[str]) -> list[str]:
    half = _MAX_SHOWN // 2
    between = f"({len(names) - _MAX_SHOWN:,} more)"
    return names if len(names) <= _MAX_SHOWN + 1 else [*names[:half], between, *names[-half:]]


def cycle_in_words(cycle: Cycle, nodes: Sequence[Node]) -> str:
    names = [nodes[place].name for place in (*cycle.nodes, cycle.nodes[0])]
    return f"the nodes wait for one another in a cycle: {' -> '.join(_abridged(names))}"


class Draft:
    def __init__(self, warnings: dict[str, str]) -> None:
        self.warnings = warnings  # From message to place, so that each is said once.
        self.size = Size()
        self.nodes: list[Fields] = []
        self.defined_by: list[Statement] = []
        self.places: dict[str, int] = {}  # By name.
        self.variables: dict[int, dict[str, Variable]] = {}
        self.links: list[Link] = []
        self.linked_by: list[Statement] = []
        self.parents: set[int] = set()
        self.children: set[int] = set()
        self.throttles: dict[str, tuple[int, Statement]] = {}
        self.named_descriptions: dict[str, Description] = {}
        self._descriptions: dict[Description, int] = {}
        self._sole: dict[str, Statement] = {}  # By role.
        self._link_ends = 0

    def add_node(self, fields: Fields, statement: Statement) -> int:
        place, name = len(self.nodes), fields["name"]
        if (other := self.places.setdefault(name, place)) != place:
            cause = f"there is a node {name} already, at {self.defined_by[other].where}"
            raise statement.error(cause, "give each node a name of its own")
        if (role := fields["role"]) in ("final", "provisioner"):
            if first := self._sole.get(role):
                cause = f"there is a {role.upper()} node already, at {first.where}"
                raise statement.error(cause, "a DAG can have only one")
            self._sole[role] = statement
        self.nodes.append(fields)
        self.defined_by.append(statement)
        return place

    def add_link(self, parents: list[int], children: list[int], statement: Statement) -> None:
        self.count_link_ends(len(parents) + len(children), statement)
        if parents and children:  # A splice may be empty.
            self.links.append(Link(tuple(dict.fromkeys(parents)), tuple(dict.fromkeys(children))))
            self.linked_by.append(statement)
            self.parents.update(parents)
            self.children.update(children)

    def count_link_ends(self, count: int, statement: Statement, *, keep: bool = True) -> None:
        if self._link_ends + count > MAX_WORKFLOW_LINK_ENDS:
            cause = f"the DAG names more than {MAX_WORKFLOW_LINK_ENDS:,} parents and children"
            raise statement.error(cause, "put a NOOP node between large groups")
        self._link_ends += count * keep

    def describe(self, fields: Fields, description: Description) -> None:
        place = self._descriptions.setdefault(description, len(self._descriptions))
        fields.update(file="", description=place)

    def find_descriptions(self, places: Iterable[int], named: dict[str, Description]) -> None:
        for place in places if named else ():
            fields = self.nodes[place]
            if fields["role"] != "subdag" and fields["file"] in named:
                self.describe(fields, named[fields["file"]])

    def categories(self) -> dict[str, int]:
        used = {fields.get("category") for fields in self.nodes}
        for name, (limit, statement) in self.throttles.items():
            if name in used and not limit:
                cause = f"with a limit of 0, no node in {name} could ever run"
                raise statement.error(cause, "for no limit, remove the line")
        return {name: limit for name, (limit, _) in self.throttles.items() if limit}

    def finish(self, settings: Settings) -> Workflow:
        self.find_descriptions(range(len(self.nodes)), self.named_descriptions)
        for place, variables in self.variables.items():
            self.nodes[place]["variables"] = tuple(variables.values())
        nodes = tuple(Node(**fields) for fields in self.nodes)
        if cycle := find_cycle(len(nodes), self.links):
            lines = list(dict.fromkeys(self.linked_by[link].where for link in cycle.links))
            fix = f"remove one of these dependencies: {', '.join(_abridged(lines))}"
            raise self.linked_by[cycle.links[-1]].error(cycle_in_words(cycle, nodes), fix)
        return Workflow(settings, nodes, tuple(self.links), tuple(self._descriptions))
