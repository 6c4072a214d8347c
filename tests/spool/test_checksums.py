import hashlib
import os

import pytest

from qyard.spool import checksums
from qyard.spool.checksums import Checksums


@pytest.fixture
def readings(monkeypatch):
    real, made = checksums.digests_of, []
    monkeypatch.setattr(checksums, "digests_of", lambda *given: made.append(1) or real(*given))
    return made


def digest(memory, path):
    known = Checksums(str(memory))
    found = known.of(str(path), ["sha256"])[1]["sha256"]
    known.save()
    return found


def test_edits_in_quick_succession_are_all_seen(tmp_path):
    """Most fall within one tick of the file system's clock, and keep size and times."""
    for number in range(300):
        (tmp_path / "file").write_bytes(content := b"%05d" % number)
        os.utime(tmp_path / "file", (1, 1))
        assert digest(tmp_path / "memory", tmp_path / "file") == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize(("age_ns", "times_read"), [(0, 2), (10**10, 1)])
def test_only_a_file_that_has_settled_is_remembered(
    tmp_path, monkeypatch, readings, age_ns, times_read
):
    (path := tmp_path / "file").write_text("one")
    monkeypatch.setattr(checksums.time, "time_ns", lambda: path.stat().st_ctime_ns + age_ns)
    assert digest(tmp_path / "memory", path) == digest(tmp_path / "memory", path)
    assert len(readings) == times_read


@pytest.mark.parametrize("junk", ["", "[1]", '{"file": 3}', '{"file": [1, 2, 3]}', "\0"])
def test_a_damaged_memory_costs_only_time(tmp_path, monkeypatch, junk):
    (path := tmp_path / "file").write_text("one")
    monkeypatch.setattr(checksums.time, "time_ns", lambda: 1 << 62)
    right = digest(tmp_path / "memory", path)
    next((tmp_path / "memory").iterdir()).write_text(junk)
    assert digest(tmp_path / "memory", path) == right
