"""qe does not trust the settings that qd hands it."""

import contextlib
import json
import uuid

import pytest

from qyard.agent.fences import Fences
from qyard.model.orders import Fencing


def allowing(*rule):
    return {"cgroup": {"devices": {"allow": [rule]}}}


@pytest.mark.parametrize(
    ("settings", "culprit"),
    [
        ({"cgroup_prefix": "../up"}, "cgroup_prefix"),
        ({"placement_type": "a later version's"}, "placement_type"),
        ({"kill_timeout": -1}, "kill_timeout"),
        ({"cgroup": {"cpu": {"mount_path": "relative"}}}, "mount_path"),
        ({"cgroup": {"cpu": {"cfs_period_us": 0}}}, "cfs_period_us"),
        ({"cgroup": {"cpuset": {"exclude_cpus": [1 << 40]}}}, "exclude_cpus"),
        ({"cgroup": {"memory": {"default": 1 << 60}}}, "default"),
        (allowing("named", "../etc/shadow", "r"), "allow"),
        (allowing("numbered", "c", 1 << 31, "*", "r"), "allow"),
        (allowing("numbered", "c", 1, 3, "r\n"), "allow"),
    ],
)
def test_settings_out_of_bounds_take_the_node_offline_until_they_are_mended(
    tmp_path, settings, culprit
):
    mark = uuid.uuid4().hex
    with contextlib.closing(Fences(str(tmp_path))) as fences:
        fences.configure(Fencing(mark, json.dumps(settings), {}), always=False)
        assert culprit in fences.capacity.offline
        fences.configure(Fencing(mark, '{"enabled": false}', {}), always=False)
        assert not fences.capacity.offline
