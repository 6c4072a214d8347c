"""What only a store on a server must bear. tests/manager/test_store.py runs on it too."""

import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from qyard.manager.store import Store
from qyard.manager.store.database import DamagedStoreError, SupersededError
from qyard.manager.store.schema import FORMAT_VERSION
from qyard.model import records
from qyard.model.attempts import Result
from qyard.model.errors import QyardError, RefusedError
from qyard.model.states import Outcome
from qyard.scheduling.succession import Seat, Swap
from tests.postgres import Passage


def result(serial):
    """A second one for its serial would be an error."""
    return records.ResultRecord(1, 0, "n", Result(serial, Outcome.EXITED))


@pytest.fixture
def database(postgres):
    Store.create(postgres.url(name := postgres.new_database()))
    return name


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield lambda made: stack.enter_context(contextlib.closing(made))


def serials(postgres, database):
    return [serial for (serial,) in postgres.sql("SELECT serial FROM results ORDER BY 1", database)]


@pytest.mark.parametrize(
    ("word", "in_answer"),
    [
        (b"BEGIN", False),
        (b"BEGIN", True),
        (b"INTO results", False),
        (b"COMMIT", False),
        (b"COMMIT", True),
    ],
)
def test_a_batch_is_stored_once_wherever_its_connection_breaks(
    postgres, database, closing, word, in_answer
):
    passage, breaks = closing(Passage(postgres)), []
    store = closing(Store(postgres.url(database, passage.place)))
    store.commit([result(1)])

    def spoil(data, is_answer):
        if hit := word in data and is_answer == in_answer and not breaks:
            breaks.append(data)
        return hit

    passage.spoil = spoil
    store.commit([result(2)])
    store.commit([result(3)])
    assert breaks and serials(postgres, database) == [1, 2, 3]


def test_a_crash_of_the_server_loses_nothing_though_its_default_is_not_to_wait(
    postgres, database, closing
):
    writer, reader = (closing(Store(postgres.url(database))) for _ in range(2))
    assert list(writer.database.execute("SHOW synchronous_commit")) == [("on",)]
    writer.commit([result(1)])
    postgres.crash()
    with ThreadPoolExecutor() as threads:
        waiting = [
            threads.submit(writer.commit, [result(2)]),
            threads.submit(reader.result, 1, 0, 1),
        ]
        postgres.start()
    assert [one.result() for one in waiting] == [None, result(1).result]
    assert serials(postgres, database) == [1, 2]


def test_a_server_that_has_gone_back_in_time_is_noticed(postgres, database, closing):
    store = closing(Store(postgres.url(database)))
    store.commit([result(1)])
    postgres.sql("DELETE FROM results; DELETE FROM commits", database)
    with pytest.raises(DamagedStoreError, match="lost writes"):
        store.commit([result(2)])


def test_a_writer_that_stood_still_within_a_transaction_is_shut_out(postgres, database, closing):
    from qyard.manager.store.seat import SeatRow

    url, is_within, may_go_on = postgres.url(database), threading.Event(), threading.Event()
    row, first, second = closing(SeatRow(url)), Seat(1, 0, "a", 9), Seat(2, 0, "b", 9)
    assert row.ask(Swap(Seat(), first)) == first
    assert row.ask(Swap(Seat(), second)) == first
    old = closing(Store(url, epoch=1))
    old.commit([result(1)])

    def stand_still():
        old.database.execute("INSERT INTO results VALUES (2, 1, 0, 'old', '')")
        is_within.set()
        may_go_on.wait()

    with ThreadPoolExecutor() as threads:
        late = threads.submit(old.database.write, stand_still)
        try:
            assert is_within.wait(60) and row.ask(Swap(first, second)) == second
            new = closing(Store(url, epoch=2))
            new.commit([result(2)])
        finally:
            may_go_on.set()
    assert isinstance(late.exception(), SupersededError)
    for attempt in (lambda: old.commit([result(3)]), lambda: Store(url, epoch=1)):
        with pytest.raises(SupersededError):
            attempt()
    assert postgres.sql("SELECT serial, node FROM results", database) == [(1, "n"), (2, "n")]


def test_the_manager_with_the_seat_upgrades_the_first_format(postgres, database, closing):
    closing(Store(url := postgres.url(database))).commit([result(1)])
    postgres.sql("DROP TABLE ledger, appetites", database)
    postgres.sql("UPDATE seat SET format = 1, epoch = 1", database)
    with pytest.raises(RefusedError, match="older format 1"):
        Store(url)
    closing(Store(url, epoch=1)).commit([result(2), records.LedgerRecord("ada", 7, [1] * 6)])
    assert postgres.sql("SELECT format FROM seat", database) == [(FORMAT_VERSION,)]
    assert postgres.sql("SELECT day, runs FROM ledger", database) == [(7, 1)]
    assert serials(postgres, database) == [1, 2]


def test_a_newer_an_empty_and_a_used_database_are_refused(postgres, database):
    with pytest.raises(RefusedError, match="holds a pool already"):
        Store.create(postgres.url(database))
    postgres.sql(f"UPDATE seat SET format = {FORMAT_VERSION + 1}, epoch = 1", database)
    for epoch in (0, 1):
        with pytest.raises(RefusedError, match="upgrade qyard"):
            Store(postgres.url(database), epoch=epoch)
    with pytest.raises(RefusedError, match="holds no pool"):
        Store(postgres.url(empty := postgres.new_database()))
    assert not postgres.sql("SELECT * FROM pg_tables WHERE schemaname = 'public'", empty)


@pytest.mark.parametrize(
    "form",
    [
        "qyard:hun-ter@{}/postgres",
        "qyard@{}/postgres?password=hun-ter",
        "qyard:hun@ter@{}/postgres",
        "qyard:hun/ter@{}/postgres",
        "qyard:12/hun-ter@{}/postgres",
        "qyard:hun%ter@{}/postgres",
        "qyard:hun%00ter@{}/postgres",
        "qyard:hun%ffter@{}/postgres",
        "qyard:hun\udcffter@{}/postgres",
        "qyard:hun ter@{}/postgres",
        "qyard:hun-ter@[{}/postgres",
        "qyard:hun-ter@{}/postgres?nonsense=1",
    ],
)
def test_no_error_shows_the_password(postgres, form):
    place = postgres.url("").rpartition("@")[2].removesuffix("/")
    with pytest.raises(QyardError, match=r"cannot be read|password authentication") as raised:
        Store("postgresql://" + form.format(place))
    assert "hun" not in str(raised.value) and "ter@" not in str(raised.value)


def test_without_psycopg_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(RefusedError, match=r"pip install 'qyard\[postgresql\]'"):
        Store("postgresql://%2Fnonexistent/pool")
