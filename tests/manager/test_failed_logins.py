from collections import defaultdict
from random import Random

import pytest

from qyard.manager.doors import failed_logins
from qyard.manager.doors.failed_logins import Failures, source_of


@pytest.mark.parametrize("seed", range(20))
def test_no_flood_buys_more_guesses_or_more_memory(seed, monkeypatch):
    monkeypatch.setattr(failed_logins, "MAX_KEYS", 10)
    rng, failures, now_s, let_through = Random(seed), Failures(3, 100), 0, defaultdict(list)
    for _ in range(3_000):
        now_s += rng.choice((0, 0, 1))
        key = rng.choice(("ada", str(rng.randrange(1_000))))
        if wait_s := failures.wait_s(key, now_s):
            assert 0 < wait_s <= 100
        else:
            failures.add(key, now_s)
            let_through[key].append(now_s)
        assert len(failures._windows) <= 10
    assert len(let_through["ada"]) > 3
    for times in let_through.values():
        while times:
            window = [at_s for at_s in times if at_s < times[0] + 100]
            assert len(window) <= 3
            del times[: len(window)]
    assert failures.wait_s("ada", now_s + 100) == 0


def test_a_success_takes_back_only_its_own_attempt():
    failures = Failures(2, 100)
    failures.add("source", 0)
    for _ in range(5):
        assert failures.wait_s("source", 1) == 0
        failures.add("source", 1)
        assert failures.wait_s("source", 1) == 99
        failures.take_back("source")


def test_a_source_is_an_ipv4_address_or_an_ipv6_network():
    assert source_of("::ffff:192.0.2.1") == source_of("192.0.2.1") != source_of("192.0.2.2")
    assert source_of("2001:db8::1") == source_of("2001:db8::ffff:2") != source_of("2001:db8:0:1::1")
    assert source_of("fe80::1%eth0") == "fe80::/64"
