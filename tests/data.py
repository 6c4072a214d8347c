"""Real files written by others. They are read in place, beside the checkout."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("QYARD_TEST_DATA", ROOT.parent / "shared" / "data"))


def need(present, what):
    """Skips a test that cannot run here. In CI everything must run, so there it fails."""
    if present:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI lacks {what}")
    pytest.skip(f"needs {what}")


def shared_data(relative):
    need((DATA / relative).exists(), f"the data set {relative}")
    return DATA / relative
