from operator import or_, sub
from random import Random

import pytest

from qyard.model.ranges import RangeSet


@pytest.mark.parametrize("sizes", [(900, 900), (5, 900), (900, 5), (0, 900), (2_000, 900)])
def test_sets_of_many_runs_combine_as_plain_sets_do(sizes):
    rng = Random(0)
    ours, theirs = (set(rng.sample(range(2_000), size)) for size in sizes)
    for combine in (or_, sub):
        found, expected = combine(RangeSet.of(ours), RangeSet.of(theirs)), combine(ours, theirs)
        assert (found, len(found)) == (RangeSet.of(expected), len(expected))
