"""The body of `POST /v1/submit_workflow`, and the checks that it passes, whoever wrote it."""

import re

from msgspec import Struct

from qyard.model import limits
from qyard.model.errors import InputError
from qyard.model.spec import DISCARD, Dependency, JobSpec, Part, Submission
from qyard.model.validation import check_submission
from qyard.model.workflow import Node, Settings, Workflow

_INT = 1 << 31
_UNFIT = re.compile(r"[ \x00-\x1f\x7f]")


class WorkflowSubmission(Struct, frozen=True):
    workflow: Workflow
    host: str = ""
    courier: str = ""
    environment: dict[str, str] = {}
    umask: int = 0o022
    key: str = ""
    hold: bool = False
    after: tuple[Dependency, ...] = ()
    step: tuple[int, str] | None = None
    warnings: tuple[str, ...] = ()


def checked(request: WorkflowSubmission) -> Submission:
    """The submission of the one job that stands for the workflow. Cycles are not looked for."""
    workflow, settings = request.workflow, request.workflow.settings
    _check_settings(settings)
    _within(len(workflow.nodes), 0, limits.MAX_WORKFLOW_NODES, "the number of nodes")
    names: set[str] = set()
    for node in workflow.nodes:
        _check_node(node, len(workflow.descriptions))
        if node.name in names:
            raise InputError(f"two nodes are named {node.name}")
        names.add(node.name)
    for role in ("final", "provisioner"):
        count = sum(node.role == role for node in workflow.nodes)
        _within(count, 0, 1, f"the number of {role.upper()} nodes")
    _check_links(workflow)
    job = JobSpec(
        ("workflow", settings.file) if settings.file else ("workflow",),
        settings.directory,
        stdout=DISCARD,
        stderr=DISCARD,
        attrs=dict(settings.attrs),
        priority=settings.priority,
        hold=request.hold,
        name=settings.name,
        universe="scheduler",
    )
    given = ("host", "courier", "environment", "umask", "key", "after", "step", "warnings")
    submission = Submission((Part(job),), **{name: getattr(request, name) for name in given})
    return check_submission(submission)


def _check_settings(settings: Settings) -> None:
    most = (settings.max_jobs, settings.max_idle, settings.max_pre, settings.max_post)
    for limit in (*most, *settings.categories.values()):
        _within(limit, 0, _INT, "a limit of the workflow")
    _within(settings.status_every_s, 1, _INT, "the seconds between status files")
    _within(len(settings.categories), 0, limits.MAX_WORKFLOW_NODES, "the number of categories")


def _check_node(node: Node, descriptions: int) -> None:
    if not 0 < len(node.name) <= limits.MAX_NAME_CHARS or _UNFIT.search(node.name):
        fix = f"use 1 to {limits.MAX_NAME_CHARS:,} characters, without spaces or control characters"
        raise InputError(f"{node.name[:100]!r} cannot name a node", fix=fix)
    try:
        sources = bool(node.file) + (node.description is not None) + (node.submission is not None)
        if sources > 1 or not (sources or node.noop):
            raise InputError("it needs one of a file, a description and a submission")
        if node.description is not None:
            _within(node.description, 0, descriptions - 1, "the place of its description")
        for retries in filter(None, (node.retries, node.retries_left)):
            _within(retries, 0, _INT, "the number of retries")
        codes = (node.pre_skip, node.unless_exit, node.abort_on, node.abort_return)
        for number in filter(None, (node.priority, *codes)):
            _within(number, -_INT, _INT - 1, "a priority or an exit code")
        for hook in filter(None, (node.pre, node.post, node.hold)):
            if not (hook.argv and hook.argv[0]) or "\0" in (words := " ".join(hook.argv)):
                raise InputError("a script is empty, or holds a NUL byte")
            _within(len(words), 0, limits.MAX_JOB_BYTES, "the size of a script's arguments")
            if hook.defer:
                _within(hook.defer[0], -_INT, _INT - 1, "the exit code of DEFER")
                _within(hook.defer[1], 0, limits.MAX_TIME_S, "the seconds of DEFER")
    except InputError as error:
        raise InputError(f"node {node.name}: {error.cause}") from None


def _check_links(workflow: Workflow) -> None:
    nodes, links = workflow.nodes, workflow.links
    ends = sum(len(link.parents) + len(link.children) for link in links)
    _within(
        ends, 0, limits.MAX_WORKFLOW_LINK_ENDS, "the number of parents and children in all links"
    )
    apart = {place for place, node in enumerate(nodes) if node.role not in ("job", "subdag")}
    for link in links:
        places = link.parents + link.children
        if not (link.parents and link.children) or min(places) < 0 or max(places) >= len(nodes):
            raise InputError("a link needs parents and children, by their places among the nodes")
        if not apart.isdisjoint(places):
            node = nodes[min(apart.intersection(places))]
            raise InputError(f"the {node.role.upper()} node {node.name} can be in no link")


def _within(value: int, low: int, high: int, what: str) -> None:
    if not low <= value <= high:
        raise InputError(f"{what} is {value:,}, and must be from {low:,} to {high:,}")
