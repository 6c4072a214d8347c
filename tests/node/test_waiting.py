"""A runner in a large parallel job has more descriptors than select() can name."""

import fcntl
import os
import resource

from qyard.host.daemon import lift_open_files, restore_open_files
from qyard.runner.processes import readable
from tests.data import need


def test_a_descriptor_of_any_number_can_be_waited_for():
    need(resource.getrlimit(resource.RLIMIT_NOFILE)[1] > 2_000, "a higher limit on open files")
    lift_open_files()
    reading, writing = os.pipe()
    high = fcntl.fcntl(reading, fcntl.F_DUPFD, 1_500)
    restore_open_files()
    assert readable([high], 0) == []
    os.close(writing)
    assert readable([high], None) == [high]
    os.close(high)
    os.close(reading)
