import errno
import hashlib
import os
from pathlib import Path
from random import Random

import pytest

from qyard.model.errors import DamagedError
from qyard.spool.packs import MAX_PACK_BYTES, MAX_PIECES, packs
from qyard.spool.shelf import INDEX, JOBS, Shelf
from qyard.spool.sweeping import sweep

BLOB = Random(0).randbytes(1_000)
DIGEST = hashlib.sha256(BLOB).hexdigest()


@pytest.fixture
def shelf(tmp_path):
    return Shelf(str(tmp_path), "../ann")


def hold(shelf, name):
    shelf.open_hold(path := shelf.path(JOBS, name))
    return path


def send(shelf, into, offset=0, data=BLOB):
    return shelf.receive(into, (DIGEST, len(BLOB), offset, len(data)), memoryview(data), DIGEST)


@pytest.mark.parametrize("seed", range(20))
def test_pieces_may_repeat_overlap_and_outlive_the_manager(tmp_path, shelf, seed):
    rng, into = Random(seed), hold(shelf, "1")
    while not os.listdir(into):
        shelf = rng.choice((shelf, shelf, Shelf(str(tmp_path), shelf.owner)))
        start, so_far = (
            rng.randrange(1_000) * rng.getrandbits(1),
            shelf.received_so_far(DIGEST, 1_000),
        )
        assert send(shelf, into, start, BLOB[start : start + rng.randrange(400)]) == (
            start <= so_far
        )
    assert Path(into, DIGEST).read_bytes() == BLOB
    assert os.listdir(tmp_path) == ["user-..%2Fann"]


def test_bytes_that_are_not_what_they_claim_are_not_kept(shelf):
    with pytest.raises(DamagedError):
        send(shelf, hold(shelf, "1"), data=bytes(1_000))
    assert not [path for path in Path(shelf.root).rglob("*") if path.is_file()]


@pytest.mark.parametrize("can_link", [True, False])
def test_a_blob_lasts_as_long_as_any_hold(shelf, monkeypatch, can_link):
    def refuse(*_):
        raise OSError(errno.EMLINK, "Too many links")

    first, second = hold(shelf, "1"), hold(shelf, "2")
    send(shelf, first)
    if not can_link:
        monkeypatch.setattr(os, "link", refuse)
    assert shelf.obtain(second, DIGEST, 1_000, [shelf.path(INDEX, DIGEST)])
    assert Path(first, DIGEST).samefile(Path(second, DIGEST)) == can_link
    shelf.discard(first)
    assert sweep(shelf, 0, 0) and shelf.read([second], DIGEST, 0, 1_000) == BLOB
    shelf.discard(second)
    assert not sweep(shelf, 0, 0)
    assert not [path for path in Path(shelf.root).rglob("*") if path.is_file()]


@pytest.mark.parametrize("seed", range(20))
def test_packs_cover_each_blob_once_in_order_and_within_their_limits(seed):
    rng = Random(seed)
    sizes = rng.choices((0, 1, 512 << 10, 20 << 20), (5, 50, 2, 1), k=rng.randrange(700))
    reached = {str(number): rng.choice((0, size // 2)) for number, size in enumerate(sizes)}
    spans, seen = [(name, sizes[int(name)], start) for name, start in reached.items()], set()
    for pieces in packs(spans):
        assert len(pieces) <= MAX_PIECES and sum(piece[3] for piece in pieces) <= MAX_PACK_BYTES
        for name, _, offset, length in pieces:
            assert offset == reached[name]
            reached[name] += length
            seen.add(name)
    assert (list(reached.values()), len(seen)) == (sizes, len(sizes))
