"""The tables, in SQL that both databases take.

Columns are INTEGER, TEXT or BLOB. A table that is added here needs its line in `TABLES`.
"""

from typing import NamedTuple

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
    CREATE TABLE states (
        cluster INTEGER PRIMARY KEY, live INTEGER NOT NULL, changed_at INTEGER NOT NULL,
        stage INTEGER NOT NULL, record BLOB NOT NULL);
    CREATE INDEX ended_states ON states (stage, changed_at, cluster) WHERE live = 0;
    CREATE INDEX live_states ON states (cluster) WHERE live = 1;
    CREATE TABLE jobs (
        cluster INTEGER, proc INTEGER, state TEXT NOT NULL, live INTEGER NOT NULL,
        record BLOB NOT NULL, PRIMARY KEY (cluster, proc)) WITHOUT ROWID;
    CREATE TABLE results (
        serial INTEGER PRIMARY KEY, cluster INTEGER NOT NULL, proc INTEGER NOT NULL,
        node TEXT NOT NULL, record BLOB NOT NULL);
    CREATE INDEX results_by_cluster ON results (cluster);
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
    """
    CREATE TABLE ledger (
        day INTEGER, owner TEXT, runs INTEGER NOT NULL, failed INTEGER NOT NULL,
        cpu_ms INTEGER NOT NULL, used_cpu_ms INTEGER NOT NULL, gpu_ms INTEGER NOT NULL,
        memory_mib_s INTEGER NOT NULL, PRIMARY KEY (day, owner)) WITHOUT ROWID;
    CREATE TABLE appetites (
        day INTEGER, owner TEXT, label TEXT, cpus INTEGER, memory INTEGER, time_limit INTEGER,
        succeeded INTEGER NOT NULL, peak_kib INTEGER NOT NULL, longest_ms INTEGER NOT NULL,
        millicpus INTEGER NOT NULL, ran_out INTEGER NOT NULL, cluster INTEGER NOT NULL,
        PRIMARY KEY (day, owner, label, cpus, memory, time_limit)) WITHOUT ROWID;
    """,
)
FORMAT_VERSION = len(MIGRATIONS)


class Table(NamedTuple):
    key: tuple[str, ...]  # Its first columns.
    replaced: tuple[str, ...] = ()  # By a later row for the same key. With none, that is an error.
    passing: bool = False  # A row without a record is deleted.
    summed: tuple[str, ...] = ()  # A later row adds to these,
    highest: tuple[str, ...] = ()  # and raises these.


TABLES = {
    "counters": Table(("name",), ("value",)),
    "submissions": Table(("cluster",)),
    "states": Table(("cluster",), ("live", "changed_at", "stage", "record")),
    "jobs": Table(("cluster", "proc"), ("state", "live", "record")),
    "results": Table(("serial",)),
    "nodes": Table(("name",), ("record",)),
    "usage": Table(("owner",), ("record",)),
    "ledger": Table(
        ("day", "owner"),
        summed=("runs", "failed", "cpu_ms", "used_cpu_ms", "gpu_ms", "memory_mib_s"),
    ),
    "appetites": Table(
        ("day", "owner", "label", "cpus", "memory", "time_limit"),
        summed=("succeeded",),
        highest=("peak_kib", "longest_ms", "millicpus", "ran_out", "cluster"),
    ),
    "deliveries": Table(("cluster", "proc"), ("pending", "noted", "record")),
    "events": Table(("cluster", "number"), ("record",), passing=True),
    "graphs": Table(("cluster",)),
    "pilots": Table(("name",), ("record",), passing=True),
    "guests": Table(("serial",), ("record",), passing=True),
    "tenure": Table(("one",), ("record",)),
    "progress": Table(("cluster", "place"), ("record",)),
    "pages": Table(("cluster",), ("record",), passing=True),
}
