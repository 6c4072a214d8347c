"""What a pilot makes of each batch system's variables and files, which are stand-ins here."""

from random import Random

import pytest

from qyard.cgroups.kernel.enclosure import read_enclosure
from qyard.cgroups.kernel.hierarchies import Hierarchy
from qyard.host import housemates
from qyard.host.login_node import kills_at_logout, warnings
from qyard.node.pilot.allocation import Allocation, Machine

MACHINE = Machine(usable_cpus=64, cpus=64, memory_mib=256_000)
SLURM = {"SLURM_JOB_ID": "7", "SLURM_JOB_END_TIME": "5000"}


@pytest.mark.parametrize(
    ("variables", "asked", "expected"),
    [
        ({}, (None, None), (64, 256_000)),
        ({}, (4, None), (4, 16_000)),
        ({}, (400, 999_999), (64, 256_000)),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_NODE": "9000"}, (None, None), (8, 9_000)),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_NODE": "9000"}, (4, 100), (4, 100)),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_NODE": "9000"}, (16, 20_000), (8, 9_000)),
        ({"SLURM_CPUS_ON_NODE": "2", "SLURM_MEM_PER_CPU": "500"}, (1, None), (1, 1_000)),
        ({"SLURM_CPUS_ON_NODE": "2", "SLURM_MEM_PER_NODE": "0"}, (None, None), (2, 8_000)),
        ({"PBS_JOBID": "1.s", "NCPUS": "3"}, (None, None), (3, 12_000)),
        ({"PBS_JOBID": "1.s", "PBS_NUM_PPN": "6"}, (8, None), (6, 24_000)),
        ({"NCPUS": "3"}, (8, None), (8, 32_000)),  # Outside PBS it is the user's own.
    ],
)
def test_it_takes_the_least_of_what_was_asked_and_given(variables, asked, expected):
    allocation = Allocation(variables, MACHINE)
    cpus = allocation.cpus(asked[0])
    assert (cpus, allocation.memory_mib(asked[1], cpus)) == expected


def test_htcondors_ads_count(tmp_path):
    slot = 'Cpus = 3\nMemory = 700\nDisk = 5000\nAssignedGPUs = "CUDA2, GPU-1a2b"\n'
    (tmp_path / "slot").write_text(slot + "GLIDEIN_ToDie = 1900\n")
    (tmp_path / "job").write_text("AllowedExecuteDuration = 600\n")
    files = {"_CONDOR_MACHINE_AD": f"{tmp_path}/slot", "_CONDOR_JOB_AD": f"{tmp_path}/job"}
    allocation = Allocation(files, MACHINE)
    assert (allocation.cpus(8), allocation.memory_mib(None, 3)) == (3, 700)
    assert (allocation.disk_kib(), allocation.gpus(None)) == (5_000, ["2", "GPU-1a2b"])
    assert (allocation.time_left_s(10, 1_000), allocation.time_left_s(10, 1_800)) == (590, 100)


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "250000 100000", "memory.max": f"{900 << 20}", "job/cpu.max": "max 100000"},
        {
            "job/cpu.cfs_quota_us": "200000",
            "job/cpu.cfs_period_us": "100000",
            "job/memory.limit_in_bytes": f"{900 << 20}",
            "cpu.cfs_quota_us": "-1",
            "cpu.cfs_period_us": "100000",
            "memory.limit_in_bytes": "9223372036854771712",
        },
    ],
)
def test_the_limits_of_its_cgroups_and_those_above_count(tmp_path, files):
    (tmp_path / "job").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    version = 2 if "cpu.max" in files else 1
    hierarchy = Hierarchy(version, frozenset({"cpu", "memory"}), str(tmp_path), f"{tmp_path}/job")
    allocation = Allocation({}, MACHINE._replace(enclosure=read_enclosure([hierarchy])))
    assert (allocation.cpus(8), allocation.memory_mib(4_000, 2)) == (2, 900)


