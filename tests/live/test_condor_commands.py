"""The look-alikes of HTCondor's commands. The real ones, given the same ads, are the oracle."""

import json
import re

import pytest

from tests.live.event_logs import last, real, stories
from tests.live.rig import until

# What Nextflow writes for a task.
NEXTFLOW = """universe = vanilla
executable = .command.run
log = .command.log
getenv = true
request_cpus = 1
machine_count = 1
request_memory = 100 MB
request_disk = 10 MB
periodic_remove = (RemoteWallClockTime - CumulativeSuspensionTime) > 3600
queue
"""


@pytest.fixture
def user(user):
    before = user.env["PATH"]
    user.env["PATH"] = f"{user.qs('compat-path').out.strip()}:{before}"
    yield user
    user.env["PATH"] = before


def submit(user, lines, *words):
    text = f"executable = /bin/sleep\narguments = 600\n{lines}"
    return user.run("condor_submit", "-terse", *words, stdin=text.encode()).out.partition(".")[0]


def values(user, *words):
    return user.run("condor_q", *words).out.splitlines()


def test_a_task_as_nextflow_submits_watches_and_reads_it(user, gate):
    def statuses():
        lines = values(user, "-nobatch")
        start = next(n for n, line in enumerate(lines) if line.startswith(" ID ")) + 1
        return {line.split()[0]: line.split()[5] for line in lines[start : lines.index("", start)]}

    (script := user.cwd / ".command.run").write_text(f"#!/bin/sh\n{gate.wait}; echo 0 >.exitcode")
    script.chmod(0o755)
    (user.cwd / ".command.condor").write_text(NEXTFLOW)
    job = re.split("[ -]", user.run("condor_submit", "--terse", ".command.condor").out)[0]
    until(lambda: statuses() == {job: "R"})
    gate.open()
    until(lambda: statuses() == {})
    assert (user.cwd / ".exitcode").read_text() == "0\n"
    assert stories(user.cwd / ".command.log") == {job: "submit execute terminated"}


def test_condor_submit_takes_values_appended_lines_and_a_queue(user):
    (user.cwd / "a.sub").write_text("executable = /bin/echo\narguments = $(x)\nhold = false")
    words = ("x=1", "a.sub", "-a", "hold = true", "-append", "arguments = $(arguments) $(Item)")
    done = user.run("condor_submit", *words, "-batch-name", "b", "-queue", "2", "in", "p", "q")
    n = user.job("last.0")["ClusterId"]
    assert done.out == f"Submitting job(s)....\n4 job(s) submitted to cluster {n}.\n"
    shown = values(user, "-af", "JobStatus", "JobBatchName", "Arguments")
    assert shown == ["5 b 1 p", "5 b 1 p", "5 b 1 q", "5 b 1 q"]

    assert "3 job(s) dry-run" in user.run("condor_submit", "-dry", "ads", "a.sub", "-q", "3").out
    assert (user.cwd / "ads").read_text().count("ProcId = ") == 3
    assert (
        "-maxjobs" in user.run("condor_submit", "-maxjobs", "2", "a.sub", "-q", "3", status=2).err
    )
    assert user.job("last.0")["ClusterId"] == n


def test_listings_are_laid_out_as_htcondors(user):
    submit(user, 'hold = true\n+Share = 0.5\n+Note = "a b"\npriority = 3\nqueue 2')
    submit(user, "requirements = TARGET.Nothing\nqueue")
    (user.cwd / "ads").write_text(user.run("condor_q", "-long").out)

    def both(*words):
        return values(user, *words), user.run(
            *real("condor_q"), "-jobads", "ads", *words
        ).out.splitlines()

    for words in [
        ("-af:jr", "JobStatus", "Note", "Requirements"),
        ("-af", "Note", "Share * 3", "Absent", "JobPrio > 1"),
        ("-af:lt,", "Owner", "ProcId"),
        ("-autoformat:ngV", "Owner", "ProcId"),
        ("-format", "%d.", "ClusterId", "-format", "%-3d|", "ProcId", "-f", "%.2f\\n", "Share"),
        ("-format", "%s ", "Note", "-format", "%V\\n", "Owner", "-const", "JobPrio == 3"),
    ]:
        ours, theirs = both(*words)
        assert ours == theirs != [], words
    for words, columns in [(["-nobatch"], 35), (["-hold"], 23), ([], 32), (["-totals"], 200)]:
        ours, theirs = ([line.rstrip() for line in lines[3:]] for lines in both(*words))
        assert ours[0] == theirs[0] and ours[-2:] == theirs[-2:], words
        assert [line[:columns] for line in ours] == [line[:columns] for line in theirs], words
    listed = json.loads(user.run("condor_q", "-json", "-attributes", "procid,Note").out)
    assert listed == [{"ProcId": 0, "Note": "a b"}, {"ProcId": 1, "Note": "a b"}, {"ProcId": 0}]


