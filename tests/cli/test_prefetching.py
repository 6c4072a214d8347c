import threading

import pytest

from qyard.client.prefetching import prefetched
from qyard.model.errors import RefusedError


def test_the_next_page_is_fetched_while_one_is_in_use_and_an_error_comes_in_its_turn():
    has_gone_on = threading.Event()

    def pages():
        yield {"page": 1}
        has_gone_on.set()
        yield {"page": 2}
        raise RefusedError("no more")

    found = prefetched(pages())
    assert next(found) == {"page": 1}
    assert has_gone_on.wait(60)
    assert next(found) == {"page": 2}
    with pytest.raises(RefusedError, match="no more"):
        next(found)


def test_it_ends_with_the_pages():
    pages = [{"page": number} for number in range(5)]
    assert list(prefetched(iter(pages))) == pages
