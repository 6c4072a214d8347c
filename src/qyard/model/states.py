"""A job's states, the moves between them, and the ways in which an attempt can end."""

from enum import IntEnum, StrEnum


class State(StrEnum):
    WAITING = "waiting"  # For other jobs.
    IDLE = "idle"
    RUNNING = "running"
    SUSPENDED = "suspended"
    HELD = "held"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


STARTED = (State.RUNNING, State.SUSPENDED)
LIVE = (State.WAITING, State.IDLE, *STARTED, State.HELD)
ENDED = (State.DONE, State.FAILED, State.CANCELLED)

MOVES: dict[State, frozenset[State]] = {
    # A short job's result can be the first that is heard of it, and recovery skips states too.
    State.WAITING: frozenset({State.IDLE, *STARTED, State.HELD, *ENDED}),
    State.IDLE: frozenset({State.WAITING, *STARTED, State.HELD, *ENDED}),
    State.RUNNING: frozenset({State.IDLE, State.SUSPENDED, State.HELD, *ENDED}),
    State.SUSPENDED: frozenset({State.IDLE, State.RUNNING, State.HELD, *ENDED}),
    # A job that ended before its hold reached the node keeps its result.
    State.HELD: frozenset({State.IDLE, *ENDED}),
    State.FAILED: frozenset({State.IDLE}),
    State.DONE: frozenset(),
    State.CANCELLED: frozenset(),
}
# The job that stands for a workflow goes on whenever one of its nodes is retried.
WORKFLOW_MOVES = MOVES | dict.fromkeys(ENDED, frozenset({State.IDLE}))


class Action(StrEnum):
    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"
    RETRY = "retry"
    SUSPEND = "suspend"
    RESUME = "resume"
    EDIT = "edit"


# The states in which an action applies.
SOURCES: dict[Action, tuple[State, ...]] = {
    Action.CANCEL: LIVE,
    Action.HOLD: (State.WAITING, State.IDLE, *STARTED),
    Action.RELEASE: (State.HELD,),
    Action.RETRY: (State.FAILED,),
    Action.SUSPEND: STARTED,
    Action.RESUME: STARTED,
    Action.EDIT: (*LIVE, State.FAILED),
}
# Where it leads. Only a node's word makes a job suspended, or running again.
TARGETS = {
    Action.CANCEL: State.CANCELLED,
    Action.HOLD: State.HELD,
    Action.RELEASE: State.IDLE,
    Action.RETRY: State.IDLE,
}


class Outcome(IntEnum):
    """These numbers are stored and sent: never reuse one."""

    EXITED = 0
    SIGNALLED = 1
    TIMED_OUT = 2
    CANNOT_START = 3
    OUTPUT_FAILED = 4  # Its output could not be kept or delivered.
    STOPPED = 5  # Ended early because the manager asked.
    LOST = 6  # Its node, lease or runner went away.
    REFUSED = 7  # The node would not take it.
    RETURNED = 8  # Taken, and given back unstarted.
    EVICTED = 9  # Ended early by the node's own policy.
    CHECKPOINTED = 10  # It has saved its state, and asks to be started again.
    INPUT_FAILED = 11
    OUT_OF_MEMORY = 12


NEVER_STARTED = (Outcome.REFUSED, Outcome.RETURNED)

FAILURE_CAUSES = {
    Outcome.EXITED: "exit",
    Outcome.SIGNALLED: "signal",
    Outcome.TIMED_OUT: "time",
    Outcome.CANNOT_START: "start",
    Outcome.OUTPUT_FAILED: "transfer",
    Outcome.STOPPED: "lost",
    Outcome.LOST: "lost",
    Outcome.EVICTED: "lost",
    Outcome.INPUT_FAILED: "transfer",
    Outcome.OUT_OF_MEMORY: "memory",
}
