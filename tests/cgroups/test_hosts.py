"""Hosts that this one is not, and the clock of a node that cannot clean up."""

import pytest

from qyard.cgroups.kernel.hierarchies import parse_hierarchies
from qyard.cgroups.kernel.sweeper import Sweeper
from tests.cgroups.sites import resolved

V2 = "30 20 0:26 {} /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "31 20 0:27 {} /cg\\040v1/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"


@pytest.mark.parametrize(
    ("mountinfo", "memberships", "homes"),
    [
        (
            V2.format("/"),
            "0::/system.slice/a:b.service",
            ["/sys/fs/cgroup/system.slice/a:b.service"],
        ),
        (V2.format("/"), "0::/job/qyard-daemons", ["/sys/fs/cgroup/job"]),
        (V2.format("/"), "0::/../outside", []),
        (V1.format("/docker/ab"), "3:cpu,cpuacct:/docker/ab/x", ["/cg v1/cpu,cpuacct/x"]),
        (V1.format("/docker/ab"), "3:cpu,cpuacct:/docker/abc", []),
        ("", "0::/", []),
    ],
)
def test_our_group_is_found_through_the_mount_that_shows_it(mountinfo, memberships, homes):
    assert [each.home for each in parse_hierarchies(mountinfo, memberships)] == homes


@pytest.mark.parametrize("returns", [True, False])
def test_a_stuck_group_takes_the_node_offline_for_as_long_as_the_file_says(tmp_path, returns):
    keys = {"kill_timeout": 10, "online_nodes_min_delay": 30, "online_offlined_nodes": returns}
    sweeper, settings = Sweeper(), resolved(keys).settings
    sweeper.configure(settings)
    (group := tmp_path / "job").mkdir()
    (group / "obstacle").touch()
    sweeper.discard([str(group)], (3,), 0)
    sweeper.tend(9_999)
    assert not sweeper.offline and sweeper.stuck == {3}
    sweeper.tend(11_000)
    assert str(group) in sweeper.offline
    (group / "obstacle").unlink()
    sweeper.tend(40_999)
    assert sweeper.offline and not sweeper.stuck and not group.exists() and tmp_path.exists()
    sweeper.tend(41_000)
    assert bool(sweeper.offline) != returns
    sweeper.configure(settings)  # As a new qd does.
    assert not sweeper.offline
