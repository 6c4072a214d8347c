import contextlib

import pytest

from tests.cgroups.host import Yard, need_cgroups


@pytest.fixture
def yard(tmp_path):
    need_cgroups()
    with contextlib.closing(Yard(tmp_path)) as made:
        yield made
