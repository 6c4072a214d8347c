"""Doing one step of a workflow, so that doing it twice comes to the same."""

import logging
from functools import partial

from qyard.client.queue import Queue
from qyard.courier.workflows.hooks import order_for
from qyard.courier.workflows.node_jobs import submit_node
from qyard.courier.workflows.side_files import begin, end, write_status
from qyard.courier.workflows.slips import Slip
from qyard.host.keeper import CANNOT_START
from qyard.model.errors import QyardError, UnreachableError
from qyard.model.steps import Context, Step, StepResult
from qyard.model.workflow import NOT_SUBMITTED

MAX_PROBLEM_CHARS = 4_000

log = logging.getLogger(__name__)


def perform(queue: Queue, step: Step, context: Context, slip: Slip | None) -> StepResult | None:
    """None if there is nothing to tell: the step is settled, or will be handed out again."""
    try:
        if slip:
            ending = slip.see_through(partial(order_for, step, context))
            return ending and StepResult(step.workflow, step.ticket, *ending)
        if step.node:
            submit_node(queue, step, step.node, context)
            return None
        chore = {"begin": begin, "status": write_status, "end": end}[step.kind]
        chore(queue.connection, step, context)
        return StepResult(step.workflow, step.ticket)
    except UnreachableError:
        return None
    except (QyardError, OSError) as error:
        if step.node is None:
            log.warning("workflow %d: %s", step.workflow, error)
        return failure(step, str(error).replace("\n  fix:", "; fix:"))


def failure(step: Step, problem: str) -> StepResult:
    code = NOT_SUBMITTED if step.kind == "submit" else CANNOT_START
    return StepResult(step.workflow, step.ticket, code, problem[:MAX_PROBLEM_CHARS])
