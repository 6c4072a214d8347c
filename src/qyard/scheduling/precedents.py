"""The shapes of earlier submissions, for those that differ only in what matching does not read.

Working out a shape is most of the cost of lining jobs up, which a restart pays for the whole queue.
"""

from collections.abc import Mapping, Set
from typing import NamedTuple

from msgspec.structs import replace

from qyard.model.job_ad import templated_attributes
from qyard.model.matching import ANY_NAME
from qyard.model.text import Text
from qyard.model.variants import encode
from qyard.scheduling.accounts import Account
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.lineup import Shape

MAX_KINDS, MAX_KIND_BYTES, MAX_SHAPES_OF_A_KIND = 4_096, 4_096, 16
# The attributes that come from what `_kind` leaves out, besides the user's own.
_PARTICULAR = frozenset(
    {"clusterid", "procid", "qdate", "item", "after", "dagmanjobid", "dagnodename", "jobbatchname"}
    | {"cmd", "arguments", "argv", "iwd", "in", "out", "err", "environment", "userlog", ANY_NAME}
)

_Values = tuple[Text, ...]


class Shaping(NamedTuple):
    shape: Shape
    account: Account
    reads_history: bool


class Precedents:
    def __init__(self) -> None:
        # By kind: which of the user's attributes were read, and the shape for each of their values.
        self._known: dict[bytes, tuple[tuple[str, ...], dict[_Values, Shaping]]] = {}

    def find(self, cluster: Cluster, proc: int) -> Shaping | None:
        if not (known := self._known.get(_kind(cluster, proc))):
            return None
        return known[1].get(_values(cluster.spec(proc).attrs, known[0]))

    def note(self, cluster: Cluster, proc: int, shaping: Shaping, read: Set[str]) -> None:
        """`read` has the lower-case names that went into the shape, also those that it lacks."""
        job, kind = cluster.spec(proc), _kind(cluster, proc)
        if not 0 < len(kind) <= MAX_KIND_BYTES or not read.isdisjoint(_PARTICULAR):
            return
        names = tuple(n for n in job.attrs if n.lower() in read or n.startswith("Request"))
        if not templated_attributes(job).isdisjoint((*read, *map(str.lower, names))):
            return
        if len(self._known) >= MAX_KINDS:
            self.forget()
        known = self._known.get(kind)
        if not known or known[0] != names or len(known[1]) >= MAX_SHAPES_OF_A_KIND:
            known = self._known[kind] = names, {}
        known[1][_values(job.attrs, names)] = shaping

    def forget(self) -> None:
        self._known.clear()


def _kind(cluster: Cluster, proc: int) -> bytes:
    """All else that a shape can depend on. Empty for a job that is like no other."""
    record, part = cluster.record, cluster.locate(proc)[0]
    if record.origin or cluster.edits or part.own_inputs:
        return b""
    rest = replace(
        part.job, argv=(), cwd="", stdin="", stdout="", stderr="", env={}, name="", log="", attrs={}
    )
    submission = record.submission
    return encode((record.owner, submission.host, not submission.callback, rest, [*part.job.attrs]))


def _values(attrs: Mapping[str, Text], names: tuple[str, ...]) -> _Values:
    return tuple([attrs[name] for name in names])
