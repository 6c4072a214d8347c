"""The client's thread that fetches pages ahead."""

import threading

import pytest

from qyard.client import sites
from qyard.client.http import Response
from qyard.client.prefetching import PAGES_AHEAD
from qyard.model.errors import UnreachableError


class Pages:
    """Stands in for a connection to a pool with that many."""

    def __init__(self, count, breaks_at=None):
        self._count, self._breaks_at, self.asked = count, breaks_at, 0

    def fetch(self, route, query):
        self.asked += 1
        if (number := query.get("start", 0)) == self._breaks_at:
            raise UnreachableError("it has gone")
        more = {"qyard-next": str(number + 1)} if number + 1 < self._count else {}
        return Response(200, more, b"%d" % number)


@pytest.mark.parametrize("count", [1, 2, 50])
def test_each_page_comes_once_and_in_order(count):
    assert [*map(int, sites.pages(Pages(count), pytest.fail))] == [*range(count)]


def test_an_error_comes_after_the_pages_before_it():
    pages = sites.pages(Pages(9, breaks_at=2), pytest.fail)
    assert [next(pages), next(pages)] == [b"0", b"1"]
    with pytest.raises(UnreachableError):
        next(pages)


def test_a_reader_who_stops_leaves_no_thread_and_the_rest_is_not_fetched():
    before, pages = set(threading.enumerate()), sites.pages(pool := Pages(50), pytest.fail)
    next(pages)
    (thread,) = set(threading.enumerate()) - before
    pages.close()
    thread.join(60)
    assert not thread.is_alive() and pool.asked <= 1 + PAGES_AHEAD
