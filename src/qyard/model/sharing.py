"""One copy of the texts that submissions repeat, such as their owner's environment."""

from typing import TypeVar, cast

from msgspec.structs import replace

from qyard.model.spec import Part, Submission
from qyard.model.text import Text

MAX_CHARS = 32 << 20  # Of what has been seen. Then it starts again.
_ENTRY_CHARS = 16

_Text = TypeVar("_Text", bound=Text)


class Sharing:
    def __init__(self) -> None:
        self._known: dict[Text, Text] = {}
        self._chars = 0

    def submission(self, submission: Submission) -> Submission:
        environment, parts = self._texts(submission.environment), map(self._part, submission.parts)
        return replace(submission, parts=tuple(parts), environment=environment)

    def text(self, text: _Text) -> _Text:
        if text not in self._known:
            self._count(len(str(text)) + _ENTRY_CHARS)
        return cast(_Text, self._known.setdefault(text, text))

    def _part(self, part: Part) -> Part:
        job = part.job
        if not (job.env or job.attrs) and job.requirements == "true":
            return part
        texts = {"env": self._texts(job.env), "attrs": self._texts(job.attrs)}
        return replace(part, job=replace(job, requirements=self.text(job.requirements), **texts))

    def _texts(self, texts: dict[str, _Text]) -> dict[str, _Text]:
        known, values = self._known, texts.values()
        before, share = len(known), known.setdefault
        shared = dict(zip(map(share, texts, texts), map(share, values, values), strict=True))
        if len(known) > before:
            lengths = sum(map(len, texts)) + sum(map(len, map(str, values)))
            self._count(lengths + _ENTRY_CHARS * (len(known) - before))
        return cast(dict[str, _Text], shared)

    def _count(self, chars: int) -> None:
        self._chars += chars
        if self._chars > MAX_CHARS:
            self._known, self._chars = {}, 0
