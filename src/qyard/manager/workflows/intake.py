"""From the body of a request to a workflow that is ready to be queued. It runs on a thread."""

from qyard.host.collector import without_collection
from qyard.model.bodies import decode_body
from qyard.model.errors import InputError
from qyard.model.progress import Course
from qyard.model.spec import Submission
from qyard.model.workflow_checks import WorkflowSubmission, checked
from qyard.workflow.cycles import find_cycle
from qyard.workflow.flow import Flow
from qyard.workflow.graph import Graph

MAX_NAMED_IN_CYCLE = 10


@without_collection()
def decode_workflow(body: bytes) -> tuple[Submission, Flow]:
    """The flow has yet to be told its number."""
    request = decode_body(body, WorkflowSubmission)
    submission, workflow = checked(request), request.workflow
    if cycle := find_cycle(len(workflow.nodes), workflow.links):
        names = [workflow.nodes[place].name for place in cycle.nodes[:MAX_NAMED_IN_CYCLE]]
        names += ["..."] * (len(cycle.nodes) > MAX_NAMED_IN_CYCLE) + names[:1]
        raise InputError(f"the workflow has a cycle: {' -> '.join(names)}")
    return submission, Flow(0, Graph(workflow), Course(), {})
