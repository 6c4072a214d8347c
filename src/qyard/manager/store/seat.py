"""The row by which a pool's managers agree on who serves it."""

import psycopg
from msgspec.structs import astuple

from qyard.manager.store.database import NoAnswerError, Row
from qyard.manager.store.postgres_link import Server, summary
from qyard.manager.store.postgres_schema import format_of
from qyard.scheduling.succession import Seat, Swap

_LABEL = "qyard seat"
_COLUMNS = "epoch, beat, holder, trust_ms"
_SWAP = f"UPDATE seat SET ({_COLUMNS}) = ($1, $2, $3, $4) WHERE ({_COLUMNS}) = ($5, $6, $7, $8)"


class SeatRow:
    def __init__(self, url: str) -> None:
        self._server = Server(url)
        self._session = self._server.open(_LABEL)

    def ask(self, swap: Swap | None) -> Seat:
        """The seat as it then stands. After a `NoAnswerError` the swap may have been made."""
        try:
            if self._session.closed:
                self._session = self._server.open(_LABEL)
            if swap is None or swap.new.epoch != swap.old.epoch:
                format_of(self._session, self._server.name)
            if swap and self._execute(_SWAP, *astuple(swap.new), *astuple(swap.old)).rowcount:
                return swap.new
            return Seat(*self._execute(f"SELECT {_COLUMNS} FROM seat").fetchone() or ())
        except psycopg.Error as error:
            raise NoAnswerError(f"{self._server.name} fails: {summary(error)}") from None

    def close(self) -> None:
        self._session.close()

    def _execute(self, query: str, *values: object) -> psycopg.Cursor[Row]:
        return self._session.execute(query, values, binary=True)
