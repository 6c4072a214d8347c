"""From records to the rows that hold them, and back."""

import hashlib
import time
from collections.abc import Iterable

from msgspec.msgpack import Decoder

from qyard.manager.store.database import Row
from qyard.model import records
from qyard.model.attempts import Result
from qyard.model.pilots import PilotRecord
from qyard.model.progress import NodeProgress
from qyard.model.states import LIVE
from qyard.model.variants import encode
from qyard.model.workflow import Workflow

PLAIN_KEY_CHARS = 100

submission = Decoder(records.SubmissionRecord).decode
states = Decoder(records.StatesRecord).decode
job = Decoder(records.JobRecord).decode
node = Decoder(records.NodeRecord).decode
usage = Decoder(records.UsageRecord).decode
delivery = Decoder(records.DeliveryRecord).decode
event = Decoder(records.EventRecord).decode
page = Decoder(records.PageRecord).decode
guest = Decoder(records.GuestRecord).decode
tenure = Decoder(records.TenureRecord).decode
graph = Decoder(Workflow).decode
progress = Decoder(NodeProgress).decode
pilot = Decoder(PilotRecord).decode
result = Decoder(Result).decode


def lookup_key(key: str) -> str:
    """An entry in one of PostgreSQL's indexes has at most 2,704 bytes."""
    if len(key) <= PLAIN_KEY_CHARS:
        return key
    return key[:PLAIN_KEY_CHARS] + hashlib.sha256(key.encode()).hexdigest()


def by_table(batch: Iterable[records.Record]) -> dict[str, list[Row]]:
    """Of the records for one key, the last."""
    latest: dict[str, dict[object, Row]] = {}
    jobs: dict[tuple[int, int], records.JobRecord] = {}
    results: list[Row] = []
    for record in batch:  # The first two kinds are nearly all.
        if type(record) is records.JobRecord:
            jobs[record.cluster, record.proc] = record
        elif type(record) is records.ResultRecord:
            ending = record.result
            results.append(
                (ending.serial, record.cluster, record.proc, record.node, encode(ending))
            )
        else:
            table, key, row = _row(record)
            latest.setdefault(table, {})[key] = row
    tables = {table: list(rows.values()) for table, rows in latest.items()}
    tables["jobs"] = [
        (*key, str(one.state), int(one.placement is not None or one.state in LIVE), encode(one))
        for key, one in jobs.items()
    ]
    return {table: rows for table, rows in (tables | {"results": results}).items() if rows}


def _row(record: records.Record) -> tuple[str, object, Row]:
    """The record's table, what tells it from others in a batch, and its columns."""
    match record:
        case records.SerialRecord(next_serial):
            return "counters", "serial", ("serial", next_serial)
        case records.StatesRecord(cluster, is_live):
            return "states", cluster, (cluster, int(is_live), int(time.time()), 0, encode(record))
        case records.SubmissionRecord(cluster, owner, _, submission):
            key, of_node = lookup_key(submission.key) or None, int(record.node is not None)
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
        case records.LedgerRecord(owner, day, figures):
            return "ledger", (day, owner), (day, owner, *figures)
        case records.AppetiteRecord(day, owner, label, cpus, memory, time_limit_s, figures):
            kind = (day, owner, label, cpus, memory, time_limit_s)
            return "appetites", kind, (*kind, *figures)
        case records.DeliveryRecord(cluster, proc, delivered_at=delivered_at):
            flags = (
                int(not delivered_at),
                int(bool(record.note if delivered_at else record.problem)),
            )
            return "deliveries", (cluster, proc), (cluster, proc, *flags, encode(record))
    raise TypeError(f"no table takes a {type(record).__name__}")
