"""Conditions and lists, as the specification describes them."""

import pytest

from qyard.cgroups.settings import Settings
from tests.cgroups.sites import resolved, section


@pytest.mark.parametrize(
    ("condition", "host", "vntype", "expected"),
    [
        ("vntype in: fat, gpu", "n1", "gpu", True),
        ("vntype in: fat, gpu", "gpu", "thin", False),
        ("vntype not in: *_small", "n1", "gpu_small", False),
        ("vntype not in: *_small", "n1", "gpu", True),
        ("host in: n?,m[1-3]", "m2.example.org", None, True),
        ("host in: n?,m[!1-3]", "m2", "n1", False),
        ("host not in: nocg*", "nocg01", None, False),
        ("host not in: *org", "n1.example.org", None, True),
        ("host in: and, or", "or", None, True),
        (" VNTYPE IN : fat,", "n1", "fat", True),
        ("vntype in: fat", "n1", None, False),
        ("vntype not in: fat", "n1", None, True),
        ("vntype in: *", "n1", None, True),
    ],
)
def test_a_condition_sets_a_boolean_or_a_number(condition, host, vntype, expected):
    document = section("memory", default="1GB", swappiness=condition, soft_limit=condition)
    result = resolved({"propagate_vntype_to_server": condition, **document}, host, vntype)
    memory = result.settings.cgroup.memory
    assert result.settings.propagate_vntype_to_server is memory.soft_limit is expected
    assert repr(memory.swappiness) == repr(int(expected))
    assert result.warnings == ()


@pytest.mark.parametrize(
    ("host", "vntype", "expected", "reason"),
    [
        ("able1", "willing", True, "vntype in: will*"),
        ("able1", "other", False, "vntype in: will*"),
        ("able1", "willful", False, "exclude_vntypes"),
        ("able2", "willing", False, "exclude_hosts"),
        ("able3", "willing", True, "include_hosts"),
        ("able3", "other", True, "include_hosts"),
        ("guest", "other", False, "run_only_on_hosts"),
        ("n1", "willing", False, "run_only_on_hosts"),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_lists_apply_in_one_order_however_they_are_written(host, vntype, expected, reason, step):
    rules = [
        ("enabled", "vntype in: will*"),
        ("exclude_vntypes", ["willful"]),
        ("exclude_hosts", ["able[23]"]),
        ("include_hosts", ["able3", "guest"]),
        ("run_only_on_hosts", ["able*"]),
    ]
    at_top = resolved(dict(rules[::step]), host, vntype)
    within = resolved({"cgroup": {"pids": dict(rules[::step])}}, host, vntype)
    assert at_top.settings.enabled is within.settings.cgroup.pids.enabled is expected
    assert reason in within.reasons["cgroup", "pids", "enabled"]
    assert any("applies before" in warning for warning in within.warnings) == (step < 0)


@pytest.mark.parametrize(
    ("pattern", "host", "expected"),
    [
        ("n1.example.org", "n1", True),
        ("n1.example.org", "n1.example.org", True),
        ("n1.example.org", "n1.example.com", False),
        ("*.gpu.example.org", "n1.gpu.example.org", True),
        ("*.gpu.example.org", "n1", False),
    ],
)
def test_a_pattern_may_name_a_domain(pattern, host, expected):
    result = resolved({"enabled": f"host in: {pattern}"}, host)
    assert result.settings.enabled is expected
    assert "short names only" in result.warnings[0]


def test_case_matters_and_a_near_miss_is_pointed_out():
    result = resolved({"enabled": "vntype in: FAT"}, vntype="fat")
    assert not result.settings.enabled
    assert result.warnings == (
        'site.json:2: "FAT" does not match this vntype, because case matters',
    )


@pytest.mark.parametrize(
    "name", ["cpu", "blkio", "freezer", "net_cls", "net_prio", "perf_event", "pids", "rdma"]
)
def test_a_section_is_on_by_being_there(name):
    result = resolved({"cgroup": {name: {"exclude_hosts": ["n2"]}}})
    assert list(result.settings.cgroup.in_use()) == [name]
    assert "hook leaves it off" in result.warnings[0]


def test_no_controller_is_on_where_the_file_is_off():
    settings = resolved({"enabled": False, **section("cpuset", include_hosts=["n1"])}).settings
    assert settings.cgroup.in_use() == {}


def test_the_cgroup_section_has_no_switch_of_its_own():
    result = resolved({"cgroup": {"enabled": False, "pids": {"enabled": True}}})
    assert result.settings.cgroup.pids.enabled
    assert "at the top of the file" in result.warnings[0]


def test_gpus_are_looked_for_only_where_devices_are_fenced():
    assert resolved(section("devices")).settings.discover_gpus
    assert resolved({}).settings == Settings(discover_gpus=False)


def test_a_default_of_no_memory_is_pointed_out():
    assert "leaves no memory" in resolved(section("memory")).warnings[0]
    assert resolved(section("memory", enforce_default=False)).warnings == ()


def test_settings_are_frozen():
    with pytest.raises(AttributeError):
        resolved({}).settings.cgroup.memory.swappiness = 60
