"""Daemons that meet the host's limits on open files and on processes."""

import contextlib
import uuid
from pathlib import Path

import psutil
import pytest

from qyard.cgroups.kernel.removal import remove
from tests.cgroups.host import hierarchy, need_cgroups, version
from tests.data import need
from tests.live.accounts import password
from tests.live.rig import PIPE, lines, until


def test_a_low_limit_on_open_files_binds_the_jobs_and_not_the_node(lab, gate):
    lab.join("node", cpus=40, prefix=("sh", "-c", 'ulimit -Sn 40 && exec "$@"', "-"))
    job = lab.sh(f"ulimit -Sn >> seen; {gate.wait}", "--array", "1-40", "--memory", "20M")
    until(lambda: len(lines(lab.cwd / "seen")) == 40 or "failed" in lab.states(job))
    listing = lab.qs("exec", f"{job}.39", "ls", "/proc/self/fd").out
    gate.open()
    lab.qs("wait", job)
    assert lines(lab.cwd / "seen") == ["40"] * 40 and listing.split() == ["0", "1", "2", "3"]


@contextlib.contextmanager
def one_fork_refused(pid, most):
    """That process and its new children may be `most`, until a fork has failed for it."""
    need_cgroups()
    need(version() == 1, "cgroup v1, to limit the forks of one process")
    (group := Path(hierarchy("pids").home, f"crowd-{uuid.uuid4().hex}")).mkdir()
    try:
        (group / "cgroup.procs").write_text(str(pid))
        (group / "pids.max").write_text(str(most))
        yield
        until(lambda: lines(group / "pids.events") != ["max 0"])
    finally:
        while not remove(group):
            for member in lines(group / "cgroup.procs"):
                with contextlib.suppress(ProcessLookupError):
                    (group.parent / "cgroup.procs").write_text(member)


def test_a_job_waits_while_others_have_all_the_processes(lab):
    lab.join("node", cpus=1)
    with one_fork_refused(lab.qe("node"), 2):  # qe and a runner.
        job = lab.sh("echo ran")
    lab.qs("wait", job)
    assert lab.qs("logs", job).out == "ran\n" and lab.job(job)["NumJobStarts"] == 1


@pytest.mark.parametrize("options", [(), ("--output", "copy")], ids=["stream", "parcel"])
def test_outputs_wait_while_qd_can_start_no_thread(lab, gate, options):
    qd = lab.join("node")
    job = lab.sh(
        f"{gate.wait}; seq 20000 | tee copy", *options, *["--stdout=/dev/null"] * bool(options)
    )
    until(lambda: lab.states(job) == ["running"])
    with one_fork_refused(qd.pid, 1):
        gate.open()
    lab.qs("wait", job)
    assert len(lines(lab.cwd / "copy") if options else lab.qs("logs", job).out.split()) == 20_000


def test_logins_work_again_after_a_lack_of_processes(campus):
    (checker,) = psutil.Process(campus.qm.pid).children()
    login = ("login", campus.run("qm", "address", campus.pool).out.strip())
    typed = f"{password('cyd')}\n".encode()
    with contextlib.closing(campus.accounts.user("cyd")) as cyd:
        with one_fork_refused(checker.pid, 1):
            first = cyd.start("qs", *login, stdin=PIPE)
            first.stdin.write(typed)
            first.stdin.flush()
        cyd.qs(*login, stdin=typed)
