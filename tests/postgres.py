"""A real PostgreSQL server on a Unix socket, and a way to it over TCP that can be spoilt."""

import contextlib
import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from urllib.parse import quote

from tests.data import need
from tests.live.rig import until

PASSWORD = "s3cret/of@the%pool"
_PROGRAMS = sorted(glob.glob("/usr/lib/postgresql/*/bin/postgres")) or [shutil.which("postgres")]
_ACCESS = "local all admin trust\nlocal all qyard scram-sha-256\n"


def need_postgres():
    need(_PROGRAMS[-1], "the postgresql server")
    need(find_spec("psycopg"), "psycopg")


class Postgres:
    """Its defaults are the worst for qyard. The user `qyard` is an ordinary one."""

    def __init__(self):
        self.directory, self._numbers = Path(tempfile.mkdtemp(prefix="qyard-pg-")), count()
        self.socket_path, self._process = str(self.directory / ".s.PGSQL.5432"), None
        self.directory.chmod(0o711)
        self._as_owner = {"cwd": "/", "env": {}, "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:  # As which it refuses to run.
            owner = pwd.getpwnam("nobody")
            os.chown(self.directory, owner.pw_uid, owner.pw_gid)
            self._as_owner |= {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}
        initdb = [Path(_PROGRAMS[-1]).with_name("initdb"), "-N", "-U", "admin", "-E", "LATIN1"]
        initdb += ["--no-locale", "-A", "trust", self.directory / "data"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._as_owner)
        (self.directory / "data" / "pg_hba.conf").write_text(_ACCESS)

    def set_up(self, *, fsync=False):
        self._fsync = fsync
        self.start()
        self.sql(f"CREATE USER qyard PASSWORD '{PASSWORD}'")
        return self

    def start(self):
        words = [_PROGRAMS[-1], "-D", self.directory / "data", "-k", self.directory, "-h", ""]
        words += ["-c", f"fsync={self._fsync}", "-c", "synchronous_commit=off"]
        words += ["-c", "default_transaction_isolation=serializable"]
        self._process = subprocess.Popen(words, stderr=subprocess.DEVNULL, **self._as_owner)
        until(self._answers)

    def crash(self):
        """Without a checkpoint, and without writing what it has not written yet."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def sql(self, query, database="postgres"):
        import psycopg

        place = {"host": str(self.directory), "port": 5432, "user": "admin", "dbname": database}
        options = "-c synchronous_commit=on -c default_transaction_isolation=read\\ committed"
        with psycopg.connect(autocommit=True, options=options, **place) as db:
            answer = db.execute(query)
            return answer.fetchall() if answer.description else None

    def new_database(self):
        """An empty one. Making them is slow, so it is the last but one, swept."""
        number = next(self._numbers)
        name = f"pool{number % 2}"
        if number < 2:
            self.sql(f"CREATE DATABASE {name} OWNER qyard")
        self.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
        self.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public AUTHORIZATION qyard", name)
        return name

    def url(self, database, place=None):
        place = place or f"{quote(str(self.directory), safe='')}:5432"
        return f"postgresql://qyard:{quote(PASSWORD, safe='')}@{place}/{database}"

    def close(self):
        if self._process:
            self.crash()
        shutil.rmtree(self.directory)

    def _answers(self):
        import psycopg

        assert self._process.poll() is None, "postgres did not start"
        with contextlib.suppress(psycopg.OperationalError):
            return self.sql("SELECT 1")


class Passage:
    """`spoil(data, is_answer)` may say that the client's connection breaks instead.

    The server does not hear of that, as after a cut in the network.
    """

    def __init__(self, server, listener=None):
        self.spoil = lambda data, is_answer: False
        self._server, self._sockets = server, []
        self._listener = listener or socket.create_server(("127.0.0.1", 0))
        self.place = "{}:{}".format(*self._listener.getsockname())
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for sock in (self._listener, *self._sockets):
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            sock.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while client := self._listener.accept()[0]:
                self._sockets += [client, server := socket.socket(socket.AF_UNIX)]
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                server.connect(self._server.socket_path)
                for ends in ((client, server, client), (server, client, client)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target, client):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.spoil(data, target is client):
                target.sendall(data)
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
