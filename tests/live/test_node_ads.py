"""What real nodes advertise, and the jobs that choose by it."""

import json
import os
import platform
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.live.nodes import SHORT_LEASE, ad_when, join, node_of, reload, replace_text
from tests.live.rig import is_alive, kill_and_wait, lines, pid_in, until


@pytest.fixture
def lab(make_lab):
    return make_lab(lease=SHORT_LEASE)


def test_a_node_describes_itself_unasked(user):
    (ad,) = user.nodes().values()
    assert ad["CpuModel"].split()[0] in Path("/proc/cpuinfo").read_text()
    assert ad["UtsnameRelease"] == platform.release()
    assert ad["GlibcVersion"] == platform.libc_ver()[1]
    assert ad["OpSysLongName"] == platform.freedesktop_os_release()["PRETTY_NAME"]
    assert sum(ad["NumaCpus"]) == ad["DetectedCpus"] == os.cpu_count()
    assert 0 <= ad["LoadAvg"] <= ad["TotalLoadAvg"] and ad["KeyboardIdle"] >= 0
    assert ad["Disk"] == pytest.approx(ad["ScratchFree"], rel=0.1)
    if platform.machine() == "x86_64":
        loader = subprocess.getoutput("/lib64/ld-linux-x86-64.so.2 --help")
        levels = [line.split()[0] for line in loader.splitlines() if "(supported" in line]
        assert ad["Microarch"].replace("_", "-") == max(
            (level for level in levels if level.startswith("x86-64-v")), default="x86-64-v1"
        )
    lecture = ("--require", f'Arch == "{platform.machine()}" && OpSys == "LINUX" && Mips > 0')
    assert node_of(user, *lecture, "--rank", "TARGET.Memory + TARGET.Mips") == ad["Name"]


def test_200_gb_of_scratch_and_16_cores_on_one_node(lab):
    join(lab, "roomy", 'disk = "300G"\nscratch = "../big-disk"', cpus=8)
    join(lab, "wide", 'disk = "100G"', cpus=16)
    script = "cd $QYARD_SCRATCH && mkdir a && touch a/b && chmod 0 a && echo $QYARD_NODE $PWD"
    node, scratch = lab.qs("run", "--disk", "200G", "--", "sh", "-c", script).out.split()
    assert (node, Path(scratch).resolve().parent) == ("roomy", lab.root / "big-disk")
    assert not list((lab.root / "big-disk").iterdir())
    wide = lab.qs("run", "--cpus", 16, "--", "printenv", "QYARD_NODE", "QYARD_CPUS")
    assert wide.out.split() == ["wide", "16"]


def test_scratch_that_a_killed_runner_left_is_swept_and_a_running_jobs_is_not(lab, gate):
    join(lab, "n")
    for name in ("doomed", "spared"):
        script = f"touch $TMPDIR/{name}; echo $PPID > {name}; {gate.wait}"
        lab.sh(script, "--disk", "1M", "--no-rerun")
    pid_in(lab.cwd / "spared")
    kill_and_wait(pid_in(lab.cwd / "doomed"))
    lab.qs("wait", "1", status=1)
    kill_and_wait(lab.qds["n"].pid)
    lab.join("n")
    until(lambda: len(os.listdir(lab.root / "n" / "scratch")) == 1)
    assert [path.name for path in (lab.root / "n" / "scratch").glob("*/*")] == ["spared"]


def test_a_benchmark_has_one_cpu_model_and_the_node_to_itself(lab, gate):
    model = join(lab, "this")["CpuModel"]
    join(lab, "other", "", "--attr", 'CpuModel="Z80"')
    options = ("--exclusive", "--require", f"CpuModel == {json.dumps(model)}", "--array", "1-2")
    script = f"mkdir alone && echo $QYARD_NODE $QYARD_CPUS >> ran && {gate.wait} && rmdir alone"
    cluster = lab.sh(script, *options)
    until(lambda: lines(lab.cwd / "ran"))
    assert node_of(lab, "--rank", 'Name == "this"') == "other"
    gate.open()
    lab.qs("wait", cluster)
    assert lines(lab.cwd / "ran") == ["this 2"] * 2


