"""A shared node whose jobs are in real cgroups. tests/vm runs these on v2."""

import contextlib
import json
import os
import tempfile
from pathlib import Path

import psutil
import pytest

from qyard.model.units import MIB
from tests.cgroups.host import (
    OPENABLE,
    PYTHON,
    allocate,
    groups_in,
    hierarchy,
    need_cgroups,
    site,
    stand_in_gpus,
    version,
)
from tests.live.campus import Campus
from tests.live.nodes import ad_when
from tests.live.rig import Gate, is_alive, kill_and_wait, lines, pid_in, until

WITHOUT_A_FILE = ["cpu", "cpuacct", "devices", "freezer", "memory"]


def join(lab):
    (lab.root / "n").mkdir(exist_ok=True)
    (lab.root / "n/qd.toml").write_text("gpus = 2\n")
    lab.share("n", "--vntype", "gpu", cpus=None)


@pytest.fixture(scope="module")
def _lab(accounts):
    need_cgroups()
    with contextlib.closing(Campus(accounts)) as lab:
        join(lab)
        assert lab.nodes()["n"]["CgroupControllers"] == WITHOUT_A_FILE
        yield lab
        parents = lines(lab.root / "n/cgroups")
    assert not any(map(os.path.exists, parents))


@pytest.fixture
def lab(_lab):
    """One node with two GPUs, and no cgroup file."""
    yield _lab
    if (file := _lab.pool / "site.json").exists():
        file.unlink()
        _lab.reload()
        ad_when(_lab, "n", lambda ad: ad.get("CgroupControllers") == WITHOUT_A_FILE)


@pytest.fixture
def ada(lab):
    user = lab.member("ada")
    user.cwd = lab.accounts.directory("ada")
    return user


@pytest.fixture
def gate(accounts):
    made = Gate(accounts.directory())
    yield made
    made.open()


def hand_out(lab, sections, **top):
    """Returns the node's ad, once that shows the file."""
    (lab.pool / "site.json").write_text(json.dumps(site(sections, **top)))
    lab.reload('cgroups = "site.json"\n')
    return ad_when(lab, "n", lambda ad: ad.get("CgroupControllers") != WITHOUT_A_FILE)


def groups_of(pid):
    return groups_in(Path(f"/proc/{pid}/cgroup").read_text())


def test_page_cache_is_not_use(ada):
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as file:  # /tmp may be memory.
        file.truncate(200 * MIB)
        os.chmod(file.name, 0o644)
        script = f"dd if={file.name} of=/dev/null bs=1M; "
        peak = "memory.max_usage_in_bytes" if version() == 1 else "memory.peak"
        script += f"cat {hierarchy('memory').home}/*/$QYARD_JOB_ID-*/{peak} > peak"
        job = ada.submit("--wait", "--memory", "40M", "--", "sh", "-c", script)
    assert int((ada.cwd / "peak").read_text()) > 38 * MIB
    ad = ada.job(job)
    assert ad["JobState"] == "done" and ad["MemoryUsage"] < 38


@pytest.mark.parametrize("then", [None, "exit 0", "sleep 600"])
def test_a_job_over_its_limit_is_out_of_memory_whichever_process_is_killed(ada, then):
    command = ("sh", "-c", f"{' '.join(allocate(400))}; {then}") if then else allocate(400)
    job = ada.submit("--wait", "--memory", "100M", "--stderr", "err", "--", *command, status=1)
    ad = ada.job(job)
    assert (ad["FailureCause"], ad["MemoryUsage"]) == ("memory", 100)
    notice = "qyard: Cgroup limit exceeded: it ran out of memory (limit 100M, peak 100M)"
    assert lines(ada.cwd / "err")[-1] == notice


