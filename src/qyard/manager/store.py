"""The pool's durable state, in SQLite. Each `Store` is one connection, for one thread at a time."""

import os
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote

from msgspec.msgpack import Decoder, encode

from qyard.model import records
from qyard.model.attempts import Result
from qyard.model.errors import RefusedError
from qyard.model.pilots import PilotRecord
from qyard.model.progress import NodeProgress
from qyard.model.ranges import RangeSet
from qyard.model.states import LIVE, State
from qyard.model.workflow import Workflow

# Entry n leads from format n to format n + 1. Never edit one that has been released.
MIGRATIONS = (
    """
    CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
    CREATE TABLE submissions (
        cluster INTEGER PRIMARY KEY, owner TEXT NOT NULL, key TEXT,
        of_node INTEGER NOT NULL, record BLOB NOT NULL);
    CREATE UNIQUE INDEX submissions_by_key ON submissions (owner, key);
    CREATE INDEX submissions_by_owner ON submissions (owner, cluster);
    CREATE INDEX own_submissions ON submissions (owner, cluster) WHERE of_node = 0;
    CREATE TABLE states (cluster INTEGER PRIMARY KEY, live INTEGER NOT NULL, record BLOB NOT NULL);
    CREATE INDEX live_states ON states (cluster) WHERE live = 1;
    CREATE TABLE jobs (
        cluster INTEGER, proc INTEGER, state TEXT NOT NULL, live INTEGER NOT NULL,
        record BLOB NOT NULL, PRIMARY KEY (cluster, proc)) WITHOUT ROWID;
    CREATE TABLE results (
        serial INTEGER PRIMARY KEY, cluster INTEGER NOT NULL, proc INTEGER NOT NULL,
        node TEXT NOT NULL, record BLOB NOT NULL);
    CREATE TABLE nodes (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE usage (owner TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE deliveries (
        cluster INTEGER, proc INTEGER, pending INTEGER NOT NULL, noted INTEGER NOT NULL,
        record BLOB NOT NULL, PRIMARY KEY (cluster, proc)) WITHOUT ROWID;
    CREATE INDEX pending_deliveries ON deliveries (cluster, proc) WHERE pending = 1;
    CREATE INDEX noted_deliveries ON deliveries (cluster, proc) WHERE noted = 1;
    CREATE TABLE events (
        cluster INTEGER, number INTEGER, record BLOB, PRIMARY KEY (cluster, number)) WITHOUT ROWID;
    CREATE TABLE pages (cluster INTEGER PRIMARY KEY, record BLOB);
    CREATE TABLE pilots (name TEXT PRIMARY KEY, record BLOB);
    CREATE TABLE guests (serial INTEGER PRIMARY KEY, record BLOB);
    CREATE TABLE tenure (one INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE graphs (cluster INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE progress (
        cluster INTEGER, place INTEGER, record BLOB NOT NULL,
        PRIMARY KEY (cluster, place)) WITHOUT ROWID;
    """,
)
FORMAT_VERSION = len(MIGRATIONS)

# Every statement gives up the interpreter's lock, and a busy loop is slow to hand it back.
ROWS_PER_STATEMENT = 64

# By table: what a later row for the same key replaces.
_UPSERTS = {
    "counters": "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
    "submissions": "",
    "states": "ON CONFLICT (cluster) DO UPDATE SET live = excluded.live, record = excluded.record",
    "jobs": "ON CONFLICT (cluster, proc) DO UPDATE"
    " SET state = excluded.state, live = excluded.live, record = excluded.record",
    "results": "",  # A second result for one attempt is an error.
    "nodes": "ON CONFLICT (name) DO UPDATE SET record = excluded.record",
    "usage": "ON CONFLICT (owner) DO UPDATE SET record = excluded.record",
    "deliveries": "ON CONFLICT (cluster, proc) DO UPDATE"
    " SET pending = excluded.pending, noted = excluded.noted, record = excluded.record",
    "events": "ON CONFLICT (cluster, number) DO UPDATE SET record = excluded.record",
    "graphs": "",
    "pilots": "ON CONFLICT (name) DO UPDATE SET record = excluded.record",
    "guests": "ON CONFLICT (serial) DO UPDATE SET record = excluded.record",
    "tenure": "ON CONFLICT (one) DO UPDATE SET record = excluded.record",
    "progress": "ON CONFLICT (cluster, place) DO UPDATE SET record = excluded.record",
    "pages": "ON CONFLICT (cluster) DO UPDATE SET record = excluded.record",
}
# In these a row without a record is deleted. The columns of their keys:
_PASSING = {"events": "cluster = ? AND number = ?", "pages": "cluster = ?", "pilots": "name = ?"}
_PASSING["guests"] = "serial = ?"

