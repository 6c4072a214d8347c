from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from qyard.manager.monitoring.exposition import Histogram, family
from qyard.manager.monitoring.health import status_of


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text('\\"\n{},=n é#'))
def test_any_name_comes_back_as_one_label(name):
    (read,) = text_string_to_metric_families("".join(family("a", "A.", {name: 1.5}, "user")))
    assert [(one.labels, one.value) for one in read.samples] == [({"user": name}, 1.5)]


def test_a_bucket_has_all_up_to_its_bound():
    histogram = Histogram("a", "A.", (1, 10))
    for value in (0, 1, 2, 50):
        histogram.add(value)
    (read,) = text_string_to_metric_families("".join(histogram.lines()))
    assert [one.value for one in read.samples] == [2, 3, 4, 53, 4]


def test_a_commit_that_hangs_is_not_healthy():
    def status(ms):
        return status_of(
            SimpleNamespace(trouble="", writing_for_ms=lambda: ms, has_room=lambda: True)
        )

    assert (status(1_000), status(31_000)) == ("ok", "store_slow")
