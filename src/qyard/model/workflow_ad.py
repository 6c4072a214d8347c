"""What the ad of a workflow's own job says of its nodes, with DAGMan's names."""

from qyard.model.progress import Course, Stage, Standing
from qyard.model.states import ENDED, State

# The nearest state of a job.
STATES = {
    Standing.WAITING: State.WAITING,
    Standing.READY: State.IDLE,
    Standing.PRE: State.RUNNING,
    Standing.IDLE: State.IDLE,
    Standing.RUNNING: State.RUNNING,
    Standing.HELD: State.HELD,
    Standing.POST: State.RUNNING,
    Standing.DONE: State.DONE,
    Standing.FAILED: State.FAILED,
    Standing.FUTILE: State.FAILED,
    Standing.CANCELLED: State.CANCELLED,
}
_COUNTED = {
    "Total": tuple(Standing),
    "Done": (Standing.DONE,),
    "Failed": (Standing.FAILED,),
    "Futile": (Standing.FUTILE,),
    "Prerun": (Standing.PRE,),
    "Postrun": (Standing.POST,),
    "Queued": (Standing.IDLE, Standing.RUNNING, Standing.HELD),
    "Ready": (Standing.READY,),
    "Unready": (Standing.WAITING, Standing.CANCELLED),
}


def node_counts(course: Course) -> dict[str, int]:
    counts = course.counts
    return {name: sum(counts.get(one, 0) for one in some) for name, some in _COUNTED.items()}


def course_attributes(course: Course, state: State, entered_at: int) -> dict[str, object]:
    found: dict[str, object] = {f"DAG_Nodes{name}": n for name, n in node_counts(course).items()}
    found |= {"DAG_Status": course.status, "NumJobStarts": int(course.stage is not Stage.NEW)}
    if course.stage is Stage.OVER and state in (State.DONE, State.FAILED):
        found |= {"ExitBySignal": False, "ExitCode": course.exit_code, "CompletionDate": entered_at}
        if state is State.FAILED:
            found |= {"FailureCause": "node", "FailureMessage": course.problem}
    return found


def counts_by_state(course: Course, own: State) -> dict[str, int]:
    """The nodes that have not begun are as the workflow is, if it is held or has ended."""
    counts = {state.value: 0 for state in State}
    for standing, count in course.counts.items():
        is_alike = standing in (Standing.WAITING, Standing.READY) and own in (State.HELD, *ENDED)
        counts[own if is_alike else STATES[standing]] += count
    return counts
