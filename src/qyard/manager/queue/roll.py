"""Submissions as the bare rows of `qs jobs`, of which an admin may ask for 50,000."""

from qyard.classad import Ad, to_json
from qyard.model.states import State
from qyard.model.text import outline
from qyard.scheduling.cluster import Cluster

MOST_WORDS, MOST_CHARS = 41, 200  # Of a command, and of each word. A line has room for fewer.


class Roll:
    def __init__(self) -> None:
        self.rows: list[tuple[int, str, int, object, list[str] | None]] = []
        self._places: dict[tuple[int, ...], int] = {}  # Most have the same counts as another.

    def add(self, cluster: Cluster, counts: tuple[int, ...]) -> None:
        """`counts` has one number for each `State`, in order."""
        place = self._places.setdefault(counts, len(self._places))
        job = cluster.spec(0) if cluster.edits else cluster.parts[0].job
        name: object = job.name
        if "JobBatchName" in job.attrs or job.name.startswith("/Expr("):
            name = to_json(Ad({"Name": cluster.submitted(0)["JobBatchName"]}))["Name"]
        argv = None
        if name in ("", None):
            argv = [outline(word)[:MOST_CHARS] for word in job.argv[:MOST_WORDS]]
        self.rows.append((cluster.id, cluster.record.owner, place, name, argv))

    def counts(self) -> list[dict[State, int]]:
        return [dict(zip(State, numbers, strict=True)) for numbers in self._places]
