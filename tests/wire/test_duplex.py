import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from qyard.wire import duplex
from qyard.wire.line import Line


def lines(secrets=("s", "s")):
    ends = [Line(sock) for sock in socket.socketpair()]

    def prove(side):
        try:
            ends[side].prove(secrets[side], calling=not side, private=False)
        except OSError:
            ends[side].close()
            raise

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(prove, (0, 1)))
    return ends


def test_a_line_needs_the_secret():
    with pytest.raises(ConnectionError):
        lines(("s", "other"))


@pytest.mark.parametrize("seed", range(10))
def test_both_directions_arrive_whole_although_the_line_keeps_breaking(seed):
    rng = random.Random(seed)
    chunks = [[rng.randbytes(rng.randrange(1, 30_000)) for _ in range(200)] for _ in "ab"]
    ends = [duplex.Duplex(lambda kind, value: None, lambda: None) for _ in "ab"]
    progress = threading.Semaphore(0)

    def send(side):
        return all(ends[side].send(duplex.STDOUT, data) for data in (*chunks[side], b""))

    def receive(side):
        found = []
        for _, data in ends[side].chunks():
            if not data:
                return found
            found.append(data)
            progress.release()
        return None

    with ThreadPoolExecutor(6) as threads:
        work = [threads.submit(task, side) for task in (receive, send) for side in (0, 1)]
        for is_last in [False] * 8 + [True]:
            pair = lines()
            list(threads.map(duplex.Duplex.attach, ends, pair))
            if not is_last:
                for _ in range(rng.randrange(40)):
                    progress.acquire()
                rng.choice(pair).close()
        assert [done.result() for done in work] == [chunks[1], chunks[0], True, True]
    for end in ends:
        end.close()
