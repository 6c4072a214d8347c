"""The smallest change that would let a job run on some node."""

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from qyard.classad import ERROR, UNDEFINED, Expr, clauses, comparison, unparse
from qyard.model.errors import suggestion
from qyard.model.job_ad import NEEDS_APPTAINER
from qyard.model.resources import GPU_REQUESTS, as_attributes
from qyard.model.units import KIB, MIB, format_size
from qyard.scheduling.diagnosis import JOB, NODE, POOL, Diagnosis, Refusal
from qyard.scheduling.node_view import NodeView

MAX_NODES_COMPARED = 200
MAX_CLAUSES_MENDED = 10

_SIZE_UNITS = {"memory": MIB, "disk": KIB}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_RELAXED = {"<": "<=", "<=": "<=", ">": ">=", ">=": ">=", "==": "==", "=?=": "=?="}


class _Step(NamedTuple):
    text: str
    distance: float = 1  # From 0, for a hair, to 1.
    attribute: tuple[str, str] | None = None
    clause: tuple[str, str] | None = None  # The old and the new, which may be nothing.


class Remedy:
    def __init__(self, diagnosis: Diagnosis) -> None:
        self._diagnosis = self._lesser = diagnosis
        self.node: NodeView | None = None
        self._steps: list[_Step] = []
        self._is_whole = False

    @property
    def steps(self) -> list[str]:
        return [step.text for step in self._steps]

    def search(self) -> Iterator[None]:
        """Pauses after each step, so that the caller can let others work."""
        refused = self._diagnosis.refusals.items()
        efforts = {node: _effort(found) for node, found in refused if not node.is_site}
        if computing := [node for node in efforts if node.profile.resources.get("cpus")]:
            efforts = {node: efforts[node] for node in computing}  # A login node is no remedy.
        least = min(efforts.values(), default=None)
        for node in [node for node in efforts if efforts[node] == least][:MAX_NODES_COMPARED]:
            self._lesser, steps = self._diagnosis, []
            if refusals := [one for one in self._diagnosis.refusals[node] if one.is_want]:
                # Clauses that read a request may then hold, or cease to.
                self._lesser = self._diagnosis.within_means_of(node)
                yield from self._lesser.examine(node)
            refusals += self._lesser.refusals[node]
            for refusal in refusals[:MAX_CLAUSES_MENDED]:
                steps.append(self._mend(node, refusal))
                yield
            if self.node is None or _distance(steps) < _distance(self._steps):
                self.node, self._steps, self._is_whole = node, steps, len(steps) == len(refusals)

    def edits(self) -> dict[str, str]:
        """What `qs edit` would be given, if that can do all of it."""
        if not (self._is_whole and all(step.attribute or step.clause for step in self._steps)):
            return {}
        edits = dict(step.attribute for step in self._steps if step.attribute)
        if mended := dict(step.clause for step in self._steps if step.clause):
            texts = (mended.get(text, text) for text in map(str, clauses(self._diagnosis.job)))
            kept = [text for text in texts if text not in ("", "true", NEEDS_APPTAINER)]
            joined = " && ".join(f"({text})" if kept[1:] else text for text in kept)
            edits["Requirements"] = joined or "true"
        return edits

    def _mend(self, node: NodeView, refusal: Refusal) -> _Step:
        if refusal.is_passing:
            return _Step(f"wait {'for' if refusal.problem else 'until'} {refusal.text}", 0)
        if refusal.problem:
            return _Step(refusal.problem)
        if refusal.resource:
            return self._ask_for_less(node, refusal.resource)
        if refusal.side == POOL:
            return _Step(
                "submit it with --sandbox or --input, "
                f"or from a host of the FileSystemDomain {node.ad.get('FileSystemDomain')}, "
                "or have shared_file_system set if all nodes see the submit directory"
            )
        if refusal.side == NODE:
            return self._satisfy_policy(node, refusal)
        if refusal.text == NEEDS_APPTAINER and self._diagnosis.spec.image:
            return _Step("its image needs Apptainer, which would have to be installed on the node")
        return self._relax(node, refusal)

    def _ask_for_less(self, node: NodeView, name: str) -> _Step:
        ((attribute, asked),) = as_attributes({name: self._diagnosis.takes[node][name]}).items()
        there = as_attributes(node.profile.resources).get(attribute, 0)
        if name == "cpus" and not there:
            return _Step("the node would have to be given CPUs")
        words = [str(number) for number in (there, asked)]
        if unit := _SIZE_UNITS.get(name):
            words = [format_size(number * unit) for number in (there, asked)]
        what = attribute if name in GPU_REQUESTS else name
        text = f"ask for {words[0]} {what} instead of {words[1]}" if there else f"ask for no {what}"
        known = [*self._diagnosis.pool_resources]
        known += (one for other in self._diagnosis.refusals for one in other.profile.resources)
        if name not in (*known, *GPU_REQUESTS):
            text += f": the pool has none{_hint(name, known)}"
        return _Step(text, 1 - there / asked, (f"Request{attribute}", str(there)))

    def _relax(self, node: NodeView, refusal: Refusal) -> _Step:
        dropped = _Step(f"drop {refusal.text}", 1, clause=(refusal.text, ""))
        if refusal.hit_limit:
            return dropped._replace(text=f"{dropped.text}, which takes too long to evaluate")
        if sides := self._sides(node, refusal):
            theirs, operator, found, wanted = sides
            if operator in _RELAXED and isinstance(found, int | float | str):
                new = f"{theirs} {_RELAXED[operator]} {unparse(found)}"
                text = f"change {refusal.text} to {new}"
                return _Step(text, _gap(found, wanted), clause=(refusal.text, new))
        read = self._lesser.trace(refusal.clause, JOB, node).theirs if refusal.clause else ()
        nodes = self._diagnosis.refusals
        for name in sorted(read):
            if name != "*" and not any(name in other.ad for other in nodes):
                if new := self._quoted(node, refusal, name):
                    text = f"change {refusal.text} to {new}: text needs double quotes"
                    return _Step(text, 0, clause=(refusal.text, new))
                text = f"{dropped.text}: no node has the attribute {name}{_hint(name, node.ad)}"
                return dropped._replace(text=text)
        return dropped

    def _quoted(self, node: NodeView, refusal: Refusal, name: str) -> str:
        """The clause, if the shell or its writer left out the quotes around `name`."""
        if refusal.clause and (parts := comparison(refusal.clause)) and parts[1] in ("==", "=?="):
            found = self._lesser.trace(parts[0], JOB, node).value
            if isinstance(found, str) and found.lower() == str(parts[2]).lower() == name:
                return f"{parts[0]} {parts[1]} {unparse(found)}"
        return ""

    def _satisfy_policy(self, node: NodeView, refusal: Refusal) -> _Step:
        if sides := self._sides(node, refusal):
            theirs, operator, found, wanted = sides
            if wanted not in (UNDEFINED, ERROR):
                text = f"the node wants {theirs} {operator} {unparse(wanted)}"
                return _Step(f"{text}, and it is {unparse(found)}", _gap(found, wanted))
        return _Step(f"the node's own policy would have to drop {refusal.text}")

    def _sides(self, node: NodeView, refusal: Refusal) -> tuple[Expr, str, object, object] | None:
        """Of a comparison with the other ad: that side, the operator, its value and the bound."""
        if not (refusal.clause and (parts := comparison(refusal.clause))):
            return None
        left, operator, right = parts
        first, second = (self._lesser.trace(one, refusal.side, node) for one in (left, right))
        if first.theirs and not second.theirs:
            return left, operator, first.value, second.value
        if second.theirs and not first.theirs:
            return right, _MIRRORED.get(operator, operator), second.value, first.value
        return None


def _effort(refusals: list[Refusal]) -> tuple[int, int]:
    """What is not the owner's to change weighs most."""
    lasting = [refusal for refusal in refusals if not refusal.is_passing]
    return sum(refusal.side != JOB for refusal in lasting), len(lasting)


def _hint(name: str, known: Iterable[str]) -> str:
    return f" ({hint})" if (hint := suggestion(name, known)) else ""


def _distance(steps: list[_Step]) -> float:
    return sum(step.distance for step in steps)


def _gap(found: object, wanted: object) -> float:
    if isinstance(found, int | float) and isinstance(wanted, int | float):
        return min(1, abs(found - wanted) / (max(abs(found), abs(wanted)) or 1))
    if isinstance(found, str) and isinstance(wanted, str):
        return 1 - SequenceMatcher(None, found.lower()[:100], wanted.lower()[:100]).ratio()
    return 1
