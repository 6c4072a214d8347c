"""Other people's submit files give the jobs that condor_submit gives. Nothing in them is run."""

import re

import pytest

from tests.formats.corpus import copy_corpus, with_stand_ins
from tests.formats.oracle import RefusedError, by_qs


@pytest.mark.thorough
def test_the_corpus(tmp_path):
    taken, refused = 0, {}
    for path in copy_corpus(tmp_path):
        if (expected := with_stand_ins(path, tmp_path)) is None:
            continue
        taken += 1
        try:
            assert by_qs(path) == expected != [], path
        except RefusedError as error:
            refused[path.name] = re.search(r"\d: (.*) is not supported", str(error))[1]
    assert taken == 80
    assert refused == {
        "env-of-job-L1754.sub": "the universe 'java'",
    }
