"""A job's states, the moves between them, and the ways in which an attempt can end."""

from enum import IntEnum, StrEnum


class State(StrEnum):
    IDLE = "idle"
    RUNNING = "running"
    HELD = "held"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


LIVE = (State.IDLE, State.RUNNING, State.HELD)
ENDED = (State.DONE, State.FAILED, State.CANCELLED)

MOVES: dict[State, frozenset[State]] = {
    # A short job's result can be the first that is heard of it.
    State.IDLE: frozenset({State.RUNNING, State.HELD, *ENDED}),
    State.RUNNING: frozenset({State.IDLE, State.HELD, *ENDED}),
    # A job that ended before its hold reached the node keeps its result.
    State.HELD: frozenset({State.IDLE, *ENDED}),
    State.FAILED: frozenset({State.IDLE}),
    State.DONE: frozenset(),
    State.CANCELLED: frozenset(),
}


class Action(StrEnum):
    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"
    RETRY = "retry"


# The states in which an action applies, and the state that it leads to.
ACTIONS: dict[Action, tuple[tuple[State, ...], State]] = {
    Action.CANCEL: (LIVE, State.CANCELLED),
    Action.HOLD: ((State.IDLE, State.RUNNING), State.HELD),
    Action.RELEASE: ((State.HELD,), State.IDLE),
    Action.RETRY: ((State.FAILED,), State.IDLE),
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
}
