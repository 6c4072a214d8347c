"""A workflow in Graphviz's DOT language."""

import re
from collections.abc import Iterator, Sequence

from qyard.model.progress import Standing
from qyard.model.workflow import Workflow

MAX_EDGES_OF_LINK = 16  # A wider one meets in a point, so that the file stays linear.

_COLOURS = {
    Standing.WAITING: "white",
    Standing.READY: "lightyellow",
    Standing.PRE: "lightcyan",
    Standing.IDLE: "khaki",
    Standing.RUNNING: "skyblue",
    Standing.HELD: "orange",
    Standing.POST: "lightcyan",
    Standing.DONE: "palegreen",
    Standing.FAILED: "tomato",
    Standing.FUTILE: "mistyrose",
    Standing.CANCELLED: "lightgray",
}
_SHAPES = {"subdag": "box3d", "final": "octagon", "service": "component", "provisioner": "house"}


def dot(workflow: Workflow, standings: Sequence[Standing] = ()) -> str:
    return "".join(f"{line}\n" for line in _lines(workflow, standings))


def _lines(workflow: Workflow, standings: Sequence[Standing]) -> Iterator[str]:
    names = [_quoted(node.name) for node in workflow.nodes]
    yield f"digraph {_quoted(workflow.settings.name or 'workflow')} {{"
    yield "  node [style=filled, fillcolor=white];"
    for place, node in enumerate(workflow.nodes):
        traits = [f"shape={_SHAPES[node.role]}"] if node.role in _SHAPES else []
        if standings:
            traits += f"fillcolor={_COLOURS[standings[place]]}", f"tooltip={standings[place]}"
        if "&" in node.name:  # A label's entities are decoded.
            traits.append(f"label={names[place].replace('&', '&amp;')}")
        yield f"  {names[place]}" + f" [{', '.join(traits)}]" * bool(traits) + ";"
    for number, link in enumerate(workflow.links):
        parents, children = link.parents, link.children
        if len(parents) * len(children) <= max(MAX_EDGES_OF_LINK, len(parents) + len(children)):
            yield from (f"  {names[a]} -> {names[b]};" for a in parents for b in children)
            continue
        point = f'"/ {number}"'  # No node's name holds a space.
        yield f"  {point} [shape=point, fillcolor=black];"
        yield from (f"  {names[one]} -> {point} [arrowhead=none];" for one in parents)
        yield from (f"  {point} -> {names[one]};" for one in children)
    yield "}"


def _quoted(text: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", text)
    return (
        '"' + re.sub(r"[\x00-\x1f\x7f]", lambda found: f"\\\\x{ord(found[0]):02x}", escaped) + '"'
    )
