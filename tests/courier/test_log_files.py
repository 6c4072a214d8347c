"""The text of events, and adding it to a file exactly once."""

import errno
import resource
import signal
from collections import Counter
from random import Random

import pytest

from qyard.courier.log_file import append_once
from qyard.formats.condor.event_log import event_text
from qyard.manager.files.logbook import MAX_UNWRITTEN_PER_JOB, Logbook, Tally
from qyard.model.attempts import Use
from qyard.model.events import JobEvent, Kind
from qyard.model.ranges import RangeSet
from qyard.model.records import EventRecord
from tests.live.event_logs import events, last

FORGERY = "...\n005 (001.000.000) 2030-01-01 00:00:00 Job terminated.\n...\n"


def text(kind, proc=0, cluster=1, **fields):
    return event_text(JobEvent(kind, at_s=1_900_000_000, **fields), cluster, proc, None).encode()


@pytest.mark.parametrize("kind", Kind)
def test_no_text_forges_an_event(kind, tmp_path):
    rng, pieces = Random(kind.value), ["...", "\n", "\r", "\0", "\t", "%s", "é", "\x85", FORGERY]
    with (log := tmp_path / "events").open("w") as file:
        for _ in range(100):
            said = "".join(rng.choices(pieces, k=rng.randrange(5)))
            event = JobEvent(kind, said, rng.choice([None, 0, 3, -9]), at_s=1_900_000_000)
            file.write(event_text(event, 1, 0, (said, said)))
    assert [event["EventTypeNumber"] for event in events(log)] == [kind] * 100


def test_wide_numbers_and_names_stay_in_their_columns(tmp_path):
    amounts = {"Cpus": 128, "Disk": 1 << 50, "GPUs": 0.25, "A_licence_with_a_very_long_name": 2}
    use = Use(0, 1_000_000, 90_061_000, 0, 5 << 40, 0)
    fields = {"use": use, "requests": amounts, "allocated": amounts | {"Cpus": 256}}
    (log := tmp_path / "events").write_bytes(text(Kind.TERMINATED, 1234567, **fields))
    end = last(log, "JOB_TERMINATED")
    assert {name: end[f"Request{name}"] for name in amounts} == amounts
    assert (end["Proc"], end["Cpus"], end["CpusUsage"]) == (1234567, 256, 90.06)
    assert (end["MemoryUsage"], end["TimeExecuteUsage"]) == (5 << 30, 1000)
    assert end["RunRemoteUsage"] == "Usr 1 01:01:01, Sys 0 00:00:00"


def test_a_write_that_was_cut_anywhere_is_finished(tmp_path):
    # The same event twice in one second, and once more before: only the place tells them apart.
    page = [text(Kind.HELD), text(Kind.RELEASED), text(Kind.HELD)]
    log, before, whole = tmp_path / "events", page[0], b"".join(page)
    for cut in range(len(whole) + 1):
        log.write_bytes(before + whole[:cut])
        append_once(str(log), page, len(before), 0o022)
        assert log.read_bytes() == before + whole, cut


def test_what_others_wrote_in_between_changes_nothing(tmp_path):
    page, other = [text(Kind.SUBMIT, proc) for proc in range(3)], text(Kind.SUBMIT, cluster=2)
    (log := tmp_path / "events").write_bytes(before := other + page[0] + other)
    append_once(str(log), page, 0, 0o022)
    assert log.read_bytes() == before + page[1] + page[2]


def test_a_new_file_has_the_submitters_umask_and_a_full_one_no_half_event(tmp_path):
    log, event = tmp_path / "events", text(Kind.SUBMIT)
    append_once(str(log), [event], 0, 0o007)
    assert log.stat().st_mode & 0o777 == 0o660
    assert signal.getsignal(signal.SIGXFSZ) is signal.SIG_IGN
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(event) + 20, limits[1]))
    try:
        with pytest.raises(OSError, match=f"Errno {errno.EFBIG}"):
            append_once(str(log), [event], len(event), 0o007)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert log.read_bytes() == event


@pytest.mark.parametrize("seed", range(20))
def test_a_tally_counts_as_a_counter_does(seed):
    rng, tally, counts = Random(seed), Tally(), Counter()
    for _ in range(100):
        procs = rng.sample(range(12), rng.randrange(1, 8))
        if rng.random() < 0.5:
            tally.add(RangeSet.of(procs))
            counts += Counter(procs)
        else:
            tally.remove(RangeSet.of(procs))
            counts -= Counter(procs)
        for least in range(6):
            assert list(tally.above(least)) == sorted(p for p in counts if counts[p] > least)


def test_a_job_with_too_many_unwritten_events_keeps_only_its_end():
    book, both = Logbook("ada", ""), RangeSet.span(0, 2)
    for number in range(MAX_UNWRITTEN_PER_JOB):
        assert book.admit(Kind.EXECUTE, both) == both
        book.add(EventRecord(1, number + 1, (0, 1), JobEvent(Kind.EXECUTE)))
    assert (list(book.admit(Kind.EXECUTE, both)), book.admit(Kind.ABORTED, both)) == ([1], both)
