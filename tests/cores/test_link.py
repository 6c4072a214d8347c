"""How soon a node repeats a heartbeat."""

from random import Random

from qyard.model.messages import Renewal
from qyard.volunteering.link import FIRST_REPEAT_MS, LONGEST_REPEAT_MS, Link

INTERVAL_MS = 12_000


def opened():
    link = Link(Random(0), (0, LONGEST_REPEAT_MS))
    link.begin()
    return link


def exchange(link, delay_ms):
    """Returns how many heartbeats were sent until the first was answered."""
    first_ms, sent = link.wake_at_ms(), 0
    while (now_ms := link.wake_at_ms()) < first_ms + delay_ms:
        sent += link.take_turn(now_ms)
    assert link.open
    link.renew(Renewal(first_ms, 1, 600_000, INTERVAL_MS), first_ms + delay_ms)
    return sent


def test_a_manager_that_is_behind_is_given_more_time():
    link = opened()
    assert [exchange(link, 2_000) for _ in range(3)] == [4, 1, 1]
    assert exchange(link, 12_000) <= 4  # At first, the session would have been given up by now.


def test_one_that_has_caught_up_is_soon_asked_again():
    link = opened()
    for delay_ms in (2_000, *[1] * 5):
        exchange(link, delay_ms)
    assert exchange(link, 2 * FIRST_REPEAT_MS) == 2


def test_a_renewal_that_was_not_asked_for_says_nothing_of_delay():
    link = opened()
    exchange(link, 1)
    link.renew(Renewal(0, 1, 0, INTERVAL_MS), 9_000)
    assert exchange(link, 2 * FIRST_REPEAT_MS) == 2
