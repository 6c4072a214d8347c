"""Nodes that meet the host's limits on open files and on processes."""

import uuid
from pathlib import Path

from qyard.cgroups.kernel.removal import remove
from tests.cgroups.host import hierarchy, need_cgroups, version
from tests.data import need
from tests.live.rig import lines, until


def test_a_low_limit_on_open_files_binds_the_jobs_and_not_the_node(lab, gate):
    lab.join("node", cpus=40, prefix=("sh", "-c", 'ulimit -Sn 40 && exec "$@"', "-"))
    job = lab.sh(f"ulimit -Sn >> seen; {gate.wait}", "--array", "1-40", "--memory", "20M")
    until(lambda: len(lines(lab.cwd / "seen")) == 40 or "failed" in lab.states(job))
    listing = lab.qs("exec", f"{job}.39", "ls", "/proc/self/fd").out
    gate.open()
    lab.qs("wait", job)
    assert lines(lab.cwd / "seen") == ["40"] * 40 and listing.split() == ["0", "1", "2", "3"]


def test_a_job_waits_while_others_have_all_the_processes(lab):
    need_cgroups()
    need(version() == 1, "cgroup v1, to limit the processes of qe alone")
    lab.join("node", cpus=1)
    (group := Path(hierarchy("pids").home, f"crowd-{uuid.uuid4().hex}")).mkdir()
    try:
        (group / "cgroup.procs").write_text(str(lab.qe("node")))
        (group / "pids.max").write_text("2")  # qe and a runner.
        job = lab.sh("echo ran")
        until(lambda: lines(group / "pids.events") != ["max 0"])
        (group / "pids.max").write_text("max")
        lab.qs("wait", job)
        assert lab.qs("logs", job).out == "ran\n" and lab.job(job)["NumJobStarts"] == 1
    finally:
        lab.qds["node"].terminate()
        until(lambda: remove(group))