def test_a_job_can_neither_leave_its_group_nor_raise_its_limit(ada):
    limits = "memory.max memory.memsw.limit_in_bytes memory.limit_in_bytes"
    script = f"""
        cd {hierarchy("memory").home}/*/$QYARD_JOB_ID-* || exit
        for file in {limits}; do echo 1G > $file && echo raised; done
        for file in ../cgroup.procs ../../cgroup.procs; do echo $$ > $file && echo left; done
        id -un; {" ".join(allocate(40))}
    """
    ran = ada.qs("run", "--memory", "20M", "--", "sh", "-c", script, status=1)
    assert ran.out == "ada\n" and "(limit 20M, peak 20M)" in ran.err


def test_an_exit_code_is_not_evidence_of_memory(ada):
    script = "[ {} = 1 ] && exit 137; kill -KILL $$"
    options = ("--wait", "--memory", "100M", "--array", "1-2")
    job = ada.submit(*options, "--", "sh", "-c", script, status=None)
    assert [ad["FailureCause"] for ad in ada.jobs(job)] == ["exit", "signal"]


def test_every_job_begins_in_its_own_group_which_ends_with_it(ada):
    options = ("--wait", "--array", "1-8", "--stdout", "{}.out")
    ada.submit(*options, "--", "cat", "/proc/self/cgroup")
    groups = {groups_in(path.read_text())["memory"] for path in ada.cwd.glob("*.out")}
    assert len(groups) == 8
    assert {group.parents[1] for group in groups} == {Path(hierarchy("memory").home)}
    until(lambda: not any(group.exists() for group in groups))


def test_usage_and_peak_reach_the_ad_of_a_running_job(ada, gate):
    work = "import os, time; b = b'x' * (60 << 20)\nwhile time.process_time() < 0.3: pass\n"
    job = ada.submit("--memory", "100M", "--", *PYTHON, work + f"os.system({gate.wait!r})")

    def is_reported():
        ad = ada.job(job)
        cpu_s = ad.get("RemoteUserCpu", 0) + ad.get("RemoteSysCpu", 0)
        return ad["JobState"] == "running" and 60 <= ad.get("MemoryUsage", 0) < 100 and cpu_s > 0.29

    until(is_reported)
    gate.open()
    ada.qs("wait", job)


def test_a_job_opens_only_the_gpu_that_it_was_given(ada):
    script = f"import os; print(os.environ['CUDA_VISIBLE_DEVICES']){OPENABLE}"
    command = ("--", *PYTHON, script, *stand_in_gpus(ada.cwd, 2))
    given, *opened = ada.qs("run", "--gpus", 1, *command).out.split()
    assert opened == [f"nvidia{given}"]
    assert ada.qs("run", *command).out.split() == []


def test_the_pools_file_is_resolved_for_each_node(lab, ada):
    sections = {
        "cpuset": {"enabled": "vntype in: gpu"},
        "memory": {"default": "20MB", "swappiness": 0},
        "pids": {"enabled": "host not in: n"},
    }
    ad = hand_out(lab, sections, vnode_per_numa_node="vntype in: g*")
    assert (ad["CgroupControllers"], ad["vntype"]) == (["cpuset", "memory"], "gpu")
    assert len(ad["Vnodes"]) == ad["NumaNodes"]
    assert sum(vnode["Cpus"] for vnode in ad["Vnodes"]) == ad["TotalCpus"]
    ran = ada.qs("run", "--", "sh", "-c", f"nproc; {' '.join(allocate(40))}", status=1)
    assert ran.out == "1\n" and "(limit 20M, peak 20M)" in ran.err


def test_a_node_that_lacks_an_enabled_controller_takes_no_jobs_and_says_why(lab, ada):
    hand_out(lab, {"memory": {}, "net_cls": {"mount_path": "/nowhere"}})
    job = ada.submit("--", "true")
    (row,) = lab.qs("nodes").out.splitlines()[1:]
    assert "offline" in row and "the cgroup file enables net_cls, but" in row
    assert ada.states(job) == ["idle"]
    assert "the cgroup file enables net_cls, but" in ada.qs("why", job).out
    hand_out(lab, {"memory": {}})
    ada.qs("wait", job)