def test_jobs_are_chosen_held_released_and_removed(user):
    def standing(*words):
        return values(user, *words, "-af:j", "JobStatus")

    n, other = (submit(user, f"requirements = false\nqueue {count}") for count in (3, 1))
    owner = user.job(other)["Owner"]
    assert user.run("condor_hold", f"{n}.1").out == f"Job {n}.1 held\n"
    assert standing(f"{n}.1", other, "99999", f"{n}.7") == [f"{n}.1 5", f"{other}.0 1"]
    assert standing("99999") == standing("nobody-here") == []
    assert standing("nobody-here", other) == [f"{other}.0 1"]
    assert standing(owner, "-idle", "-limit", "2") == [f"{n}.0 1", f"{n}.2 1"]
    assert user.run("condor_release", n).out == f"All jobs in cluster {n} have been released\n"
    assert "Couldn't find/release" in user.run("condor_release", n, status=1).err

    done = user.run("condor_rm", f"{n}.0", "99999.0", status=1)
    assert done.out == f"Job {n}.0 marked for removal\n" and "99999.0 not found" in done.err
    user.run("condor_rm", "-forcex", f"{n}.0")
    user.run("condor_rm", "-constraint", "ProcId == 2")
    assert standing() == [f"{n}.1 1", f"{other}.0 1"]
    user.run("condor_rm", status=2)
    user.run("condor_rm", "-all")
    assert standing() == []
    newest = user.run("condor_history", "-limit", "2", "-af:j", "JobStatus").out
    assert newest == f"{other}.0 3\n{n}.2 3\n"
    assert user.run("condor_history", other).out.splitlines()[1].split()[5] == "X"


def test_a_job_that_asks_to_stay_is_shown_when_it_is_named(user):
    n = submit(user, "arguments = 0\nleave_in_queue = $(Process) == 1\nqueue 2")
    user.qs("wait", n)
    assert values(user, f"{n}.0", f"{n}.1", "-af:jr", "JobStatus") == [f"{n}.1 4"]


def test_a_job_stays_in_the_queue_until_its_outputs_are_home(user, gate):
    n = user.sh(f"{gate.wait}; echo made > result", "--output", "result", "--log", "events")
    (courier,) = user.couriers()  # It has written the log, so it is the one in office.
    courier.suspend()
    try:
        gate.open()
        until(lambda: user.states(n) == ["done"])
        assert values(user, "-af:j", "JobStatus") == values(user, n, "-af:j", "2") == [f"{n}.0 2"]
    finally:
        courier.resume()
    until(lambda: not values(user, "-af", "JobStatus"))
    assert (user.cwd / "result").read_text() == "made\n"


def test_condor_status_shows_nodes_as_slots(user):
    (name,) = user.nodes()
    until(lambda: user.run("condor_status", "-avail", "-af", "Name", "Cpus").out == f"{name} 2\n")
    submit(user, "queue")
    until(lambda: user.run("condor_status", "-const", 'Activity == "Busy"', "-af", "Name").out)
    (user.cwd / "ads").write_text('MyType = "Machine"\n' + user.run("condor_status", "-l").out)
    ours = user.run("condor_status").out.splitlines()
    theirs = user.run(*real("condor_status"), "-ads", "ads").out.splitlines()
    assert ours[0].split() == theirs[0].split() and ours[2].split()[:5] == theirs[2].split()[:5]
    assert ours[3:] == theirs[3:]
    assert user.run("condor_status", "another-node").out == ""


@pytest.mark.parametrize(
    "words",
    [
        "condor_submit -remote elsewhere",
        "condor_submit -interactive",
        "condor_q -grid",
        "condor_q -name elsewhere",
        "condor_status -schedd",
        "condor_history -file x",
        "condor_rm -addr x",
    ],
)
def test_an_option_that_is_lacking_is_refused_by_name(user, words):
    assert f"{words.split()[1]} is not supported" in user.run(*words.split(), status=2).err


def test_a_reason_reaches_the_ad_and_the_log_and_no_policy_undoes_the_hold(user):
    n = submit(user, "log = events\nperiodic_release = true\nqueue 3")
    user.run("condor_hold", "-reason", "für später", n)
    assert values(user, n, "-af", "HoldReasonCode", "HoldReason") == ["1 für später"] * 3
    assert "held" in user.qs("wait", n, status=1).err
    user.run("condor_rm", "-reason", "wrong input", "-constraint", f"ClusterId == {n}")
    user.qs("wait", n, status=1)
    assert {ad["RemoveReason"] for ad in user.jobs(n)} == {"wrong input"}
    assert last(user.cwd / "events", "JOB_HELD")["HoldReason"] == "für später"
    assert last(user.cwd / "events", "JOB_ABORTED")["Reason"] == "wrong input"


def test_everyday_questions_about_a_waiting_job(user):
    n = submit(user, "requirements = TARGET.Memory < 0\nqueue 21")
    assert "TARGET.Memory < 0" in user.run("condor_q", "-better-analyze", f"{n}.3").out
    every = user.run("condor_q", "-analyze")
    assert every.out.count(" is idle") == 20 and "first 20" in every.err
    columns = ("-af", "Args", "ServerTime >= QDate")
    assert values(user, f"{n}.0", "-const", "JobUniverse == 5", *columns) == ["600 true"]
