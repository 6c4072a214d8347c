"""Old jobs, their output and the daemons' logs go, and what is still needed stays."""

import contextlib
import signal
import sqlite3

from tests.live.rig import kill_and_wait, until

LARGE = "head -c 700000 /dev/zero"


def is_dropped(lab, job):
    return "dropped from the history" in lab.qs("jobs", job, status=None).err


def lacks_output(lab, job):
    return "is no longer kept" in lab.qs("logs", job, status=None).err


def test_output_goes_first_then_the_job_and_no_id_comes_again(lab):
    lab.join("n")
    many, small, large = lab.sh("true", "--array", "1-600"), lab.sh("echo hi"), lab.sh(LARGE)
    lab.qs("wait", many, small, large)
    lab.reload("[retention]\noutput = 1\n")
    until(lambda: lacks_output(lab, large) and lacks_output(lab, small))
    assert not list((lab.pool / "output").iterdir()) and lab.job(small)["ExitCode"] == 0

    def rows():
        with contextlib.closing(sqlite3.connect(lab.pool / "store.sqlite")) as store:
            tables = ("submissions", "states", "jobs", "results")
            return sum(store.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in tables)

    lab.reload("[retention]\nhistory = 1\n")
    until(lambda: not rows())
    assert is_dropped(lab, many) and is_dropped(lab, "last") and lab.jobs("--all") == []
    assert "dropped" in lab.qs("submit", "--after", small, "--", "true", status=1).err
    assert "there is no job 4" in lab.qs("jobs", "4", status=1).err
    kill_and_wait(lab.qm.pid)
    lab.serve()
    assert lab.sh("true") == "4"


def test_what_a_live_job_a_workflow_or_a_courier_needs_stays(lab, gate):
    lab.join("n", cpus=4)
    parent = lab.sh("true")
    child = lab.sh("true", "--after", parent, "--hold")
    (lab.cwd / "out").mkdir()
    blocked = lab.sh(f"{gate.wait}; echo x > out/x; echo blocked", "--output", "out/x")
    (lab.cwd / "out").rmdir()
    (lab.cwd / "out").touch()
    gate.open()
    (lab.cwd / "a.sub").write_text("executable = /bin/true\nqueue\n")
    (lab.cwd / "b.sub").write_text("executable = /bin/true\nhold = true\nqueue\n")
    (lab.cwd / "w.dag").write_text("JOB A a.sub\nJOB B b.sub\nPARENT A CHILD B\n")
    workflow = lab.submit("w.dag")
    lab.qs("wait", parent, f"{workflow}/A")
    lab.qs("wait", blocked, status=1)
    node = str(lab.job(f"{workflow}/A")["ClusterId"])
    lab.reload("[retention]\nhistory = 1\n")
    lab.qs("wait", witness := lab.sh("true"))  # It is younger than all of those.
    until(lambda: is_dropped(lab, witness))
    assert [lab.states(job) for job in (parent, node)] == [["done"], ["done"]]
    assert lab.qs("logs", blocked).out == "blocked\n"

    kill_and_wait(lab.qm.pid)
    lab.serve()
    (lab.cwd / "out").unlink()
    until(lambda: lab.qs("jobs", "--where", "JobStatus == 5").out.count("held") >= 2)
    lab.qs("release", child, f"{workflow}/B")
    lab.qs("fetch", blocked, status=None)
    until(lambda: all(is_dropped(lab, job) for job in (parent, child, blocked, workflow, node)))
    assert (lab.cwd / "out/x").read_text() == "x\n"


def test_the_oldest_output_makes_room(lab):
    lab.join("n")
    for job in (jobs := [lab.sh(LARGE, "--hold") for _ in range(3)]):
        lab.qs("release", job)
        lab.qs("wait", job)
    lab.reload('[retention]\nmax_output = "1M"\n')
    until(lambda: lacks_output(lab, jobs[1]))
    assert lacks_output(lab, jobs[0]) and len(lab.qs("logs", jobs[2]).raw) == 700_000


def test_a_log_is_rotated_while_its_daemon_runs(lab):
    lab.reload('[retention]\nmax_log = "1M"\n')
    with (lab.root / "qm.log").open("a") as log:
        log.write("old\n" * 300_000)
    lab.qm.send_signal(signal.SIGHUP)
    until(lambda: (lab.root / "qm.log.old").exists() and (lab.root / "qm.log").exists())
    until(lambda: "reloaded" in lab.log("qm"))
    assert "old" not in lab.log("qm") and "old\n" in (lab.root / "qm.log.old").read_text()
