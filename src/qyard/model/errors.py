"""The errors that users see: a place, a cause and a fix, never a traceback."""

from collections.abc import Iterable


class QyardError(Exception):
    """Something that qyard could not do. `where` is a file and line, or an option."""

    exit_status = 1

    def __init__(self, cause: str, *, fix: str = "", where: str = "") -> None:
        self.cause, self.fix, self.where = cause, fix, where
        super().__init__((f"{where}: " if where else "") + cause + (f"\n  fix: {fix}" * bool(fix)))


class InputError(QyardError):
    """The request cannot be right, whatever the state of the pool."""

    exit_status = 2

    def at(self, where: str) -> "InputError":
        """The same error, placed by a caller that knows where the text came from."""
        return InputError(self.cause, fix=self.fix, where=where)


class RefusedError(QyardError):
    """The pool understood the request and said no."""


class NoRoomError(RefusedError):
    """The pool cannot store it now. The same request will do once its disk has room."""


class UnreachableError(QyardError):
    """The pool did not answer."""


class JobError(QyardError):
    """The job of an Executor's call has ended without the function's value or exception."""

    def __init__(
        self, cause: str, job_id: str = "", failure_cause: str = "", *, fix: str = ""
    ) -> None:
        super().__init__(cause, fix=fix)
        self.job_id, self.failure_cause = job_id, failure_cause


class DamagedError(QyardError):
    """A stored file is not there, or its content is not what its checksum says."""

    def __init__(self, cause: str, digest: str) -> None:
        super().__init__(cause)
        self.digest = digest


def suggestion(word: str, known: Iterable[str]) -> str:
    """A "did you mean" for a misspelt name, or nothing when no known name is close."""
    import difflib

    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower()[:100], by_lower, n=1, cutoff=0.7)
    return f"did you mean {by_lower[close[0]]}?" if close else ""
