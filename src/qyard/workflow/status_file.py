"""The text of DAGMan's NODE_STATUS_FILE: an ad for the whole, one for each node, and an end."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from qyard.classad import unparse
from qyard.model.progress import Course, NodeProgress, Stage, Standing
from qyard.model.workflow import Workflow
from qyard.model.workflow_ad import node_counts
from qyard.workflow.board import Activity

_NAMES = ("NOT_READY", "READY", "PRERUN", "SUBMITTED", "POSTRUN", "DONE", "ERROR", "FUTILE")
_STATUSES = {
    Standing.WAITING: ("NOT_READY", ""),
    Standing.CANCELLED: ("NOT_READY", ""),
    Standing.READY: ("READY", ""),
    Standing.PRE: ("PRERUN", ""),
    Standing.IDLE: ("SUBMITTED", "idle"),
    Standing.HELD: ("SUBMITTED", "idle"),
    Standing.RUNNING: ("SUBMITTED", "not_idle"),
    Standing.POST: ("POSTRUN", ""),
    Standing.DONE: ("DONE", ""),
    Standing.FAILED: ("ERROR", ""),
    Standing.FUTILE: ("FUTILE", "Had an ancestor node fail"),
}


class Snapshot(NamedTuple):
    """Copies, which a thread can read while the workflow goes on."""

    workflow: Workflow
    course: Course
    standings: Sequence[Standing]
    rows: Mapping[int, NodeProgress]
    activity: Mapping[int, Activity]


def status_text(snapshot: Snapshot, now_s: int) -> str:
    ads = ("".join(f"  {name} = {text};\n" for name, text in ad) for ad in _ads(snapshot, now_s))
    return "".join(f"[\n{ad}]\n" for ad in ads)


def _ads(snapshot: Snapshot, now_s: int) -> Iterator[list[tuple[str, object]]]:
    workflow, course, standings, rows, activity = snapshot
    settings, has_ended = workflow.settings, course.stage >= Stage.END
    whole = "SUBMITTED" if not has_ended else "ERROR" if course.exit_code else "DONE"
    files = ",\n".join(f"    {unparse(file)}" for file in (settings.file, *settings.other_files))
    counts = node_counts(course).items()
    yield [
        ("Type", '"DagStatus"'),
        ("DagFiles", f"{{\n{files}\n  }}"),
        ("Timestamp", now_s),
        ("DagStatus", _NAMES.index(whole)),
        *((f"Nodes{name.removesuffix('run')}", count) for name, count in counts),
        ("JobProcsHeld", sum(jobs.held for jobs in activity.values())),
        ("JobProcsIdle", sum(jobs.idle + jobs.held for jobs in activity.values())),
    ]
    for place, node in enumerate(workflow.nodes):
        if node.role != "service":
            (status, details), row = _STATUSES[standings[place]], rows.get(place)
            jobs = activity.get(place, Activity())
            yield [
                ("Type", '"NodeStatus"'),
                ("Node", unparse(node.name)),
                ("NodeStatus", _NAMES.index(status)),
                ("StatusDetails", unparse((row and row.problem) or details)),
                ("RetryCount", row.retry if row else 0),
                ("JobProcsQueued", sum(jobs)),
                ("JobProcsHeld", jobs.held),
            ]
    next_s = 0 if has_ended else now_s + settings.status_every_s
    yield [("Type", '"StatusEnd"'), ("EndTime", now_s), ("NextUpdate", next_s)]
