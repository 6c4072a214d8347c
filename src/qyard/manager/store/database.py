"""What the store asks of a database. SQL is written once, with `?` for each value."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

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


def connect(where: str, *, create: bool = False) -> Database:
    from qyard.manager.store.sqlite import Sqlite

    return Sqlite(where, create=create)
