"""One copy of what submissions repeat, such as their owner's environment."""

from collections.abc import Mapping
from itertools import compress
from operator import ne
from typing import Any, TypeVar

from msgspec.structs import replace

from qyard.model.spec import Part, Submission
from qyard.model.text import Text
from qyard.model.variants import Variant

MAX_CHARS = 32 << 20  # Of what has been seen. Then it starts again.
MOST_OWN_VALUES = 16  # In a variant, and no more than a third of all.
_ENTRY_CHARS = 16
_WORTH_SHARING_CHARS = 64  # Of a value that differs. Shorter ones are mostly new each time.

_Value = TypeVar("_Value", bound=Text | int)
_Piece = TypeVar("_Piece")


class Sharing:
    def __init__(self) -> None:
        self._known: dict[Any, Any] = {}
        self._bases: dict[tuple[str, ...], dict[str, Any]] = {}  # By owner and names.
        self._chars = 0

    def submission(self, submission: Submission, owner: str) -> Submission:
        return replace(
            submission,
            parts=tuple([self._part(part, owner) for part in submission.parts]),
            environment=self._table(submission.environment, owner),
            host=self.one(submission.host),
        )

    def one(self, piece: _Piece) -> _Piece:
        """Of texts, whole numbers and tuples of those."""
        known: _Piece | None = self._known.get(piece)
        if known is None:
            known = self._known[piece] = piece
            self._count(len(str(piece)) + _ENTRY_CHARS)
        return known

    def _part(self, part: Part, owner: str) -> Part:
        job, one = part.job, self.one
        job = replace(
            job,
            argv=tuple(map(one, job.argv)),
            stdout=job.stdout and one(job.stdout),
            stderr=job.stderr and one(job.stderr),
            requirements=one(job.requirements),
            rank=one(job.rank),
            requests=self._whole(job.requests),
            formulas=self._whole(job.formulas),
            env=self._whole(job.env),
            attrs=self._table(job.attrs, owner),
        )
        return replace(part, job=job, array=one(part.array))

    def _whole(self, table: dict[str, _Value]) -> dict[str, _Value]:
        key = (dict, *table.items())
        known: dict[str, _Value] | None = self._known.get(key)
        if known is None:
            known = self._copy(table)
            self._known[dict, *known.items()] = known
            self._count(_ENTRY_CHARS * (1 + 4 * len(table)))
        return known

    def _table(self, table: Mapping[str, _Value], owner: str) -> Mapping[str, _Value]:
        if (base := self._bases.get((owner, *table))) is not None:
            names = tuple(compress(base, map(ne, base.values(), table.values())))
            if not names:
                return base
            if len(names) <= min(MOST_OWN_VALUES, len(base) // 3):
                values = [table[name] for name in names]
                own = [self.one(v) if len(str(v)) >= _WORTH_SHARING_CHARS else v for v in values]
                return Variant(base, self.one(names), tuple(own))
        base = self._copy(table)
        self._bases[owner, *base] = base
        self._count(_ENTRY_CHARS * (1 + len(base)))
        return base

    def _copy(self, table: Mapping[str, _Value]) -> dict[str, _Value]:
        return {self.one(name): self.one(value) for name, value in table.items()}

    def _count(self, chars: int) -> None:
        self._chars += chars
        if self._chars > MAX_CHARS:
            self._known, self._bases, self._chars = {}, {}, 0
