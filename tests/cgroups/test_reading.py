"""Mistakes are read as meant, with a warning, or refused by name."""

import json
from operator import attrgetter

import pytest

from qyard.cgroups.settings import NamedDevice, NumberedDevices
from tests.cgroups.sites import refusal, resolved, section


@pytest.mark.parametrize(
    ("name", "key", "written", "attribute", "expected"),
    [
        ("memsw", "default", "2gb", "default_bytes", 2 << 30),
        ("memsw", "default", "0B", "default_bytes", 0),
        ("memsw", "reserve_amount", 1 << 30, "reserve_bytes", 1 << 30),
        ("memsw", "reserve_percent", "10", "reserve_percent", 10),
        ("memsw", "vnode_hidden_mb", 2, "hidden_bytes", 2 << 20),
        ("cpuset", "exclude_cpus", [8, "0-2", "2,5"], "exclude_cpus", (0, 1, 2, 5, 8)),
        ("cpuset", "exclude_cpus", "0, 3-4", "exclude_cpus", (0, 3, 4)),
        ("cpu", "cfs_quota_fudge_factor", 1.5, "cfs_quota_fudge_factor", 1.5),
        ("devices", "allow", ["c 195:* wr"], "allow", (NumberedDevices("c", 195, "*", "rw"),)),
        ("devices", "allow", ["a"], "allow", (NumberedDevices("a", "*", "*", "rwm"),)),
        ("devices", "allow", [["/dev/tty0", "r", "4"]], "allow", (NamedDevice("tty0", "r", 4),)),
    ],
)
def test_values_become_typed(name, key, written, attribute, expected):
    result = resolved(section(name, **{key: written}))
    assert attrgetter(f"cgroup.{name}.{attribute}")(result.settings) == expected
    assert result.warnings == ()


def test_a_time_may_have_a_unit():
    assert resolved({"kill_timeout": "2m"}).settings.kill_timeout_s == 120


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *[
            ({"use_hyperthreads": slip}, {"use_hyperthreads": "vntype in: fat, gpu"})
            for slip in (
                "vntype in fat, gpu",
                "vntype  in: fat, gpu",
                "vntypes in: fat, gpu",
                "vntype_in: fat, gpu",
                "vntype in: fat gpu",
                "vntype in: fat; gpu",
                "vntype in: \"fat\", 'gpu'",
                "vntype\xa0in: fat, g\u200bpu",
            )
        ],
        ({"enabled": "hostname notin n1"}, {"enabled": "host not in: n1"}),
        *[({"enabled": no}, {"enabled": False}) for no in ("false", "No", " OFF", 0, "0")],
        ({"enabled": "host in:"}, {"enabled": False}),
        ({"Enabled": False}, {"enabled": False}),
        ({"exclude-hosts": ["n1"]}, {"exclude_hosts": ["n1"]}),
        ({"exclude_vntype": ["gpu"]}, {"exclude_vntypes": ["gpu"]}),
        ({"exclude_hosts": "n1"}, {"exclude_hosts": ["n1"]}),
        ({"exclude_hosts": "gpu*"}, {"exclude_hosts": ["gpu*"]}),
        ({"exclude_hosts": ["n1, n2"]}, {"exclude_hosts": ["n1", "n2"]}),
        ({"exclude_hosts": ["n1 "]}, {"exclude_hosts": ["n1"]}),
        ({"placement_type": "Load-Packed"}, {"placement_type": "load_packed"}),
        ({"cgroup_prefix": "jobs "}, {"cgroup_prefix": "jobs"}),
        (section("memsw", default="1.5GB"), section("memsw", default="1536MB")),
        (section("memsw", default="2 GB"), section("memsw", default="2GB")),
        (section("memsw", default=256), section("memsw", default="256B")),
        (section("devices", allow="c 1:3 r"), section("devices", allow=["c 1:3 r"])),
        (section("devices", allow=[["x", "r", 3]]), section("devices", allow=[["x", "r", "3"]])),
        (
            section("memsw", reserve_amount="1GB", reserve_memory="2GB"),
            section("memsw", reserve_amount="1GB"),
        ),
        ('{"enabled": true, "enabled": false}', {"enabled": False}),
        ('{"enabled": false,}', {"enabled": False}),
        ('```json\n{"enabled": false}\n```', {"enabled": False}),
        ('{"enabled": False}', {"enabled": False}),
        ("{'enabled': false}", {"enabled": False}),
        ("{\u201cenabled\u201d: false}", {"enabled": False}),
        ('# a\n{ // b\n"enabled": /* c\n */ false}', {"enabled": False}),
        ('{"enabled": true\n"exclude_hosts": ["n1"]}', {"exclude_hosts": ["n1"]}),
    ],
)
def test_a_slip_is_read_as_meant_with_a_warning(written, meant):
    for host, vntype in (("n1", "gpu"), ("n2", "fat"), ("m", None)):
        slipped, clean = resolved(written, host, vntype), resolved(meant, host, vntype)
        assert slipped.settings == clean.settings
        assert slipped.warnings
        assert not clean.warnings


