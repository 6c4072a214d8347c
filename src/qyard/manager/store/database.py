"""What the store asks of a database. SQL is written once, with `?` for each value."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from qyard.model.errors import RefusedError

Row = tuple[Any, ...]  # Of int, str, bytes and None.

DISK_FULL = "the pool's disk is full"


class DamagedStoreError(Exception):
    """It can be read, and what it holds makes no sense."""


class UnwritableError(Exception):
    """A write was given up whole, and may work later. The message is for users."""


class Database(Protocol):
    """One connection, for one thread at a time."""

    name: str  # For messages. It holds no secret.
    errors: tuple[type[Exception], ...]  # What its driver raises.

    def execute(self, query: str, values: Sequence[object] = ()) -> Iterable[Row]: ...

    def write(self, work: Callable[[], object]) -> None:
        """Commits all that `work` executes or none of it, and returns when it is on the disk.

        `work` is called again if the connection was lost before the commit.
        """

    def snapshot(self) -> AbstractContextManager[None]:
        """All that is read within it is of one moment."""

    def close(self) -> None: ...


class NoAnswerError(RefusedError):
    """The server cannot be reached, or does not let us in."""


class SupersededError(RefusedError):
    """Another manager has taken over."""


def is_url(where: str) -> bool:
    return where.startswith(("postgresql://", "postgres://"))


def require_psycopg() -> None:
    try:
        import psycopg  # noqa: F401
    except ImportError as error:
        cause = f"a store in PostgreSQL needs psycopg: {str(error).splitlines()[0]}"
        raise RefusedError(cause, fix="pip install 'qyard[postgresql]'") from None


def connect(where: str, *, create: bool = False, epoch: int = 0) -> Database:
    """To a file or a URL. With an epoch, it can write only until a later one begins."""
    if is_url(where):
        require_psycopg()
        from qyard.manager.store.postgres import Postgres

        return Postgres(where, create=create, epoch=epoch)
    from qyard.manager.store.sqlite import Sqlite

    return Sqlite(where, create=create)
