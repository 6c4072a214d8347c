"""What is asked of the store, in the same words for both databases."""

import secrets
from collections.abc import Iterable, Iterator, Sequence

from qyard.manager.store import history, rows
from qyard.manager.store.database import DamagedStoreError, Row, connect
from qyard.manager.store.recall import recall
from qyard.manager.store.tables import write_rows
from qyard.model import records
from qyard.model.attempts import Result
from qyard.model.pilots import PilotRecord
from qyard.model.progress import NodeProgress
from qyard.model.ranges import RangeSet
from qyard.model.workflow import Workflow


class Store:
    """One connection, for one thread at a time."""

    def __init__(self, where: str, *, create: bool = False, epoch: int = 0) -> None:
        self.database = connect(where, create=create, epoch=epoch)

    @classmethod
    def create(cls, where: str) -> None:
        database = cls(where, create=True).database
        # A node that once served another pool must not confuse that one's attempts with ours.
        first = (1 + secrets.randbelow(1 << 20)) << 40
        query = "INSERT INTO counters VALUES ('serial', ?) ON CONFLICT DO NOTHING"
        database.write(lambda: database.execute(query, (first,)))
        database.close()

    def close(self) -> None:
        self.database.close()

    def commit(self, batch: Iterable[records.Record]) -> None:
        """Writes all of the batch or none of it, and returns when it is on the disk."""
        tables = rows.by_table(batch)

        def work() -> None:
            for table, latest in tables.items():
                write_rows(self.database, table, latest)

        self.database.write(work)

    def recover(self) -> records.Recovered:
        serial = self._one("SELECT value FROM counters WHERE name = 'serial'")
        if not serial:
            raise DamagedStoreError("it has been emptied")
        live = self._all("SELECT cluster FROM states WHERE live = 1")
        clusters = tuple(recall(self.database, (number for (number,) in live)))
        parents = {one.cluster for stored in clusters for one in stored.record.submission.after}
        ended = tuple(recall(self.database, parents - {number for (number,) in live}))
        nodes = (rows.node(blob) for (blob,) in self.database.execute("SELECT record FROM nodes"))
        usage = tuple(
            rows.usage(blob) for (blob,) in self.database.execute("SELECT record FROM usage")
        )
        known = tuple(node for node in nodes if node.key)
        return records.Recovered(serial[0], clusters, known, usage, ended)

    def cluster(self, cluster: int) -> records.StoredCluster | None:
        return next(recall(self.database, [cluster]), None)

    def jobs(self, cluster: int, procs: RangeSet) -> list[records.JobRecord]:
        query = "SELECT record FROM jobs WHERE cluster = ? AND proc >= ? AND proc < ?"
        found = (self._all(query, (cluster, *span)) for span in procs.spans())
        return [rows.job(blob) for span in found for (blob,) in span]

    def states(self, cluster: int) -> records.StatesRecord | None:
        row = self._one("SELECT record FROM states WHERE cluster = ?", (cluster,))
        return rows.states(row[0]) if row else None

    def deliveries(
        self, cluster: int, procs: RangeSet, *, noted_at_most: int | None = None
    ) -> list[records.DeliveryRecord]:
        """All of them, or the first few that have something to tell."""
        query = "SELECT record FROM deliveries WHERE cluster = ? AND proc >= ? AND proc < ?"
        query += "" if noted_at_most is None else f" AND noted = 1 LIMIT {noted_at_most:d}"
        found = (self._all(query, (cluster, *span)) for span in procs.spans())
        return [rows.delivery(blob) for span in found for (blob,) in span][:noted_at_most]

    def undelivered(self) -> Iterator[tuple[str, str, int, int]]:
        """Owner, courier, cluster and proc."""
        for (blob,) in self.database.execute("SELECT record FROM deliveries WHERE pending = 1"):
            record = rows.delivery(blob)
            yield record.owner, record.courier, record.cluster, record.proc

    def events(self, cluster: int, first: int, limit: int) -> list[records.EventRecord]:
        query = "SELECT record FROM events WHERE cluster = ? AND number >= ? ORDER BY number"
        found = self._all(f"{query} LIMIT ?", (cluster, first, limit))
        return [rows.event(blob) for (blob,) in found]

    def unwritten(self) -> Iterator[records.SubmissionRecord | records.EventRecord]:
        """Each submission that has events, and then those."""
        query = "SELECT record FROM submissions WHERE cluster IN (SELECT cluster FROM events)"
        for (blob,) in self.database.execute(query):
            yield (record := rows.submission(blob))
            of_one = "SELECT record FROM events WHERE cluster = ? ORDER BY number"
            yield from (
                rows.event(event) for (event,) in self.database.execute(of_one, (record.cluster,))
            )

    def pages(self) -> list[records.PageRecord]:
        return [rows.page(blob) for (blob,) in self.database.execute("SELECT record FROM pages")]

    def pilots(self) -> list[PilotRecord]:
        return [rows.pilot(blob) for (blob,) in self.database.execute("SELECT record FROM pilots")]

    def guests(self) -> list[records.GuestRecord]:
        return [rows.guest(blob) for (blob,) in self.database.execute("SELECT record FROM guests")]

    def tenure(self) -> records.TenureRecord | None:
        row = self._one("SELECT record FROM tenure")
        return rows.tenure(row[0]) if row else None

    def graph(self, cluster: int) -> tuple[Workflow, dict[int, NodeProgress]]:
        query = "SELECT record FROM {} WHERE cluster = ?"
        (blob,) = self._one(query.format("graphs"), (cluster,))
        found = self._all(query.format("progress"), (cluster,))
        return rows.graph(blob), {
            row.place: row for row in (rows.progress(one) for (one,) in found)
        }

    def mark(self) -> int:
        """What tells this pool from others: the random part of its serials."""
        query = "SELECT value FROM counters WHERE name = 'serial'"
        return int(self._one(query)[0]) >> 40

    def result(self, cluster: int, proc: int, serial: int) -> Result | None:
        query = "SELECT record FROM results WHERE serial = ? AND cluster = ? AND proc = ?"
        row = self._one(query, (serial, cluster, proc))
        return rows.result(row[0]) if row else None

    def cluster_with_key(self, owner: str, key: str) -> int | None:
        query = "SELECT cluster FROM submissions WHERE owner = ? AND key = ?"
        row = self._one(query, (owner, rows.lookup_key(key)))
        return int(row[0]) if row else None

    def last_cluster(self, owner: str | None = None) -> int:
        """Even if it is no longer kept. Of an owner: not what their workflows have submitted."""
        own = "INDEXED BY own_submissions WHERE owner = ? AND of_node = 0"
        condition, values = ("", ()) if owner is None else (own, (owner,))
        query = f"SELECT max(cluster) FROM submissions {condition}"
        gone = (history.DROPPED, history.SKIPPED) if owner is None else (history.LAST_OF + owner,)
        kept = int(self._one(query, values)[0] or 0)
        return max(kept, *(history.counter(self.database, name) for name in gone))

    def clusters_from(self, first: int, owner: str | None, limit: int) -> list[int]:
        condition, values = ("", ()) if owner is None else ("AND owner = ?", (owner,))
        query = f"SELECT cluster FROM submissions WHERE cluster >= ? {condition} ORDER BY cluster"
        found = self._all(f"{query} LIMIT ?", (first, *values, limit))
        return [cluster for (cluster,) in found]

    def _all(self, query: str, values: Sequence[object] = ()) -> list[Row]:
        return list(self.database.execute(query, values))

    def _one(self, query: str, values: Sequence[object] = ()) -> Row:
        """Empty if there is none."""
        found = self._all(query, values)
        return found[0] if found else ()
