"""Open attempts as the messages that carry them to their node."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from qyard.model import messages
from qyard.model.attempts import Attempt, Template
from qyard.scheduling.matcher import without
from qyard.scheduling.node_view import NodeView, OpenAttempt
from qyard.scheduling.rules import Rules

FEW_TEXTS, MANY_TEXTS = 20, 100  # Variables and attributes, in one message.

_T = TypeVar("_T")


def assigns(
    node: NodeView, opened: Sequence[OpenAttempt], rules: Rules
) -> Iterator[messages.Assign]:
    known = (one.lane.template for one in opened)
    new = {template.id: template for template in known if template.id not in node.templates}
    for batch in _by_message(opened, new):
        numbers = dict.fromkeys(one.lane.template.id for one in batch) if new else ()
        templates = tuple(new[number] for number in numbers if number in new)
        for template in templates:
            if _texts_in(template) > FEW_TEXTS:  # It goes once. If that is lost, all is repeated.
                del new[template.id]
        attempts = tuple([_as_sent(one, node, rules) for one in batch])
        yield messages.Assign(attempts, next(iter(node.uncommitted)), templates)


def batches(entries: Sequence[_T], size: int) -> list[Sequence[_T]]:
    return [entries[start : start + size] for start in range(0, len(entries), size)]


def _texts_in(template: Template) -> int:
    return len(template.environment) + len(template.job.attrs)


def _by_message(
    opened: Sequence[OpenAttempt], new: dict[int, Template]
) -> list[Sequence[OpenAttempt]]:
    """What each message carries. Several large templates together would need a tunnel."""
    groups: dict[tuple[bool, int], list[OpenAttempt]] = {}
    if len(new) > 1 and sum(map(_texts_in, new.values())) > MANY_TEXTS:
        # Those that cannot wait go first, or the others would take their room.
        for one in sorted(opened, key=lambda one: one.ahead):
            groups.setdefault((one.ahead, one.lane.template.id), []).append(one)
    size = messages.ATTEMPTS_PER_MESSAGE
    return [batch for group in groups.values() or [opened] for batch in batches(group, size)]


def _as_sent(opened: OpenAttempt, node: NodeView, rules: Rules) -> Attempt:
    cluster, template, member = opened.lane.cluster, opened.lane.template, opened.member
    job, (part, index) = cluster.jobs[opened.proc], cluster.locate(opened.proc)
    proc, starts, (step, item, cells) = opened.proc, job.starts, part.row(index)
    if origin := cluster.record.origin:  # A guest runs under the numbers that it has at home.
        proc, step, starts = origin.proc, origin.step, origin.starts
    claim = without(opened.takes, rules.resources) if node.is_site else opened.claim
    inputs = part.own_inputs[index] if part.own_inputs else ()
    if job.checkpoint:
        inputs += (job.checkpoint[1],)
    if (placement := job.placement) and placement.gang and member:
        placement = placement.gang.members[member.rank]
    return Attempt(
        opened.serial,
        template.id,
        proc,
        opened.ahead,
        step,
        item,
        cells,
        None if claim == template.job.requests else claim,
        inputs,
        starts,
        placement.matched if placement else None,
        member,
    )
