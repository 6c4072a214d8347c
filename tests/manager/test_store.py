import asyncio
import contextlib
import re
import sqlite3
import threading

import pytest
from msgspec.structs import replace

from qyard.manager.journal import Journal
from qyard.manager.store import Store, history, reports
from qyard.manager.store.schema import FORMAT_VERSION, MIGRATIONS, TABLES
from qyard.manager.store.tables import ROWS_PER_PAGE, read_rows, write_rows
from qyard.model import records
from qyard.model.attempts import Result
from qyard.model.changes import Changes
from qyard.model.errors import RefusedError
from qyard.model.limits import MAX_NAME_CHARS
from qyard.model.ranges import RangeSet
from qyard.model.spec import JobSpec, Part, Submission
from qyard.model.states import Outcome, State
from qyard.model.text import portable
from qyard.model.transfer import Entry

SUBMISSION = records.SubmissionRecord(
    1, "ada", 5, Submission((Part(JobSpec(("true",), "/"), repeat=300),), key="k")
)
ALL_IDLE = records.StatesRecord(1, True, {State.IDLE: (0, 300)})


@pytest.fixture
def path(tmp_path):
    Store.create(made := str(tmp_path / "store.sqlite"))
    return made


@pytest.fixture(params=["sqlite", "postgres"])
def where(request):
    if request.param == "sqlite":
        return request.getfixturevalue("path")
    server = request.getfixturevalue("postgres")
    Store.create(url := server.url(server.new_database()))
    return url


@pytest.fixture
def store(where):
    with contextlib.closing(Store(where)) as opened:
        yield opened


def test_it_is_in_wal_mode_with_full_sync(path, request):
    request.addfinalizer((store := Store(path)).close)
    assert store.database.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    assert store.database.execute("PRAGMA synchronous").fetchone() == (2,)


def test_recovery_loads_the_live_jobs_and_only_ranges_of_the_others(store, where):
    placed = [
        records.JobRecord(1, p, State.IDLE, records.Placement(p, "n", "i")) for p in range(201)
    ]
    done = [records.JobRecord(1, proc, State.DONE) for proc in range(200)]
    nodes = [records.NodeRecord("n", b"key", 5), records.NodeRecord("forgotten", b"", 0)]
    store.commit([SUBMISSION, ALL_IDLE, *placed, *done[:77], *nodes, records.SerialRecord(9)])
    store.commit(done[77:])
    with contextlib.closing(Store(where)) as reopened:
        recovered = reopened.recover()
        assert reopened.jobs(1, RangeSet.of([3, 199, 250])) == [done[3], done[199]]
        assert [reopened.cluster_with_key(owner, "k") for owner in ("ada", "bob")] == [1, None]
    (cluster,) = recovered.clusters
    assert (cluster.record, cluster.jobs) == (SUBMISSION, (placed[200],))
    assert (cluster.newer[State.DONE], cluster.newer[State.IDLE]) == ((0, 200), (200, 201))
    assert (recovered.next_serial, recovered.nodes) == (9, (nodes[0],))


def test_a_second_result_for_an_attempt_undoes_its_whole_batch(store):
    result = records.ResultRecord(1, 0, "n", Result(7, Outcome.EXITED, kept=(b"out", 99_999)))
    store.commit([result])
    with pytest.raises(store.database.errors, match=r"(?i)unique"):
        store.commit([SUBMISSION, ALL_IDLE, result])
    assert store.last_cluster() == 0
    assert (store.result(1, 0, 7), store.result(2, 0, 7)) == (result.result, None)


def test_a_newer_missing_or_damaged_store_is_refused_and_kept(path, tmp_path):
    with contextlib.closing(sqlite3.connect(path)) as raw:
        raw.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(RefusedError, match="upgrade"):
        Store(path)
    (damaged := tmp_path / "damaged").write_bytes(b"x" * 5000)
    for bad in (damaged, tmp_path / "missing"):
        with pytest.raises(RefusedError, match="cannot open the store"):
            Store(str(bad))
    assert damaged.read_bytes() == b"x" * 5000 and not (tmp_path / "missing").exists()


