"""What a node makes of the files that describe other machines than this one."""

import os
import shutil
from types import SimpleNamespace

import pytest

from qyard.classad import parse_ad
from qyard.host.identity import describe_distribution
from qyard.node.machine import load, software
from qyard.node.machine.cpu import describe_cpu, describe_numa
from qyard.node.machine.fabric import describe_fabric
from qyard.node.machine.scratch import Scratch
from qyard.node.profile import MAX_READINGS_CHARS, compose
from qyard.node.workload import Workload

V2 = "fpu cx8 cmov mmx fxsr sse sse2 syscall lm pni ssse3 cx16 sse4_1 sse4_2 popcnt lahf_lm"
V3 = f"{V2} avx avx2 bmi1 bmi2 f16c fma abm movbe xsave"


@pytest.mark.parametrize(
    ("flags", "level", "has_avx2"),
    [
        (V2.replace("popcnt", ""), 1, None),
        (f"{V2} avx", 2, None),
        (f"{V3} avx512f avx512cd", 3, True),
        (f"{V3} avx512f avx512cd avx512bw avx512dq avx512vl", 4, True),
    ],
)
def test_a_level_needs_all_of_its_flags(flags, level, has_avx2, tmp_path):
    text = f"model\t\t: 85\nmodel name\t: Xeon  X5670   @ 2.93GHz\nflags\t\t: {flags}\n\nmodel: 1\n"
    (tmp_path / "cpuinfo").write_text(text)
    facts = describe_cpu(tmp_path / "cpuinfo")
    assert (facts["Microarch"], facts.get("has_avx2")) == (f"x86_64-v{level}", has_avx2)
    assert (facts["CpuModel"], facts["CpuModelNumber"]) == ("Xeon X5670 @ 2.93GHz", 85)


def test_an_arm_processor_has_features_and_no_level(tmp_path):
    text = "processor\t: 0\nFeatures\t: fp asimd sve\nCPU implementer\t: 0x41\nCPU part\t: 0xd40\n"
    (tmp_path / "cpuinfo").write_text(text)
    expected = {"CpuModel": "0xd40", "CpuVendor": "0x41", "CpuFlags": "asimd,fp,sve"}
    assert describe_cpu(tmp_path / "cpuinfo") == expected | {"has_sve": True}


def test_numa_nodes_are_listed_in_order_even_without_cpus(tmp_path):
    for number, cpus in ((10, "\n"), (2, "4-7,12,14\n"), (0, "0-3\n")):
        (node := tmp_path / f"node{number}").mkdir()
        (node / "cpulist").write_text(cpus)
        (node / "meminfo").write_text(f"Node {number} MemTotal:   {(number + 1) << 20} kB\n")
    memory = [1_024, 3_072, 11_264]
    assert describe_numa(tmp_path) == {"NumaNodes": 3, "NumaCpus": [4, 6, 0], "NumaMemory": memory}


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        (("ubuntu", "Ubuntu", "22.04"), ("Ubuntu", "Ubuntu22", 2204)),
        (("rhel", "Red Hat Enterprise Linux", "9.4"), ("RedHat", "RedHat9", 904)),
        (("arch", "Arch Linux", ""), ("Arch", None, None)),
    ],
)
def test_distributions_are_named_and_numbered(release, expected):
    given = dict(zip(("ID", "NAME", "VERSION_ID"), release, strict=True), PRETTY_NAME="Linux")
    assert (
        tuple(map(describe_distribution(given).get, ("OpSysName", "OpSysAndVer", "OpSysVer")))
        == expected
    )


def test_a_list_of_software_is_cut_between_names(tmp_path, monkeypatch, caplog):
    for name in ("aaaa", "bbbb", "cccc", "a,b", "a b"):
        (tmp_path / name).touch()
    monkeypatch.setenv("MODULEPATH", str(tmp_path))
    monkeypatch.setattr(software, "MAX_LIST_CHARS", 12)
    assert software.describe_software([])["Modules"] == "aaaa,bbbb"
    assert "Modules is cut" in caplog.text


def test_disk_follows_what_others_write_and_not_what_jobs_asked_for(tmp_path, monkeypatch):
    scratch = Scratch(f"{tmp_path}/job-", Workload(None, claims := {}))

    def offered(free_kib):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_kib << 10))
        scratch.measure()
        return scratch.offered_kib

    assert [offered(1_000), offered(995), offered(800)] == [1_000, 1_000, 800]
    claims[1] = {"disk": 300}
    assert [offered(800), offered(500), offered(400)] == [800, 800, 700]
    claims.clear()
    assert offered(900) == 900


def test_the_load_is_shared_out_as_cpu_time_was(monkeypatch):
    """Two cores, eight threads of the node's jobs, and one of somebody else's."""
    now = SimpleNamespace(s=0)
    monkeypatch.setattr(load, "time", SimpleNamespace(monotonic=lambda: now.s))
    monkeypatch.setattr(load, "_busy_s", lambda: 2 * now.s)
    monkeypatch.setattr(load.Load, "_own_s", lambda _: 2 * now.s * 8 / 9)
    monkeypatch.setattr(os, "getloadavg", lambda: (9.0, 0, 0))
    meter = load.Load(Workload(None, {1: {"cpus": 2}}))
    assert meter.measure() == {"LoadAvg": 7.0, "TotalLoadAvg": 9.0}
    now.s = 900
    assert meter.measure() == {"LoadAvg": 1.0, "TotalLoadAvg": 9.0}


def test_only_numbers_that_nobody_fixed_are_readings_and_only_as_many_as_fit():
    many = {f"Sensor{number}": number * 1.1e100 / 7 for number in range(100)}
    changing = {"LoadAvg": 0.5, "KeyboardIdle": 3, "mips": 7, "Healthy": True, **many}
    resources = {"cpus": 1, "memory": 1, "disk": 1}
    profile, text = compose(resources, {"Mips": 1}, changing, {"keyboardidle": 9})
    ad, readings = parse_ad(profile.ad), parse_ad(text)
    assert list(readings)[:2] == ["LoadAvg", "mips"] and len(text) < MAX_READINGS_CHARS * 1.2
    assert (ad["KeyboardIdle"], ad["Healthy"], "Mips" in ad) == (9, True, False)
    assert all((name in ad) != (name in readings) for name in many)


def test_the_fabric_is_that_of_the_fastest_port_that_is_up(tmp_path):
    def port(device, state, layer, rate):
        (path := tmp_path / device / "ports" / "1" / "gids").mkdir(parents=True)
        (path / "0").write_text("fe80:0000:0000:0007:0002:c903:00f9:bfa1\n")
        for name, text in {"state": state, "link_layer": layer, "rate": rate}.items():
            (path.parent / name).write_text(text + "\n")
        return describe_fabric(tmp_path)

    assert port("mlx5_0", "1: DOWN", "InfiniBand", "400 Gb/sec (4X NDR)") == {}
    ethernet = port("rxe0", "4: ACTIVE", "Ethernet", "2.5 Gb/sec (1X SDR)")
    assert ethernet == {"Fabric": "ethernet", "FabricGbps": 2.5}
    infiniband = port("mlx5_1", "4: ACTIVE", "InfiniBand", "100 Gb/sec (4X EDR)")
    assert infiniband == {"Fabric": "infiniband-fe80000000000007", "FabricGbps": 100}
