"""The lines of a submit file, for faults that show only once its paths are looked at."""

from collections.abc import Iterator
from contextlib import contextmanager

from qyard.client.connection import Json
from qyard.model.errors import InputError

PLACES = "places"  # In a submission, until it is sent: a file and line for each kind of path.


class PathError(InputError):
    def __init__(self, kind: str, cause: str, fix: str, where: str = "") -> None:
        super().__init__(cause, fix=fix, where=where)
        self.kind = kind


@contextmanager
def placing_errors(submission: Json) -> Iterator[Json]:
    """Gives the submission as the pool takes it."""
    try:
        yield {key: value for key, value in submission.items() if key != PLACES}
    except PathError as error:
        raise error.at(error.where or submission.get(PLACES, {}).get(error.kind, "")) from None