def test_nothing_queued_behind_a_record_happens_before_its_commit(store):
    disk, batches, happened = threading.Semaphore(0), [], []

    class SlowStore:
        database = store.database

        def commit(self, batch):
            disk.acquire()
            store.commit(batch)

    async def scenario():
        journal = Journal(SlowStore(), batches.append)
        journal.save(SUBMISSION)
        journal.then(lambda: happened.append(store.last_cluster()))
        journal.flush()
        journal.then(lambda: happened.append("needs no record of its own"))
        for record in (ALL_IDLE, records.SerialRecord(1)):
            journal.save(record)
            journal.flush()
        waiting = asyncio.ensure_future(journal.durable())
        await asyncio.sleep(0)
        assert happened == [] and not waiting.done()
        disk.release(2)
        await waiting

    asyncio.run(scenario())
    assert happened == [1, "needs no record of its own"]
    assert [len(batch) for batch in batches] == [1, 2]


def test_usage_edits_and_pending_deliveries_come_back(store):
    edited = replace(ALL_IDLE, edits=((Changes({"memory": 8}, priority=0), (3, 9)),))
    usage = records.UsageRecord("ada", 1.5, 7)
    parcel = Entry("", "tree", "0" * 64, 2)
    waiting = [records.DeliveryRecord(1, proc, "ada", "desk", proc, parcel) for proc in range(3)]
    delivered = replace(waiting[1], delivered_at=9, note="renamed")
    store.commit([SUBMISSION, edited, usage, *waiting])
    store.commit([delivered])
    recovered = store.recover()
    assert (recovered.usage, recovered.clusters[0].states) == ((usage,), edited)
    assert list(store.undelivered()) == [("ada", "desk", 1, 0), ("ada", "desk", 1, 2)]
    assert store.deliveries(1, RangeSet.span(0, 3), noted_at_most=5) == [delivered]


def test_the_ledger_adds_up_and_never_overflows(store):
    def commit(figure):
        appetite = records.AppetiteRecord(7, "ada", "fit", 1, 2, 3, [figure] * 6)
        store.commit([records.LedgerRecord("ada", 7, [figure] * 6), appetite])
        return [[*store.database.execute(f"SELECT * FROM {t}")] for t in ("ledger", "appetites")]

    commit(5)
    assert commit(3) == [[(7, "ada", *[8] * 6)], [(7, "ada", "fit", 1, 2, 3, 8, *[5] * 5)]]
    assert commit(1 << 62)[0] == commit(1 << 62)[0] == [(7, "ada", *[8 + (1 << 62)] * 6)]
    assert history.days_of_appetites(store.database, 8 * 86_400 - 1) == []
    assert history.days_of_appetites(store.database, 8 * 86_400) == [(7,)]


def test_every_row_of_every_table_can_be_copied(store, tmp_path):
    jobs = [records.JobRecord(1, proc, State.DONE) for proc in range(ROWS_PER_PAGE + 9)]
    store.commit([SUBMISSION, ALL_IDLE, *jobs, records.NodeRecord("n", b"key", 5)])
    with contextlib.closing(Store(str(tmp_path / "copy"), create=True)) as copy:

        def work():
            for table in TABLES:
                for page in read_rows(store.database, table):
                    write_rows(copy.database, table, page)

        with store.database.snapshot():
            copy.database.write(work)
        assert copy.recover() == store.recover()
        assert copy.jobs(1, RangeSet.span(0, len(jobs))) == jobs
    assert set(TABLES) == set(re.findall(r"CREATE TABLE (\w+)", "".join(MIGRATIONS)))