@pytest.mark.parametrize(
    ("document", "warning"),
    [
        ({"use_hyperthread": True}, "did you mean use_hyperthreads?"),
        ({"cgroup": {"memroy": {"enabled": True}}}, "did you mean memory?"),
        ({"cgroup": {"misc": {"max": [{"sev": 1}]}}}, "3: cgroup.misc: it is not known here"),
        ({"memory": {"enabled": True}}, "it belongs in cgroup"),
        ({"swappiness": 0}, "it belongs in cgroup.memory"),
        ({"include_vntypes": ["gpu"]}, '"vntype in: A, B"'),
        ({"exclude_vntypes": ["gpu.*"]}, "not a regular expression"),
        ({"enabled": "host not in: [gpu]"}, "only names of one character"),
        ({"\x1b[2J": 1}, "\\u001b[2J"),
    ],
)
def test_what_has_no_effect_is_only_a_warning(document, warning):
    result = resolved(document)
    assert result.settings == resolved({}).settings
    assert [warning in each for each in result.warnings] == [True]


def test_a_fraction_of_a_percent_is_kept():
    result = resolved(section("memsw", reserve_percent="2.5%"))
    assert result.settings.cgroup.memsw.reserve_percent == 2.5
    assert "whole percents" in result.warnings[0]


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        *[("cpu", "enabled", v) for v in ("maybe", "", None, 2, [], {}, "vntyp in: a")],
        ("cpu", "enabled", "vntype in: a and host in: b"),
        ("cpu", "enabled", "host in: n[1,3]"),
        *[
            ("cpu", "exclude_hosts", v)
            for v in (7, [7], ["n[01-10]"], ["n[1"], ["n{1,2}"], ["^n1$"], "[n1, n2]", ["n\0"])
        ],
        *[("cpu", "cfs_period_us", v) for v in (10, True, "host in: elsewhere", 1000.5)],
        *[("cpu", "mount_path", v) for v in ("relative", 1, "/a\nb", "/" * 5_000)],
        *[("memory", "default", v) for v in ("lots", "1,5GB", -1, True, "9999PB", "host in: a")],
        *[("memory", "swappiness", v) for v in (201, -1, 0.5, "nan", None)],
        ("memory", "reserve_percent", 101),
        *[("cpuset", "exclude_cpus", v) for v in ("3-1", "0-999999999", [True], [1.5], [[1]])],
        *[
            ("devices", "allow", v)
            for v in (["x", "rwm"], [["x"]], [["../x", "r"]], [["x*", "r"]], [["x", "rx"]], [5])
        ],
    ],
)
def test_a_value_without_a_certain_meaning_is_refused_by_key_and_line(name, key, value):
    text = f'{{"cgroup":\n{{"{name}": {{\n"{key}": {json.dumps(value)}}}}}}}'
    assert refusal(text).startswith(f"site.json:3: cgroup.{name}.{key}: ")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "1: the file is empty"),
        ("[]", "1: expected the {"),
        ('{\n"cgroup": {\n"cpu": {}\n}', "the { of line 1 open"),
        ("{}\n}", "2: expected the end of the file"),
        ('{\n"enabled" true}', "2: expected a colon"),
        ('{\n"enabled": "host in: a\n}', "2: a string does not end"),
        ('{\n"a": 1 "b": 2}', "2: expected a comma"),
        ('{\n"a": 2GB}', "put text in double quotes"),
        ('{\n"a": "C:\\pbs"}', "2: a string has a backslash"),
        ('{"kill_timeout": 1e999}', "is not a number"),
        ('{"cgroup": {"cpu": true}}', "cgroup.cpu: true is not a section"),
        ('{"placement_type": "load_pack"}', "did you mean load_packed?"),
        ('{"cgroup_prefix": "../x"}', "is not a directory's name"),
        ('{"exclude_hosts": [\n"n1",\n"n(2)"]}', "site.json:3: exclude_hosts"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(text, message):
    assert message in refusal(text)


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: " " * (1 << 20) + "{}", "1 MiB"),
        (lambda: '{"a":' + "[" * 500_000, "16 levels"),
        (lambda: {"a": [0] * 60_000}, "100,000 values"),
        (lambda: {f"key{n}": 0 for n in range(201)}, "200 keys"),
        (lambda: {"enabled": "host in: " + "a," * 20_001}, "20,000 names"),
        (lambda: {"exclude_hosts": ["a" * 256]}, "255 characters"),
        (lambda: {"exclude_hosts": [f"n{n}*" for n in range(5_001)]}, "5,000 wildcards"),
    ],
)
def test_a_limit_is_named(make, limit):
    assert f"the limit of {limit}" in refusal(make())


def test_warnings_are_bounded():
    warnings = resolved({f"key{n}": 0 for n in range(150)}).warnings
    assert warnings[100:] == ("site.json: 50 more are not shown",)
