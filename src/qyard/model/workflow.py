"""A workflow as it is submitted and stored: a graph of named nodes, with splices flattened."""

from typing import Literal

from msgspec import Struct

from qyard.model.spec import Submission

# The returns that DAGMan gives a node whose job has no exit code. A signal gives minus its number.
NOT_SUBMITTED, REMOVED, SKIPPED_AFTER_PRE = -1001, -1002, -1004


class Hook(Struct, frozen=True, omit_defaults=True):
    """A PRE, POST or HOLD script. Macros such as `$RETURN` are filled in when it runs."""

    argv: tuple[str, ...]
    defer: tuple[int, int] | None = None  # The exit code that has it run again, and the seconds.
    debug: tuple[str, Literal["stdout", "stderr", "all"]] | None = None  # Where which output goes.


class Variable(Struct, frozen=True, array_like=True):
    name: str
    value: str
    is_appended: bool = False  # It is set after the submit file's own lines, not before them.


class Node(Struct, frozen=True, omit_defaults=True):
    name: str  # Within a splice, "SPLICE+NAME".
    role: Literal["job", "subdag", "final", "service", "provisioner"] = "job"
    # What it runs is one of these three.
    file: str = ""  # A submit file or a DAG, relative to `directory`. It is read at each try.
    description: int | None = None  # A place in `Workflow.descriptions`.
    submission: Submission | None = None  # From Python. Its inputs are frozen at each try.
    directory: str = ""  # It may be relative to the workflow's.
    noop: bool = False
    done: bool = False
    variables: tuple[Variable, ...] = ()
    pre: Hook | None = None
    post: Hook | None = None
    hold: Hook | None = None
    pre_skip: int | None = None
    retries: int = 0
    retries_left: int | None = None  # By a rescue file.
    unless_exit: int | None = None
    abort_on: int | None = None
    abort_return: int | None = None  # The workflow's exit code then. None: that of `abort_on`.
    category: str = ""
    priority: int = 0  # Its own, without the workflow's.


class Description(Struct, frozen=True, array_like=True):
    """A submit description that stands in a DAG file."""

    text: str
    path: str
    line: int


class Link(Struct, frozen=True, array_like=True):
    """Each child waits for each parent. Kept so, a line of 1,000 and 1,000 is 2,000 numbers."""

    parents: tuple[int, ...]  # Places in `Workflow.nodes`.
    children: tuple[int, ...]


class Settings(Struct, frozen=True, omit_defaults=True):
    """All that is said of a workflow as a whole. A limit of 0 is none."""

    directory: str  # Absolute: where it was submitted.
    file: str = ""  # The DAG, if there is one. Its rescue files go beside it.
    name: str = ""
    max_jobs: int = 0
    max_idle: int = 0
    max_pre: int = 20
    max_post: int = 20
    categories: dict[str, int] = {}  # MAXJOBS.
    priority: int = 0
    always_run_post: bool = False  # Also after a PRE script has failed.
    attrs: dict[str, str] = {}  # SET_JOB_ATTR: of the workflow's own ad.
    dot: str = ""
    status_file: str = ""
    status_every_s: int = 60  # At most so often, and only after a change unless `status_always`.
    status_always: bool = False
    other_files: tuple[str, ...] = ()  # DAGs that were submitted together with `file`.
    log_since: int | None = None  # If it keeps FILE.dagman.log, how long that was beforehand.
    within: tuple[str, ...] = ()  # The DAGs of which it is a SUBDAG, the outermost first.
    rescue_resets_retries: bool = True  # Otherwise a rescue file says how many each node has left.
    is_afresh: bool = False  # So do its SUBDAGs begin, whatever rescue files they have.


class Workflow(Struct, frozen=True, omit_defaults=True):
    settings: Settings
    nodes: tuple[Node, ...]
    links: tuple[Link, ...] = ()
    descriptions: tuple[Description, ...] = ()