_submission = Decoder(records.SubmissionRecord).decode
_states = Decoder(records.StatesRecord).decode
_job = Decoder(records.JobRecord).decode
_node = Decoder(records.NodeRecord).decode
_usage = Decoder(records.UsageRecord).decode
_delivery = Decoder(records.DeliveryRecord).decode
_event = Decoder(records.EventRecord).decode
_page = Decoder(records.PageRecord).decode
_guest = Decoder(records.GuestRecord).decode
_tenure = Decoder(records.TenureRecord).decode
_graph = Decoder(Workflow).decode
_progress = Decoder(NodeProgress).decode
_pilot = Decoder(PilotRecord).decode
_result = Decoder(Result).decode


class Store:
    def __init__(self, path: str) -> None:
        try:
            address = f"file:{quote(os.fsencode(path))}?mode=rw"
            self._db = sqlite3.connect(
                address, uri=True, isolation_level=None, check_same_thread=False, timeout=60
            )
            self._db.execute("PRAGMA synchronous = FULL")
            self._migrate(path)
        except sqlite3.Error as error:
            fix = "it was left as it is; restore it from a backup"
            raise RefusedError(f"cannot open the store {path}: {error}", fix=fix) from None

    @classmethod
    def create(cls, path: str) -> None:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        store = cls(path)
        # A node that once served another pool must not confuse that one's attempts with ours.
        first = (1 + secrets.randbelow(1 << 20)) << 40
        store._db.execute("INSERT OR IGNORE INTO counters VALUES ('serial', ?)", (first,))
        store.close()

    def close(self) -> None:
        self._db.close()

    def _migrate(self, path: str) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            cause = f"{path} has format {version}, and this qyard knows up to {FORMAT_VERSION}"
            raise RefusedError(cause, fix="upgrade qyard")
        self._db.execute("PRAGMA journal_mode = WAL")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            self._db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")

    def commit(self, batch: Iterable[records.Record]) -> None:
        """Writes all of the batch or none of it, and returns when it is on the disk."""
        latest: dict[str, dict[object, tuple[object, ...]]] = {table: {} for table in _UPSERTS}
        for record in batch:
            table, key, row = _row(record)
            latest[table][key] = row
        self._db.execute("BEGIN IMMEDIATE")
        try:
            for table, rows in latest.items():
                self._write(table, list(rows.values()))
            self._db.execute("COMMIT")
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    def _write(self, table: str, rows: list[tuple[object, ...]]) -> None:
        if rows and table in _PASSING:
            gone = [row[:-1] for row in rows if row[-1] is None]
            for statement in _chunks(gone):
                condition = " OR ".join([f"({_PASSING[table]})"] * len(statement))
                values = [value for key in statement for value in key]
                self._db.execute(f"DELETE FROM {table} WHERE {condition}", values)
            rows = [row for row in rows if row[-1] is not None]
        for statement in _chunks(rows):
            places = ",".join([f"({','.join('?' * len(rows[0]))})"] * len(statement))
            values = [value for row in statement for value in row]
            self._db.execute(f"INSERT INTO {table} VALUES {places} {_UPSERTS[table]}", values)

    def recover(self) -> records.Recovered:
        serial = self._db.execute("SELECT value FROM counters WHERE name = 'serial'").fetchone()
        if serial is None:
            raise sqlite3.DatabaseError("it has been emptied")
        live = self._db.execute("SELECT cluster FROM states WHERE live = 1").fetchall()
        clusters = tuple(filter(None, (self.cluster(cluster) for (cluster,) in live)))
        parents = {one.cluster for stored in clusters for one in stored.record.submission.after}
        ended = tuple(filter(None, map(self.cluster, parents - {number for (number,) in live})))
        nodes = (_node(blob) for (blob,) in self._db.execute("SELECT record FROM nodes"))
        usage = tuple(_usage(blob) for (blob,) in self._db.execute("SELECT record FROM usage"))
        known = tuple(node for node in nodes if node.key)
        return records.Recovered(serial[0], clusters, known, usage, ended)

    def cluster(self, cluster: int) -> records.StoredCluster | None:
        query = (
            "SELECT submissions.record, states.record FROM submissions JOIN states USING (cluster)"
        )
        if not (row := self._db.execute(f"{query} WHERE cluster = ?", (cluster,)).fetchone()):
            return None
        submission, states = _submission(row[0]), _states(row[1])
        query = "SELECT proc FROM deliveries WHERE cluster = ? AND pending = 1 ORDER BY proc"
        coming = tuple(RangeSet.of(proc for (proc,) in self._db.execute(query, (cluster,))).bounds)
        if not states.live:
            return records.StoredCluster(submission, states, undelivered=coming)
        newer = {state.value: RangeSet() for state in State}
        query = "SELECT proc, state FROM jobs WHERE cluster = ? ORDER BY proc"
        for proc, state in self._db.execute(query, (cluster,)):
            newer[state].add(proc, proc + 1)
        query = "SELECT record FROM jobs WHERE cluster = ? AND live = 1"
        jobs = tuple(_job(blob) for (blob,) in self._db.execute(query, (cluster,)))
        bounds = {State(state): tuple(procs.bounds) for state, procs in newer.items()}
        return records.StoredCluster(submission, states, bounds, jobs, coming)

    def jobs(self, cluster: int, procs: RangeSet) -> list[records.JobRecord]:
        query = "SELECT record FROM jobs WHERE cluster = ? AND proc >= ? AND proc < ?"
        found = (self._db.execute(query, (cluster, *span)).fetchall() for span in procs.spans())
        return [_job(blob) for rows in found for (blob,) in rows]

    def states(self, cluster: int) -> records.StatesRecord | None:
        row = self._db.execute("SELECT record FROM states WHERE cluster = ?", (cluster,)).fetchone()
        return _states(row[0]) if row else None

    def deliveries(
        self, cluster: int, procs: RangeSet, *, noted_at_most: int | None = None
    ) -> list[records.DeliveryRecord]:
        """All of them, or the first few that have something to tell."""
        query = "SELECT record FROM deliveries WHERE cluster = ? AND proc >= ? AND proc < ?"
        query += "" if noted_at_most is None else f" AND noted = 1 LIMIT {noted_at_most:d}"
        found = (self._db.execute(query, (cluster, *span)).fetchall() for span in procs.spans())
        return [_delivery(blob) for rows in found for (blob,) in rows][:noted_at_most]

    def undelivered(self) -> Iterator[tuple[str, str, int, int]]:
        """Owner, courier, cluster and proc."""
        for (blob,) in self._db.execute("SELECT record FROM deliveries WHERE pending = 1"):
            record = _delivery(blob)
            yield record.owner, record.courier, record.cluster, record.proc

    def events(self, cluster: int, first: int, limit: int) -> list[records.EventRecord]:
        query = "SELECT record FROM events WHERE cluster = ? AND number >= ? ORDER BY number"
        rows = self._db.execute(f"{query} LIMIT ?", (cluster, first, limit)).fetchall()
        return [_event(blob) for (blob,) in rows]

    def unwritten(self) -> Iterator[records.SubmissionRecord | records.EventRecord]:
        """Each submission that has events, and then those."""
        query = "SELECT record FROM submissions WHERE cluster IN (SELECT cluster FROM events)"
        for (blob,) in self._db.execute(query):
            yield (record := _submission(blob))
            of_one = "SELECT record FROM events WHERE cluster = ? ORDER BY number"
            yield from (_event(event) for (event,) in self._db.execute(of_one, (record.cluster,)))

    def pages(self) -> list[records.PageRecord]:
        return [_page(blob) for (blob,) in self._db.execute("SELECT record FROM pages")]

    def pilots(self) -> list[PilotRecord]:
        return [_pilot(blob) for (blob,) in self._db.execute("SELECT record FROM pilots")]

    def guests(self) -> list[records.GuestRecord]:
        return [_guest(blob) for (blob,) in self._db.execute("SELECT record FROM guests")]

    def tenure(self) -> records.TenureRecord | None:
        row = self._db.execute("SELECT record FROM tenure").fetchone()
        return _tenure(row[0]) if row else None

    def graph(self, cluster: int) -> tuple[Workflow, dict[int, NodeProgress]]:
        query = "SELECT record FROM {} WHERE cluster = ?"
        (blob,) = self._db.execute(query.format("graphs"), (cluster,)).fetchone()
        rows = self._db.execute(query.format("progress"), (cluster,)).fetchall()
        return _graph(blob), {row.place: row for row in (_progress(one) for (one,) in rows)}

    def mark(self) -> int:
        """What tells this pool from others: the random part of its serials."""
        query = "SELECT value FROM counters WHERE name = 'serial'"
        return int(self._db.execute(query).fetchone()[0]) >> 40

    def result(self, cluster: int, proc: int, serial: int) -> Result | None:
        query = "SELECT record FROM results WHERE serial = ? AND cluster = ? AND proc = ?"
        row = self._db.execute(query, (serial, cluster, proc)).fetchone()
        return _result(row[0]) if row else None

    def cluster_with_key(self, owner: str, key: str) -> int | None:
        query = "SELECT cluster FROM submissions WHERE owner = ? AND key = ?"
        row = self._db.execute(query, (owner, key)).fetchone()
        return int(row[0]) if row else None

    def last_cluster(self, owner: str | None = None) -> int:
        """Of an owner: leaving out what their workflows have submitted."""
        own = "INDEXED BY own_submissions WHERE owner = ? AND of_node = 0"
        condition, values = ("", ()) if owner is None else (own, (owner,))
        query = f"SELECT max(cluster) FROM submissions {condition}"
        return int(self._db.execute(query, values).fetchone()[0] or 0)

    def clusters_from(self, first: int, owner: str | None, limit: int) -> list[int]:
        condition, values = ("", ()) if owner is None else ("AND owner = ?", (owner,))
        query = f"SELECT cluster FROM submissions WHERE cluster >= ? {condition} ORDER BY cluster"
        rows = self._db.execute(f"{query} LIMIT ?", (first, *values, limit)).fetchall()
        return [cluster for (cluster,) in rows]


