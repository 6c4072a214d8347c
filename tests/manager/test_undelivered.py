from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from qyard.manager.catalog import Caller
from qyard.manager.files.undelivered import Undelivered

ANN = Caller("ann", is_admin=False, courier="desk")


def empty_pool():
    live = {}
    return live, SimpleNamespace(core=SimpleNamespace(jobs=SimpleNamespace(clusters=live)))


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.none() | st.integers(0, 2), min_size=30))
def test_a_courier_is_wanted_exactly_while_a_submission_is_live(steps):
    """Each step makes a submission, or ends one."""
    live, engine = empty_pool()
    undelivered = Undelivered(engine, [])
    for number, ending in enumerate(steps, 1):
        if ending is None:
            live[number] = None
            undelivered.round(ANN.name, ANN.courier).live.add(number)
        elif live:
            del live[list(live)[ending % len(live)]]
        assert (undelivered.of_caller(ANN) is not None) == bool(live)