def test_jobs_find_a_library_a_module_and_an_environment(lab):
    for path in ("modules/gcc/13.2.lua", "modules/gcc/.version", "conda/envs/torch/conda-meta/x"):
        (lab.root / path).parent.mkdir(parents=True, exist_ok=True)
        (lab.root / path).touch()
    found_by = {"MODULEPATH": f"{lab.root}/modules", "CONDA_EXE": f"{lab.root}/conda/bin/conda"}
    ad = join(lab, "soft", 'environments = ["root/6.30"]\nlibraries = ["libc.*"]', env=found_by)
    assert (ad["Modules"], ad["Libraries"]) == ("gcc,gcc/13.2", "libc.so.6")
    join(lab, "plain")
    for name, attribute, node in (
        ("libm.so.6", "Libraries", "plain"),
        ("gcc/13.2", "Modules", "soft"),
        ("torch", "CondaEnvs", "soft"),
        ("root/6.30", "Environments", "soft"),
    ):
        wish = ("--require", f'stringListMember("{name}", {attribute})')
        assert node_of(lab, *wish, "--rank", f'Name != "{node}"') == node


def test_a_jobs_own_load_is_not_the_owners(lab):
    join(lab, "n")
    lab.sh("echo $$ > pid; while :; do :; done")
    spinner = psutil.Process(pid_in(lab.cwd / "pid"))
    until(lambda: spinner.cpu_times().user > 2)
    ad_when(lab, "n", lambda ad: ad["TotalLoadAvg"] - ad["LoadAvg"] > 0.015)
    assert spinner.is_running()


def test_probes_attributes_and_resources_are_reloaded(lab):
    (state := lab.root / "state").write_text("Mounted = false\nHeat = 80\n")
    probe = '[probes.rack]\ncommand = ["cat", "../state"]\nperiod = 0.1\n'
    ad = join(lab, "n", probe)
    assert (ad["Mounted"], ad["Heat"]) == (False, 80)
    cluster = lab.sh("true", "--require", 'Mounted && Rack == "b2"', "--resource", "fpga=1")
    reload(lab, "n", f"{probe}[resources]\nfpga = 1\n[attrs]\nRack = '\"b2\"'")
    assert ad_when(lab, "n", lambda ad: "Rack" in ad)["Fpga"] == 1
    assert lab.states(cluster) == ["idle"]
    replace_text(state, "Mounted = true\nHeat = 40\n")
    lab.qs("wait", cluster)
    reload(lab, "n", "[probes.rack]\ncomand = 'true'")
    until(lambda: "did you mean command?" in lab.log("n"))
    ad_when(lab, "n", lambda ad: ad["Heat"] == 40)
    reload(lab, "n", "")
    ad_when(lab, "n", lambda ad: not {"Mounted", "Heat", "Rack"} & ad.keys())


def test_bad_probes_harm_nothing_and_show_in_the_ad(lab):
    probes = {
        "hangs": ("sleep 300 & echo $! > ../sleeper; wait", "ran past its timeout"),
        "fails": ("echo A = 1; echo no sensor >&2; exit 3", "exited with status 3"),
        "babbles": ("yes A = 1", "more than the limit of 16K"),
        "rambles": ("echo all is well", "did not write lines"),
        "usurps": ("echo Requirements = false", "may not set Requirements"),
    }
    settings = "".join(
        f"[probes.{name}]\ncommand = '{command}'\ntimeout = {1 if name == 'hangs' else 30}\n"
        for name, (command, _) in probes.items()
    )
    settings += "[probes.absent]\ncommand = ['./absent']\n"
    settings += "[probes.forks]\ncommand = 'sleep 300 & echo Child = \\\"$!\\\"'\n"
    join(lab, "n", settings)
    ad = ad_when(lab, "n", lambda ad: "ProbeError_hangs" in ad and "Child" in ad)
    assert all(cause in ad[f"ProbeError_{name}"] for name, (_, cause) in probes.items())
    assert "cannot be started" in ad["ProbeError_absent"] and "A" not in ad
    assert "the probe fails exited with status 3: no sensor" in lab.log("n")
    until(lambda: not is_alive(pid_in(lab.root / "sleeper")) and not is_alive(int(ad["Child"])))
    assert node_of(lab) == "n"


def test_a_slow_probe_delays_neither_joining_nor_leaving(lab):
    join(lab, "n", "[probes.slow]\ncommand = 'echo $$ > ../pid; exec sleep 900'\ntimeout = '1h'")
    assert node_of(lab) == "n"
    lab.qds["n"].terminate()
    assert lab.qds["n"].wait(60) == 0
    until(lambda: not is_alive(pid_in(lab.root / "pid")))
