import contextlib

import pytest

from tests.live.rig import Lab


@pytest.fixture
def lab(tmp_path):
    """Closing it fails the test if any log has a traceback."""
    with contextlib.closing(Lab(tmp_path)) as made:
        yield made
        assert made.qm.poll() is None, made.log("qm")[-3_000:]