@contextlib.contextmanager
def unremovable(lab, pid):
    """On v1 a process that a stranger has frozen will not die. On v2 we use a mount instead."""
    if version() == 2:
        (busy := groups_of(pid)["memory"] / "busy").mkdir()
        lab.run("mount", "-t", "tmpfs", "tmpfs", busy)
        try:
            yield
        finally:
            lab.run("umount", busy)
        return
    ice = Path(tempfile.mkdtemp(prefix="qyard-test-", dir=hierarchy("freezer").home))
    try:
        (ice / "cgroup.procs").write_text(str(pid))
        (ice / "freezer.state").write_text("FROZEN")
        until(lambda: lines(ice / "freezer.state") == ["FROZEN"])
        yield
    finally:
        (ice / "freezer.state").write_text("THAWED")
        until(lambda: not lines(ice / "cgroup.procs"))
        ice.rmdir()


def test_a_node_that_cannot_clean_up_goes_offline_and_returns(lab, ada, gate):
    hand_out(lab, {"memory": {}}, kill_timeout=0.2, online_nodes_min_delay=0)
    job = ada.sh(f"sleep 600 & echo $! > pid; {gate.wait}")
    group = groups_of(pid := pid_in(ada.cwd / "pid"))["memory"]
    with unremovable(lab, pid):
        gate.open()
        ada.qs("wait", job)
        ad = ad_when(lab, "n", lambda ad: ad["State"] == "offline")
        assert f"{group} cannot be removed" in ad["StateReason"]
        waiting = ada.submit("--", "true")
        assert ada.states(waiting) == ["idle"]
    ada.qs("wait", waiting)
    assert not group.exists() and group.parent.exists()


def test_a_frozen_job_whose_daemons_were_all_killed_is_removed_at_the_next_start(lab, ada):
    job = ada.sh("trap '' TSTP; echo $$ > pid; exec sleep 600", "--no-rerun")
    groups = groups_of(pid := pid_in(ada.cwd / "pid"))
    ada.qs("suspend", job)
    name, line = ("freezer.state", "FROZEN") if version() == 1 else ("cgroup.events", "frozen 1")
    until(lambda: line in lines(groups["freezer"] / name))
    runner, qe = psutil.Process(pid).ppid(), psutil.Process(lab.qe("n"))
    qe.suspend()  # Either of the two ends the job if it sees the other die.
    until(lambda: qe.status() == psutil.STATUS_STOPPED)
    kill_and_wait(runner)
    kill_and_wait(lab.qds["n"].pid, qe.pid)
    assert is_alive(pid)
    join(lab)
    until(lambda: not is_alive(pid) and not groups["freezer"].exists())
    ada.qs("run", "--", "true")


def test_a_job_does_not_inherit_qes_shield_against_the_oom_killer(lab):
    score = Path(f"/proc/{lab.qe('n')}/oom_score_adj")
    before = score.read_text()
    try:
        score.write_text("-1000")
    except OSError:
        pytest.skip("needs CAP_SYS_RESOURCE, which the guest has")
    try:
        newcomer = lab.member("cyd")  # For whom qe has no runner yet.
        assert newcomer.qs("run", "--", "cat", "/proc/self/oom_score_adj").out == "0\n"
    finally:
        score.write_text(before)


@pytest.mark.parametrize("memory", ["50M", "200M"])
def test_a_job_is_alone_in_its_groups_and_its_runner_stays_where_qe_is(lab, ada, gate, memory):
    ada.sh(f"echo $PPID > runner; echo $$ > pid; exec {gate.wait}", "--memory", memory)
    pid, ours = pid_in(ada.cwd / "pid"), groups_of(lab.qe("n"))
    until(lambda: groups_of(pid_in(ada.cwd / "runner")) == ours)
    assert (group := groups_of(pid)["memory"]) != ours["memory"]
    assert lines(group / "cgroup.procs") == [str(pid)]