def _chunks(rows: Sequence[tuple[object, ...]]) -> Iterator[Sequence[tuple[object, ...]]]:
    start = 0
    while start < len(rows):
        # Powers of two, so that few statements need to be compiled and kept.
        count = min(ROWS_PER_STATEMENT, 1 << ((len(rows) - start).bit_length() - 1))
        yield rows[start : start + count]
        start += count


def _row(record: records.Record) -> tuple[str, object, tuple[object, ...]]:
    """The record's table, what tells it from others in a batch, and its columns."""
    match record:
        case records.JobRecord(cluster, proc, state, placement):
            live = int(placement is not None or state in LIVE)
            return "jobs", (cluster, proc), (cluster, proc, state.value, live, encode(record))
        case records.ResultRecord(cluster, proc, node, result):
            return "results", id(record), (result.serial, cluster, proc, node, encode(result))
        case records.SerialRecord(next_serial):
            return "counters", "serial", ("serial", next_serial)
        case records.StatesRecord(cluster, is_live):
            return "states", cluster, (cluster, int(is_live), encode(record))
        case records.SubmissionRecord(cluster, owner, _, submission):
            key, of_node = submission.key or None, int(record.node is not None)
            return "submissions", cluster, (cluster, owner, key, of_node, encode(record))
        case records.EventRecord(cluster, number, bounds):
            blob = encode(record) if bounds else None
            return "events", (cluster, number), (cluster, number, blob)
        case records.PageRecord(cluster, ticket):
            return "pages", cluster, (cluster, encode(record) if ticket else None)
        case NodeProgress(cluster, place):
            return "progress", (cluster, place), (cluster, place, encode(record))
        case records.GraphRecord(cluster, workflow):
            return "graphs", cluster, (cluster, encode(workflow))
        case records.GuestRecord(serial, cluster):
            return "guests", serial, (serial, encode(record) if cluster else None)
        case records.TenureRecord():
            return "tenure", 1, (1, encode(record))
        case records.NodeRecord(name):
            return "nodes", name, (name, encode(record))
        case PilotRecord(name, source, state, pilot):
            return "pilots", name, (name, encode(record) if source or state or pilot else None)
        case records.UsageRecord(owner):
            return "usage", owner, (owner, encode(record))
        case records.DeliveryRecord(cluster, proc, delivered_at=delivered_at):
            flags = (
                int(not delivered_at),
                int(bool(record.note if delivered_at else record.problem)),
            )
            return "deliveries", (cluster, proc), (cluster, proc, *flags, encode(record))
