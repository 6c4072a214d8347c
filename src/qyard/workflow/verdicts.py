"""Where the end of a script or of a job takes its node, as in DAGMan."""

from typing import NamedTuple

from msgspec.structs import replace

from qyard.model.progress import Ending, NodeProgress, Phase
from qyard.model.workflow import NOT_SUBMITTED, SKIPPED_AFTER_PRE, Node


class Verdict(NamedTuple):
    row: NodeProgress
    abort_code: int | None = None  # The workflow stops, with this exit code.


def max_retries(node: Node, row: NodeProgress) -> int:
    if node.role == "final":
        return 0
    return node.retries if node.retries_left is None or row.is_afresh else node.retries_left


def blank(row: NodeProgress, phase: Phase = Phase.WAITING, retry: int = 0) -> NodeProgress:
    """With nothing left of its last try."""
    new = NodeProgress(row.cluster, row.place, phase, retry)
    return replace(new, is_afresh=row.is_afresh, changes=row.changes, is_outdated=row.is_outdated)


def new_try(node: Node, row: NodeProgress, retry: int = 0) -> NodeProgress:
    return blank(row, Phase.PRE if node.pre else Phase.SUBMIT, retry)


def after_pre(node: Node, row: NodeProgress, code: int, said: str, always_post: bool) -> Verdict:
    row, problem = replace(row, pre_code=code), _told("PRE", code, said)
    if code and code == node.pre_skip:
        return _decided(node, row, 0, "")
    if code == node.abort_on:
        return _decided(node, row, code, problem)
    if not code:
        return Verdict(replace(row, phase=Phase.SUBMIT))
    if always_post and node.post:
        skipped = Ending(SKIPPED_AFTER_PRE, problem=problem)
        return Verdict(replace(row, phase=Phase.POST, ending=skipped))
    return _decided(node, row, code, problem)


def after_job(node: Node, row: NodeProgress, ending: Ending) -> Verdict:
    row = replace(row, ending=ending)
    if node.post:
        return Verdict(replace(row, phase=Phase.POST))
    return _decided(node, row, ending.code, ending.problem)


def after_post(node: Node, row: NodeProgress, code: int, said: str) -> Verdict:
    before = f"{row.ending.problem}; then " if row.ending and row.ending.problem else ""
    return _decided(node, row, code, before + _told("POST", code, said))


def _decided(node: Node, row: NodeProgress, code: int, problem: str) -> Verdict:
    ended = replace(row, phase=Phase.FAILED, problem=problem)
    ended = ended if code else replace(row, phase=Phase.DONE)
    if code == node.abort_on and node.role != "final":
        return Verdict(ended, code if node.abort_return is None else node.abort_return)
    # A submit file that is refused would be refused again.
    is_hopeless = code == node.unless_exit or (row.ending and row.ending.code == NOT_SUBMITTED)
    if code and not is_hopeless and row.retry < max_retries(node, row):
        return Verdict(new_try(node, row, row.retry + 1))
    return Verdict(ended)


def _told(kind: str, code: int, said: str) -> str:
    how = f"exited with status {code}" if code >= 0 else f"was killed by signal {-code}"
    how = how if code > NOT_SUBMITTED else "could not be run"
    return f"its {kind} script {how}" + f": {said}" * bool(said)
