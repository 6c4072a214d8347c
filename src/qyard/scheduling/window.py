"""What is left of max_materialize and max_idle where jobs cost nothing until they start."""

from qyard.model.records import JobRecord
from qyard.model.spec import JobSpec
from qyard.model.states import State


class Window:
    """Jobs that were held after they had started keep the others from starting."""

    def __init__(self, most_live: int, most_idle: int) -> None:
        self.most_live, self.most_idle = most_live, most_idle
        self.held: set[int] = set()
        self._sent: set[int] = set()  # To a node that has yet to start them.
        self._returned: set[int] = set()  # Idle again. They need no new place.

    @classmethod
    def of(cls, job: JobSpec, size: int) -> "Window | None":
        if "jobmaterialize" not in " ".join(job.attrs).lower():
            return None
        texts = {name.lower(): str(text) for name, text in job.attrs.items()}
        limits = [
            int(text) or size if text.isascii() and text.isdigit() and len(text) < 20 else size
            for text in (texts.get(f"jobmaterialize{name}", "") for name in ("limit", "maxidle"))
        ]
        return cls(*limits) if min(limits) < size else None

    def note(self, *jobs: JobRecord) -> None:
        for job in jobs:
            is_idle, is_placed = job.state is State.IDLE, bool(job.placement)
            for procs, is_member in (
                (self.held, job.state is State.HELD and not is_placed),
                (self._sent, is_idle and is_placed),
                (self._returned, is_idle and not is_placed),
            ):
                (procs.add if is_member else procs.discard)(job.proc)

    def room(self, open_attempts: int) -> int:
        live_room = self.most_live - open_attempts - len(self.held)
        idle_room = self.most_idle - len(self._sent) - len(self.held)
        return max(0, min(live_room, max(idle_room, len(self._returned))))
