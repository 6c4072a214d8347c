"""The steps of a workflow that need its owner's files, and so fall to the courier.

`POST /v1/steps` is a long poll. A step is handed out until its result is on the manager's disk,
to a new courier too, so doing one twice must do no more than doing it once.
"""

from typing import Literal

from msgspec import Struct

from qyard.model.workflow import Description, Node, Settings


class Step(Struct, frozen=True, omit_defaults=True):
    workflow: int
    # Unique in the workflow, and the same after any restart. A new try has a new one.
    ticket: str
    # "submit" queues the node's job, or its DAG. "end" writes the rescue file, if it has failed.
    # A courier takes a later manager's step as "unknown", and fails it.
    kind: Literal["pre", "post", "hold", "submit", "begin", "status", "end", "unknown"]
    node: Node | None = None
    description: Description | None = None
    # What the graph knows, by the name of DAGMan's macro without the $: RETRY, RETURN, JOBID, ...
    facts: dict[str, str] = {}
    parents: tuple[str, ...] = ()  # For "submit", if they are few enough to name.
    is_afresh: bool = False  # For "submit" of a SUBDAG: without its rescue files.
    done: tuple[str, ...] = ()  # For "end", as are the next two.
    failed: tuple[str, ...] = ()
    retries_left: dict[str, int] = {}


class StepResult(Struct, frozen=True, omit_defaults=True):
    """A "submit" that works needs none: its submission names the step, and so settles it."""

    workflow: int
    ticket: str
    code: int = 0  # A script's exit code, or minus its signal.
    problem: str = ""  # Why it could not be done, or the end of a failed script's stderr.


class Context(Struct, frozen=True, omit_defaults=True):
    """What the steps of one workflow share."""

    settings: Settings
    environment: dict[str, str] = {}
    umask: int = 0o022


class StepsAsked(Struct, frozen=True, omit_defaults=True):
    timeout_s: float = 0
    results: tuple[StepResult, ...] = ()
    held: tuple[tuple[int, str], ...] = ()  # The steps that the courier is at, by ticket.
    known: tuple[int, ...] = ()  # The workflows whose context it has.


class StepsGiven(Struct, frozen=True):
    steps: tuple[Step, ...] = ()
    withdrawn: tuple[tuple[int, str], ...] = ()  # Kill each if it runs, and give its result.
    contexts: dict[int, Context] = {}
    has_workflows: bool = False  # More steps may come.
    account: str = ""  # A mark of this pool and this user, fit for the name of a file.