@pytest.mark.parametrize(
    ("variables", "asked", "expected"),
    [
        (SLURM | {"SLURM_JOB_GPUS": "2,3"}, 2, ["2", "3"]),
        (SLURM | {"SLURM_JOB_GPUS": "2,3", "CUDA_VISIBLE_DEVICES": "0,1"}, 1, ["0"]),
        (SLURM | {"CUDA_VISIBLE_DEVICES": "0,1"}, None, []),
        (SLURM | {"SLURM_JOB_GPUS": "0,1,2,3"}, 0, []),
        ({"PBS_JOBID": "1.s", "CUDA_VISIBLE_DEVICES": "GPU-ab"}, 4, ["GPU-ab"]),
        ({"PBS_JOBID": "1.s"}, 1, []),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, 1, []),
        ({}, 1, None),
    ],
)
def test_it_has_only_the_gpus_that_were_granted(variables, asked, expected):
    assert Allocation(variables, MACHINE).gpus(asked) == expected


def test_torque_names_gpus_in_a_file(tmp_path):
    (tmp_path / "gpus").write_text("n1-gpu1\nn1-gpu3\n")
    allocation = Allocation({"PBS_GPUFILE": f"{tmp_path}/gpus", "PBS_WALLTIME": "100"}, MACHINE)
    assert (allocation.gpus(None), allocation.time_left_s(30, 0)) == (["1", "3"], 70)


@pytest.mark.parametrize(
    ("printed", "expected"),
    [("9:58", 598), ("1:00:00", 3_600), ("2-00:00:01", 172_801), ("UNLIMITED", None)],
)
def test_an_older_slurm_is_asked_for_the_time_and_our_own_squeue_never(tmp_path, printed, expected):
    for name, text in (("ours", "echo 0:01 # qyard.compat"), ("real", f"echo {printed}")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "squeue").write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name / "squeue").chmod(0o755)
    variables = {"SLURM_JOB_ID": "7", "PATH": f"{tmp_path}/ours:{tmp_path}/real"}
    assert Allocation(variables, MACHINE).time_left_s(0, 0) == expected
    assert Allocation(variables | SLURM, MACHINE).time_left_s(0, 4_000) == 1_000


@pytest.mark.parametrize("seed", range(20))
def test_no_values_give_it_more_than_it_asked_for_or_nothing(tmp_path, seed):
    rng = Random(seed)
    (tmp_path / "junk").write_bytes(rng.randbytes(200))
    names = [
        "SLURM_CPUS_ON_NODE",
        "SLURM_MEM_PER_NODE",
        "SLURM_MEM_PER_CPU",
        "SLURM_JOB_GPUS",
        "SLURM_JOB_ID",
        "SLURM_JOB_END_TIME",
        "PBS_JOBID",
        "NCPUS",
        "PBS_GPUFILE",
        "PBS_WALLTIME",
        "CUDA_VISIBLE_DEVICES",
        "_CONDOR_MACHINE_AD",
        "_CONDOR_JOB_AD",
    ]
    values = ["", "0", "-1", "3", "2(x4)", "²", "9" * 5_000, "0,1,2", "/", f"{tmp_path}/junk"]
    for _ in range(20):
        variables = {name: rng.choice(values) for name in rng.sample(names, 7)}
        allocation = Allocation(variables, MACHINE)
        assert 1 <= (cpus := allocation.cpus(4)) <= 4
        assert 1 <= allocation.memory_mib(1_000, cpus) <= 1_000
        assert len(allocation.gpus(2) or ()) <= 2
        assert allocation.time_left_s(0, 0) in (None, 3)


def test_the_same_path_is_not_the_same_home(tmp_path):
    word = housemates.witness(ours := f"{tmp_path}/ours")
    assert housemates.witness(ours) == word and housemates.shows(ours, word)
    housemates.witness(theirs := f"{tmp_path}/theirs")
    assert not housemates.shows(theirs, word) and not housemates.shows(f"{tmp_path}/none", "")


def test_a_login_node_that_would_end_the_pool_is_found_out(tmp_path):
    (settings := tmp_path / "logind.conf").write_text("[Login]\n#KillUserProcesses=yes\n")
    assert not kills_at_logout(str(settings))
    (tmp_path / "logind.conf.d").mkdir()
    (tmp_path / "logind.conf.d/site.conf").write_text("[Login]\nKillUserProcesses=yes\n")
    assert kills_at_logout(str(settings))
    assert "no other host can reach" in next(warnings("0x7f000101", is_enabled=True))
    assert not [*warnings("127.0.0.1", is_enabled=True), *warnings("0.0.0.0", is_enabled=True)]
