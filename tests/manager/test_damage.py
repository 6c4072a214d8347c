"""What a crash, a power cut or a bad disk leaves of a store in a file."""

import contextlib
import os
import random
import shutil

import pytest

from qyard.manager.store import Store, high_water
from qyard.manager.store.soundness import require_sound
from qyard.model import records
from qyard.model.errors import RefusedError
from qyard.model.spec import JobSpec, Part, Submission
from qyard.model.states import State

COMMITS = 60


def submission(number):
    job = JobSpec(("echo", "x" * (number * 97 % 6_000)), "/")
    return [
        records.SubmissionRecord(number, "ada", 5, Submission((Part(job),))),
        records.StatesRecord(number, False, {State.CANCELLED: (0, 1)}),
    ]


class Remains:
    """The files as a killed qm leaves them, whose last commit was not yet confirmed."""

    def __init__(self, folder):
        (folder / "live").mkdir()
        Store.create(live := str(folder / "live/store.sqlite"))
        with contextlib.closing(Store(live)) as store:
            for number in range(1, COMMITS + 1):
                store.commit(submission(number))
            self.confirmed_bytes = os.path.getsize(f"{live}-wal")
            mark = (folder / "live/store.sqlite-mark").read_bytes()
            store.commit(submission(COMMITS + 1))
            shutil.copytree(folder / "live", folder / "left")
        self.database = folder / "left/store.sqlite"
        self.log, self.mark = (folder / f"left/store.sqlite-{end}" for end in ("wal", "mark"))
        self.mark.write_bytes(mark)

    def last_cluster(self):
        require_sound(str(self.database))
        with contextlib.closing(Store(str(self.database))) as store:
            return store.last_cluster()

    def assert_named_and_kept(self, finding):
        def contents():
            files = (self.database, self.log, self.mark)
            return {file: file.read_bytes() for file in files if file.exists()}

        before = contents()
        for _ in range(2):
            with pytest.raises(RefusedError, match=finding) as refusal:
                self.last_cluster()
            assert str(self.database) in refusal.value.cause and "salvage" in refusal.value.fix
            assert contents() == before


@pytest.fixture
def remains(tmp_path):
    return Remains(tmp_path)


def zero(path, offset, size=8 << 10):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(size))


@pytest.mark.parametrize("seed", range(6))
def test_a_torn_write_that_nobody_was_told_of_is_no_damage(remains, seed):
    place = random.Random(seed).randrange(remains.confirmed_bytes, remains.log.stat().st_size - 99)
    if seed % 2:
        os.truncate(remains.log, place)
    else:
        zero(remains.log, place, remains.log.stat().st_size - place)
    assert remains.last_cluster() == COMMITS


@pytest.mark.parametrize("left", [None, b"", bytes(30), b"00000000000000009999 00000000\n", "old"])
def test_a_mark_that_a_power_cut_has_left_raises_no_alarm(remains, left):
    if left == "old":
        (mark := high_water.Mark(str(remains.database))).set(3)
        mark.close()
    elif left is None:
        remains.mark.unlink()
    else:
        remains.mark.write_bytes(left)
    assert remains.last_cluster() == COMMITS + 1


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.95])
def test_zeros_in_the_log(remains, share):
    zero(remains.log, int(share * remains.confirmed_bytes))
    remains.assert_named_and_kept(r"commits that it had confirmed, so \S+-wal is damaged")


def test_a_deleted_log(remains):
    remains.log.unlink()
    remains.assert_named_and_kept("-wal is missing")


def test_a_log_that_was_cut_short(remains):
    os.truncate(remains.log, remains.confirmed_bytes - 1)
    remains.assert_named_and_kept("cut short")


def test_an_emptied_database_keeps_its_log(remains):
    os.truncate(remains.database, 0)
    remains.assert_named_and_kept("empty")


def test_a_missing_database(remains):
    remains.database.unlink()
    remains.assert_named_and_kept("missing")


@pytest.mark.parametrize("share", [0.001, 0.5, 0.99])
def test_a_database_that_was_cut_short(remains, share):
    remains.last_cluster()  # Which folds the log in.
    os.truncate(remains.database, int(share * remains.database.stat().st_size))
    remains.assert_named_and_kept("damaged")


def test_zeros_anywhere_in_the_database(remains):
    remains.last_cluster()
    sound = remains.database.read_bytes()
    for offset in range(0, len(sound) - (8 << 10), 3 << 11):
        zero(remains.database, offset)
        remains.assert_named_and_kept("damaged")
        remains.database.write_bytes(sound)
