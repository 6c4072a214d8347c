"""What `qd` and `qe` say to each other, over a socket that loses nothing while both live."""

from msgspec import Struct

from qyard.model.attempts import Attempt, Result, Template


class _Frame(Struct, frozen=True, array_like=True): ...


class Terms(_Frame, frozen=True, tag=1):
    """The node's settings, as far as they bind `qe`."""

    resources: dict[str, int]
    node: str = ""
    kill_grace_s: float = 5.0
    max_output_bytes: int = 8 << 30
    relay: tuple[tuple[str, int], ...] = ()  # The manager's addresses.


class Lease(_Frame, frozen=True, tag=2):
    until_ms: int  # On the host's boot clock.


class Start(_Frame, frozen=True, tag=3):
    attempts: tuple[Attempt, ...]
    templates: tuple[Template, ...]


class Recall(_Frame, frozen=True, tag=4):
    serials: tuple[int, ...]
    even_running: bool


class Forget(_Frame, frozen=True, tag=5):
    serials: tuple[int, ...]


class Vacate(_Frame, frozen=True, tag=6):
    """Give back all that waits, and end what runs if `now`."""

    now: bool


class Exit(_Frame, frozen=True, tag=7): ...


class Inventory(_Frame, frozen=True, tag=8):
    """The first that a new `qd` hears. The requests are by serial."""

    incarnation: str
    waiting: dict[int, dict[str, int]]
    running: dict[int, dict[str, int]]
    results: tuple[Result, ...]


class Progress(_Frame, frozen=True, tag=9):
    started: tuple[int, ...]
    results: tuple[Result, ...]


Order = Terms | Lease | Start | Recall | Forget | Vacate | Exit
Notice = Inventory | Progress

FOREVER_MS = 1 << 62
