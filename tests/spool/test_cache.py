import hashlib
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from qyard.model.errors import DamagedError
from qyard.spool.cache import Cache


class Source:
    def __init__(self, *sizes):
        made = (Random(number).randbytes(size) for number, size in enumerate(sizes))
        self.blobs = {hashlib.sha256(blob).hexdigest(): blob for blob in made}
        self.sent = []

    def __call__(self, pieces):
        self.sent += pieces
        return b"".join(self.blobs[digest][at : at + length] for digest, _, at, length in pieces)

    def get(self, cache, *digests, owner="ann", fetch=None):
        sizes = {digest: len(self.blobs[digest]) for digest in digests}
        for digest, descriptor in cache.open(owner, sizes, fetch or self).items():
            with open(descriptor, "rb") as file:
                assert file.read() == self.blobs[digest]

    def fetches(self):
        return Counter(digest for digest, _, offset, _ in self.sent if not offset)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("limit", [0, 50_000, 10**9])
def test_many_threads_get_the_right_bytes_within_the_bound(tmp_path, seed, limit):
    rng = Random(seed)
    source = Source(*(rng.choice((0, 10, 20_000, 90_000)) for _ in range(12)))
    cache, digests = Cache(str(tmp_path), limit), list(source.blobs)
    wishes = [rng.sample(digests, rng.randint(1, 3)) for _ in range(80)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda wish: source.get(cache, *wish), wishes))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= limit
    assert limit < 10**9 or set(source.fetches().values()) == {1}


def test_the_least_recently_used_goes_and_an_oversize_one_displaces_nothing(tmp_path):
    source, cache = Source(40, 40, 40, 500), Cache(str(tmp_path), 100)
    a, b, c, huge = source.blobs
    for digest in (a, b, a, huge, c, a, c, b):
        source.get(cache, digest)
    assert source.fetches() == {a: 1, b: 2, c: 1, huge: 1}


def test_it_outlives_its_process_and_is_not_shared_between_owners(tmp_path):
    source = Source(40)
    for owner in ("ann", "ann", "bob"):
        source.get(Cache(str(tmp_path), 100), *source.blobs, owner=owner)
    assert source.fetches().total() == 2


def test_a_broken_fetch_is_resumed_and_wrong_bytes_are_never_given_out(tmp_path):
    def breaks(pieces):
        if source.sent:
            raise KeyboardInterrupt
        return source(pieces)

    source, cache = Source(3_000_000, 10), Cache(str(tmp_path), 10**9)
    large, small = source.blobs
    with pytest.raises(KeyboardInterrupt):
        source.get(cache, large, fetch=breaks)
    source.get(cache, large)
    assert sum(length for *_, length in source.sent) == 3_000_000
    with pytest.raises(DamagedError):
        source.get(cache, small, fetch=lambda pieces: bytes(10))
    assert len(os.listdir(tmp_path)) == 1
