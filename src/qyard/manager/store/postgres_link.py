"""Reaching a PostgreSQL server, and speaking of it without giving away the password."""

import codecs
import contextlib
import re
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Dumper, Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Format
from psycopg.types.numeric import Int8BinaryDumper

from qyard.manager.store.database import NoAnswerError, Row
from qyard.model.errors import InputError

Session = psycopg.Connection[Row]

# Unless the URL says otherwise. A server that has gone silent is given up after a few seconds.
_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "tcp_user_timeout": "5000",
    "target_session_attrs": "read-write",
}
# Whatever the server's own settings are. Any value of synchronous_commit but off waits for a disk.
_SETTINGS = """
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0;
    SELECT set_config('synchronous_commit', replace(current_setting('synchronous_commit'),
        'off', 'on'), false)
"""
_HOW_TO_WRITE = "write postgresql://USER:PASSWORD@HOST/NAME, with %40 for @, %2F for /, %25 for %"


class _TextDumper(Dumper):
    """As ASCII with backslashes, since no TEXT can hold a NUL, and the server's may be Latin-1."""

    format, oid = Format.BINARY, psycopg.postgres.types["text"].oid

    def dump(self, obj: str) -> bytes:
        return codecs.unicode_escape_encode(obj)[0]


class _TextLoader(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> str:
        return codecs.unicode_escape_decode(bytes(data))[0]


class Server:
    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):  # Its message would quote the URL.
            raise InputError("the database's URL cannot be read", fix=_HOW_TO_WRITE) from None
        user, host, port, name = (
            self._options.get(key, "") for key in ("user", "host", "port", "dbname")
        )
        # These would then hold pieces of the password.
        if "@" in host + name or not re.fullmatch(r"[0-9,]*", port) or "\0" in url:
            raise InputError("the database's URL cannot be read", fix=_HOW_TO_WRITE)
        place = f"{user}{'@' * bool(user)}{host}{':' * bool(port)}{port}"
        self.name = f"postgresql://{place}/{name}"

    def open(self, label: str) -> Session:
        """The label shows in pg_stat_activity."""
        options: dict[str, Any] = self._options | {
            "application_name": label,
            "client_encoding": "UTF8",
        }
        try:
            with contextlib.ExitStack() as unless_used:
                session = psycopg.connect(
                    autocommit=True, cursor_factory=psycopg.RawCursor, **options
                )
                unless_used.callback(session.close)
                session.execute(_SETTINGS)
                unless_used.pop_all()
        except psycopg.Error as error:
            fix = "see that the server runs, has that database, and admits that user"
            raise NoAnswerError(f"cannot reach {self.name}: {summary(error)}", fix=fix) from None
        session.adapters.register_dumper(str, _TextDumper)
        session.adapters.register_loader("text", _TextLoader)
        session.adapters.register_dumper(int, Int8BinaryDumper)  # One plan for any size.
        return session


def summary(error: Exception) -> str:
    return str(error).partition("\n")[0].removeprefix("connection failed: ")
