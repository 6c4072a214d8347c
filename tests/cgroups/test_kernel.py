"""Real processes in real cgroups, of whichever version the host has. tests/vm runs these on v2."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from qyard.cgroups.kernel.controls import read_table
from qyard.cgroups.kernel.gpus import Device
from qyard.cgroups.kernel.parents import kill_orphans
from qyard.cgroups.kernel.warden import Warden
from qyard.host.clock import boot_ms
from qyard.model.units import MIB
from tests.cgroups.host import (
    CONTROLLERS,
    OPENABLE,
    PYTHON,
    allocate,
    groups_in,
    hierarchy,
    stand_in_gpus,
    version,
)
from tests.live.rig import is_alive, until

EVERYTHING = {name: {} for name in CONTROLLERS} | {"devices": {"allow": ["a *:* rwm"]}}
NO_SWAP = {"memory": {"swappiness": 0}}
GPUS = {"a": Device(0), "b": Device(1), "c": Device(2)}


def control(fence, name):
    (path,) = (path for group in fence.groups if (path := Path(group, name)).exists())
    return path


def freeze(fence):
    """Again and again, as a runner does."""
    name, word = ("freezer.state", "FROZEN") if version() == 1 else ("cgroup.events", "frozen 1")
    until(
        lambda: fence.gauge.freeze(fence.freezer, True) or word in control(fence, name).read_text()
    )


def test_a_job_is_in_a_group_beneath_ours_for_every_controller(yard):
    capacity = yard.configure(EVERYTHING, cgroup_prefix="site")
    assert capacity.offline == ""
    assert capacity.attributes == {"CgroupVersion": version(), "CgroupControllers": [*CONTROLLERS]}
    memberships = yard.start(yard.fence(), "cat", "/proc/self/cgroup").communicate()[0]
    for name, group in groups_in(memberships).items():
        assert group == Path(hierarchy(name).home, f"site.qyard-{yard.mark}", "job0")


def test_without_a_file_only_what_was_asked_for_is_limited(yard):
    yard.configure()
    assert yard.fence() is None
    fence = yard.fence(memory=16)
    assert yard.run(fence, *allocate(8))[0] == 0
    assert yard.run(fence, "nproc")[1] == [str(len(os.sched_getaffinity(0)))]
    assert fence.gauge.read().oom_kills == 0
    assert yard.run(fence, *allocate(24))[0] == -signal.SIGKILL  # Also where there is swap.
    usage = fence.gauge.read()
    assert usage.oom_kills and usage.hit_limit and 15 * MIB < usage.peak_bytes < 17 * MIB


@pytest.mark.parametrize("keys", [{"enabled": False}, {"exclude_hosts": ["n*"]}])
def test_a_file_that_is_off_fences_nothing(yard, keys):
    assert not yard.configure(EVERYTHING, **keys).offline
    assert yard.fence(memory=16) is None and not yard.parents()


def test_the_default_is_for_jobs_that_ask_for_no_memory(yard):
    yard.configure({"memory": {"default": "16MB", "swappiness": 0}})
    assert yard.run(yard.fence(), *allocate(24))[0] == -signal.SIGKILL
    assert yard.run(yard.fence(memory=32), *allocate(24))[0] == 0
    yard.configure({"memory": {"default": "16MB", "exclhost_ignore_default": True}})
    assert yard.fence(exclusive=True).gauge.limit_bytes > 500 * MIB


def test_reserved_memory_is_kept_from_all_jobs_together(yard):
    whole = yard.configure(NO_SWAP).resources["memory"]
    section = {"reserve_amount": f"{whole - 20}MB", "swappiness": 0}
    assert yard.configure({"memory": section}).resources["memory"] == 20
    fence = yard.fence(memory=64)
    assert yard.run(fence, *allocate(32))[0] == -signal.SIGKILL
    usage = fence.gauge.read()
    assert usage.oom_kills and not usage.hit_limit


def test_memory_and_time_are_counted(yard):
    yard.configure({"memory": {}, "cpuacct": {}})
    work = "import time; b = b'x' * (20 << 20)\nwhile time.process_time() < 0.2: pass\n"
    job = yard.start(fence := yard.fence(), *PYTHON, work + "print(flush=True); input()")
    job.stdout.readline()
    usage = fence.gauge.read()
    assert 20 * MIB < usage.used_bytes <= usage.peak_bytes
    assert usage.user_ms + usage.system_ms >= 190


def test_jobs_get_cpus_of_their_own_and_cannot_take_more(yard):
    yard.configure({"cpuset": {}}, use_hyperthreads=True)
    grab = "import os; os.sched_setaffinity(0, range(512)); print(*os.sched_getaffinity(0))"
    fences = [yard.fence() for _ in range(min(2, len(os.sched_getaffinity(0))))]
    assert len({fence.seat.threads for fence in fences}) == len(fences)
    for fence in fences:
        assert yard.run(fence, *PYTHON, grab)[1] == [str(*fence.seat.threads)]


def test_cpu_weights_follow_requests_and_a_quota_throttles(yard):
    yard.configure({"cpu": {}})
    name = "cpu.shares" if version() == 1 else "cpu.weight"
    one, three = (int(control(yard.fence(cpus=n), name).read_text()) for n in (1, 3))
    assert three == 3 * one
    yard.configure({"cpu": {"enforce_per_period_quota": True, "cfs_quota_fudge_factor": 0.05}})
    yard.start(fence := yard.fence(), "sh", "-c", "while :; do :; done")
    until(lambda: read_table(str(control(fence, "cpu.stat")))["nr_throttled"] >= 2)


def test_a_frozen_job_stands_still_until_it_is_thawed(yard):
    yard.configure({"freezer": {}})
    job = yard.start(fence := yard.fence(), "head", "-n1")
    freeze(fence)
    with pytest.raises(subprocess.TimeoutExpired):
        job.communicate("word\n", timeout=0.3)
    fence.gauge.freeze(fence.freezer, False)
    assert job.communicate()[0] == "word\n"


def test_release_ends_frozen_escaped_and_nested_processes(yard):
    yard.configure(EVERYTHING)
    job = yard.start(fence := yard.fence(), "sh", "-c", "setsid sleep 600 & echo $!; exec cat")
    escaped = int(job.stdout.readline())
    assert control(fence, "pids.current").read_text() == "2\n"
    (nested := control(fence, "pids.current").with_name("nested")).mkdir()
    (nested / "cgroup.procs").write_text(str(escaped))
    freeze(fence)
    yard.release(fence)
    assert job.wait() == -signal.SIGKILL
    until(lambda: not is_alive(escaped))
    assert all(os.path.isdir(os.path.dirname(group)) for group in fence.groups)


@pytest.mark.parametrize(
    "allow",
    [None, ["b *:* rwm", "c *:* rwm"], ["c 195:* rwm", "c 1:* rw"], ["c 1:* rw"]],
    ids=["no file", "everything", "every GPU", "no GPU"],
)
def test_a_job_opens_only_its_own_gpus(yard, tmp_path, allow):
    yard.configure(allow and {"devices": {"allow": allow}}, GPUS)
    paths = stand_in_gpus(tmp_path, 3)
    for claim, own in ({}, []), ({"gpu:a": 1000, "gpu:c": 500}, ["nvidia0", "nvidia2"]):
        found = yard.run(yard.fence(**claim), *PYTHON, OPENABLE, "/dev/null", *paths)
        assert found == (0, ["null", *own])


def test_devices_are_opened_only_as_the_file_allows(yard):
    yard.configure({"devices": {"allow": [["null", "rw"], "c 1:5 r", "c 1:7 r", "c 1:7 w"]}})
    paths = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random")
    fence = yard.fence()
    assert yard.run(fence, *PYTHON, OPENABLE, *paths) == (0, ["null", "full"])
    assert yard.run(fence, "head", "-c1", "/dev/zero") == (0, ["\0"])


@pytest.mark.parametrize("at_once", [False, True])
def test_orphans_are_removed_and_another_nodes_jobs_are_not(yard, tmp_path, at_once):
    yard.configure(EVERYTHING)
    neighbour = yard.start(yard.fence(), "cat")
    (directory := tmp_path / "other").mkdir()
    earlier = Warden(f"{yard.mark}x", str(directory))
    earlier.configure(None, {}, always=True)
    orphan = yard.start(left := earlier.fence("old", {}, exclusive=False, now_ms=0), "cat")
    freeze(left)
    if at_once:
        kill_orphans(str(directory))
        assert orphan.wait(60) == -signal.SIGKILL
    later = Warden(f"{yard.mark}x", str(directory))
    later.configure(None, {}, always=True)
    fence = later.fence("new", {}, exclusive=False, now_ms=boot_ms())
    until(lambda: later.tend(boot_ms()) or not any(map(os.path.exists, left.groups)))
    assert orphan.wait() == -signal.SIGKILL and neighbour.poll() is None
    assert yard.run(fence, "true")[0] == 0
    for warden, each in (earlier, left), (later, fence):
        warden.release(each, boot_ms())
    later.close()
    assert not any(os.path.exists(os.path.dirname(group)) for group in fence.groups)


def test_a_parent_that_was_tidied_away_is_made_again(yard):
    yard.configure(EVERYTHING)
    for parent in yard.parents():
        parent.rmdir()
    assert yard.run(yard.fence(), "true")[0] == 0


def test_a_new_file_spares_the_jobs_that_run(yard):
    yard.configure()
    job = yard.start(fence := yard.fence(memory=16), "cat")
    yard.configure(EVERYTHING)
    assert job.communicate("alive")[0] == "alive"
    yard.release(fence)
    assert yard.run(yard.fence(), "true")[0] == 0
    assert {parent.name for parent in yard.parents()} == {f"pbs_jobs.qyard-{yard.mark}"}


def test_a_file_that_leaves_nothing_for_jobs_says_so(yard):
    assert "exclude_cpus" in yard.configure({"cpuset": {"exclude_cpus": ["0-8191"]}}).offline
    assert "reserve_amount" in yard.configure({"memory": {"reserve_amount": "900TB"}}).offline
    with pytest.raises(OSError, match="no memory for jobs"):
        yard.fence()
    assert yard.configure(EVERYTHING).offline == ""