def test_any_text_is_a_key_and_comes_back_as_it_was(store):
    noise = "".join(chr(0x10000 + n * 7919 % 0xFFFF) for n in range(MAX_NAME_CHARS - 1))
    keys = ["a\0b", "a\0c", "a", "a\\x00b", "é€", "'; --?$1%s", noise + "a", noise + "b"]
    keys.append(portable("caf\udce9"))
    for number, key in enumerate(keys, 1):
        submission = replace(SUBMISSION.submission, key=key)
        store.commit([replace(SUBMISSION, cluster=number, owner="zoë", submission=submission)])
    assert [store.cluster_with_key("zoë", key) for key in keys] == [*range(1, len(keys) + 1)]
    (page,) = read_rows(store.database, "submissions")
    assert [row[1:3] for row in page[:6]] == [("zoë", key) for key in keys[:6]]
    assert (store.last_cluster("zoë"), store.last_cluster("zoe")) == (len(keys), 0)
    assert store.clusters_from(3, "zoë", 2) == store.clusters_from(3, None, 2) == [3, 4]


def test_what_passes_is_kept_until_its_record_is_empty(store):
    guests = [records.GuestRecord((1 << 60) + n, 1) for n in range(100)]
    page, tenure = records.PageRecord(1, "ticket"), records.TenureRecord("boot", 1, 2.5, ("a",))
    store.commit([*guests, page, replace(tenure, until_ms=0)])
    assert store.pages() == [page]
    store.commit([*(replace(one, cluster=0) for one in guests[1:]), records.PageRecord(1), tenure])
    assert (store.guests(), store.pages(), store.tenure()) == (guests[:1], [], tenure)
    assert 0 < store.mark() <= 1 << 20


def test_a_snapshot_does_not_see_what_is_written_meanwhile(store, where):
    with contextlib.closing(Store(where)) as reader:
        with reader.database.snapshot():
            assert reader.last_cluster() == 0
            store.commit([SUBMISSION])
            assert reader.last_cluster() == 0
        assert reader.last_cluster() == 1


def test_an_ended_submission_can_be_dropped_stage_by_stage(store):
    result = records.ResultRecord(1, 0, "n", Result(7, Outcome.EXITED))
    ended, database = records.StatesRecord(1, False, {State.DONE: (0, 300)}), store.database
    store.commit([SUBMISSION, ended, records.JobRecord(1, 0, State.DONE), result])
    page = history.ended(database, history.Stage.WHOLE, 1 << 40, (0, 0))
    assert history.awaited(database, [1]) == history.awaited(database, []) == set()
    database.write(lambda: history.advance(database, page, history.Stage.LOSING_OUTPUT))
    assert [serial for serial, _ in history.results(database, [1])] == [7]
    database.write(lambda: history.advance(database, page, history.Stage.WITHOUT_OUTPUT))
    database.write(lambda: (history.withdraw(database, page), history.erase_some(database, [1])))
    assert (store.states(1), store.jobs(1, RangeSet.of([0]))) == (None, [])
    assert store.last_cluster() == store.last_cluster("ada") == 1


def test_the_newest_submissions_are_found_behind_those_of_many_nodes(store):
    def submission(number):
        node = records.NodeOf(5, number, "n", 1) if 5 < number < 2_100 else None
        owner, plain = ("ada", "bob")[number % 2], replace(SUBMISSION.submission, key=f"{number}")
        made = replace(SUBMISSION, cluster=number, owner=owner, submission=plain, node=node)
        return made, replace(ALL_IDLE, cluster=number)

    store.commit([record for number in range(1, 2_101) for record in submission(number)])
    assert reports.newest(None, 1 << 62, 4, store) == [2_100, 5, 4, 3]
    assert reports.newest(None, 3, 4, store) == [2, 1]
    assert reports.newest("ada", 1 << 62, 4, store) == [2_100, 4, 2]


def test_a_jobs_results_are_found_in_stretches_among_those_of_others(store, monkeypatch):
    monkeypatch.setattr(reports, "RESULTS_PER_STRETCH", 4)
    first = 1 << 61
    results = [Result(first + n, Outcome.EXITED) for n in range(40)]
    ends = [records.ResultRecord(1, n % 7, "n", result) for n, result in enumerate(results)]
    store.commit([SUBMISSION, ALL_IDLE, *ends])
    found, before = [], first + 38
    while before:
        more, before = reports.earlier_results(1, 3, before, 50, store)
        found += (result.serial - first for _, result in more)
    assert found == [31, 24, 17, 10, 3]
