"""Each policy command of a submit file, on a real pool."""

import socket
import sys
import time

import pytest

from tests.live.rig import hog, kill_and_wait, lines, until

COUNT = "echo >> runs; n=$(wc -l < runs); "  # The number of this run.
TRAPS = 'for s in USR1 USR2 HUP TERM; do trap "echo $s >> got; exit" $s; done; '
LINGER = "echo >> ready; while :; do sleep 0.05; done"


def submit(user, script, commands, queue="queue"):
    name = f"job{len(list(user.cwd.glob('*.sub')))}"
    (user.cwd / f"{name}.sh").write_text(script)
    (user.cwd / f"{name}.sub").write_text(
        f"executable = /bin/sh\narguments = {user.cwd}/{name}.sh $(Process)\n"
        + commands.replace("; ", "\n")
        + f"\n{queue}\n"
    )
    done = user.qs("submit", f"{name}.sub")
    assert "ignored" not in done.err and "not a command" not in done.err
    assert ("stays undefined" in done.err) == ("NoSuchThing" in commands)
    return done.out.strip()


def shows(ad, **expected):
    assert {name: ad.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("commands", "state", "runs"),
    [
        ("max_retries = 1", "failed", 2),
        ("max_retries = 9; retry_until = 4", "failed", 4),
        ("max_retries = 9; retry_until = ExitCode > $(Process) + 1", "failed", 2),
        ("retry_until = 7", "failed", 3),
        ("success_exit_code = 2", "done", 2),
        ("max_retries = 9; on_exit_remove = ExitCode == 3", "failed", 3),
        ("on_exit_remove = NumJobCompletions == 4 && JobRunCount == 4", "failed", 4),
        ("+OnExitRemove = ExitCode > 1", "failed", 2),
        ("on_exit_remove = NoSuchThing > 1", "failed", 1),
    ],
)
def test_an_exit_is_followed_by_another_run_or_not(user, commands, state, runs):
    job = submit(user, COUNT + "exit $n", commands)
    user.qs("wait", job, status=int(state == "failed"))
    shows(user.job(job), JobState=state, NumJobStarts=runs, NumJobCompletions=runs, ExitCode=runs)
    assert ("FailureCause" in user.job(job)) == (state == "failed")


def test_zero_is_a_failure_where_another_code_is_success(user):
    job = submit(user, "exit 0", "success_exit_code = 3; max_retries = 1")
    assert "exited with status 0" in user.qs("wait", job, status=1).err
    shows(user.job(job), JobState="failed", NumJobStarts=2)


def test_outputs_come_back_on_that_success(user):
    files = "should_transfer_files = YES; when_to_transfer_output = ON_SUCCESS"
    commands = f"success_exit_code = 3; {files}; transfer_executable = false; "
    user.qs("wait", submit(user, "echo > made; exit 3", commands + "transfer_output_files = made"))
    assert (user.cwd / "made").exists()


def test_the_event_log_has_the_reasons(user):
    commands = 'log = log; on_exit_hold = true; on_exit_hold_reason = "look at it"; '
    commands += "on_exit_hold_subcode = 7; periodic_remove = JobStatus == 5"
    user.qs("wait", submit(user, "", commands), status=1)
    until(lambda: "\tits PeriodicRemove is true: JobStatus == 5" in lines(user.cwd / "log"))
    assert "\tlook at it\n\tCode 3 Subcode 7\n" in (user.cwd / "log").read_text()


def test_on_exit_hold_comes_before_retries_and_its_outputs_come_home(user):
    commands = (
        "on_exit_hold = ExitCode =!= 0; on_exit_hold_subcode = ExitCode * 10; max_retries = 5; "
        'on_exit_hold_reason = strcat("it gave ", ExitCode); should_transfer_files = YES; '
        "transfer_executable = false"
    )
    job = submit(user, f"echo so far > partial; test -e {user.cwd}/mended || exit 3", commands)
    assert "is held: it gave 3" in user.qs("wait", job, status=1).err
    shows(user.job(job), HoldReasonCode=3, HoldReasonSubCode=30, NumHolds=1, NumJobStarts=1)
    assert until(lambda: lines(user.cwd / "partial")) == ["so far"]
    (user.cwd / "mended").touch()
    user.qs("release", job)
    user.qs("wait", job)
    shows(user.job(job), HoldReason=None, LastHoldReason="it gave 3", NumJobStarts=2)


def test_wait_outlasts_holds_that_will_be_released_and_no_others(user):
    release = "HoldReasonCode == 3 && NumHolds < 3 && CurrentTime - EnteredCurrentStatus > 0"
    job = submit(user, "exit 1", f"on_exit_hold = ExitCode != 0; periodic_release = {release}")
    assert "OnExitHold is true: ExitCode != 0" in user.qs("wait", job, status=1).err
    shows(user.job(job), JobState="held", NumHolds=3, NumShadowStarts=3)
    user.qs("edit", job, "PeriodicRelease=time() - EnteredCurrentStatus > 3600")
    assert "its PeriodicRelease will release it at 2" in user.qs("why", job).out


def test_a_hold_by_hand_is_not_released_but_can_be_removed(user):
    remove = "JobStatus == 5 && CurrentTime - EnteredCurrentStatus > 2"
    commands = f"requirements = false; periodic_release = true; +PeriodicRemove = {remove}"
    job = submit(user, "", commands)
    user.qs("hold", job)
    until(lambda: user.states(job) == ["cancelled"])
    shows(user.job(job), NumHolds=1, LastHoldReasonCode=1)
    assert remove in user.job(job)["RemoveReason"] and remove in user.qs("why", job).out


def test_periodic_hold_stops_a_job_with_its_signal_and_comes_before_removal(user):
    late = "JobStatus == 2 && time() - JobStartDate > 1"
    commands = (
        f"periodic_hold = {late}; periodic_remove = {late}; periodic_hold_subcode = 42; "
        'periodic_hold_reason = "too slow"; hold_kill_sig = SIGUSR2; kill_sig = SIGHUP'
    )
    job = submit(user, TRAPS + LINGER, commands)
    user.qs("wait", job, status=1)
    shows(user.job(job), HoldReason="too slow", HoldReasonCode=3, HoldReasonSubCode=42)
    assert until(lambda: lines(user.cwd / "got")) == ["USR2"]


def test_nextflows_time_limit_leaves_out_a_suspension(user):
    limit = "(RemoteWallClockTime - CumulativeSuspensionTime) > "
    job = submit(user, TRAPS + LINGER, f"periodic_remove = {limit}600; remove_kill_sig = 10")
    until(lambda: lines(user.cwd / "ready"))
    user.qs("suspend", job)
    ad = until(lambda: (ad := user.job(job))["JobState"] == "suspended" and ad)
    allowed_s = ad["EnteredCurrentStatus"] - ad["JobStartDate"] + 1
    user.qs("edit", job, f"PeriodicRemove={limit}{allowed_s}")
    until(lambda: time.time() > ad["JobStartDate"] + allowed_s + 2)
    assert user.states(job) == ["suspended"]
    user.qs("resume", job)
    assert "its PeriodicRemove is true" in user.qs("wait", job, status=1).err
    assert user.job(job)["CumulativeSuspensionTime"] >= 2
    assert until(lambda: lines(user.cwd / "got")) == ["USR1"]


def test_periodic_vacate_starts_it_again(user):
    vacate = "NumJobStarts == 1 && time() - JobCurrentStartDate > 1"
    script = TRAPS + COUNT + "test $n = 2 && exit; " + LINGER
    job = submit(user, script, f"periodic_vacate = {vacate}; kill_sig = HUP")
    user.qs("wait", job)
    shows(user.job(job), NumJobStarts=2, NumJobCompletions=1, NumHolds=0)
    assert lines(user.cwd / "got") == ["HUP"]


def test_a_policy_sees_the_memory_of_a_running_job(user):
    job = submit(user, f'{sys.executable} -c "{hog(80)}"', "periodic_hold = MemoryUsage > 60")
    assert "MemoryUsage > 60" in user.qs("wait", job, status=1).err


@pytest.mark.parametrize("command", ["job_max_vacate_time", "kill_sig_timeout"])
def test_a_job_can_do_with_less_grace_than_its_node_gives(lab, command):
    (lab.cwd / "node.toml").write_text('kill_grace = "1h"')
    lab.join("node", "--config", lab.cwd / "node.toml")
    job = submit(lab, "trap '' TERM; " + LINGER, f"{command} = 0")
    until(lambda: lines(lab.cwd / "ready"))
    lab.qs("cancel", job)
    until(lambda: lab.nodes()["node"]["RunningJobs"] == 0)


def test_allowed_durations_hold_a_job(user):
    jobs = {
        code: submit(user, "sleep 600", f"allowed_{kind}_duration = 1")
        for code, kind in ((46, "job"), (47, "execute"))
    }
    for code, job in jobs.items():
        assert "ran past" in user.qs("wait", job, status=1).err
        shows(user.job(job), JobState="held", HoldReasonCode=code)
    assert "AllowedExecuteDuration=TIME" in user.qs("why", jobs[47]).out


def test_what_htcondor_holds_for_is_held_if_there_is_a_periodic_release(user):
    script = f'{sys.executable} -c "{hog(100, fits_at_start=2)}"'
    memory = "request_memory = ifThenElse(MemoryUsage =!= undefined, MemoryUsage * 5, 40)"
    job = submit(user, script, f"{memory}; periodic_release = HoldReasonCode == 34 && NumHolds < 3")
    user.qs("wait", job)
    shows(user.job(job), LastHoldReasonCode=34, RequestMemory=200, NumJobStarts=2)

    files = "should_transfer_files = YES; transfer_executable = false; transfer_output_files = no"
    held = submit(user, "", f"{files}; periodic_release = HoldReasonCode == 12 && NumHolds < 2")
    failed = submit(user, "", f"{files}; periodic_release = False")
    for job in (held, failed):
        user.qs("wait", job, status=1)
    shows(user.job(held), HoldReasonCode=12, NumJobStarts=2)
    shows(user.job(failed), FailureCause="transfer")


def test_an_input_that_cannot_be_fetched_holds_it_too(user):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/data"
        commands = f"transfer_input_files = {url}; transfer_executable = false; "
        commands += "should_transfer_files = YES; periodic_release = HoldReasonCode == 12"
        job = submit(user, "", commands)
        user.qs("wait", job, status=1)
    shows(user.job(job), JobState="held", HoldReasonCode=13)


@pytest.mark.parametrize("command", ["max_idle", "max_materialize"])
def test_held_jobs_keep_the_rest_from_starting(user, command):
    # max_idle does not count running jobs. These run one at a time, too long to be sent ahead.
    commands = f"{command} = 2; on_exit_hold = ExitCode != 0; request_cpus = 2"
    job = submit(user, "test -e mended || ! sleep 0.3", commands, "queue 8")
    until(lambda: f"reached its {command}, with 0 running" in user.qs("why", f"{job}.7").out)
    assert user.states(job) == ["held"] * 2 + ["idle"] * 6
    (user.cwd / "mended").touch()
    user.qs("release", job)
    user.qs("wait", job)


def test_max_materialize_bounds_the_jobs_that_run(user):
    script = "mkdir lock && sleep 0.1 && rmdir lock"
    user.qs("wait", submit(user, script, "max_materialize = 1", "queue 4"))


def test_a_job_waits_for_its_deferral_time_or_is_held_for_missing_it(user):
    script, now = "date +%s > began", int(time.time())
    missed = submit(user, script, f"deferral_time = {now - 100}; deferral_window = 50")
    late = submit(user, "", f"deferral_time = {now - 100}; deferral_window = 500")
    no_node = "deferral_time = time(); deferral_prep_time = 0; requirements = false"
    unmatched = submit(user, "", no_node)
    job = submit(user, script, "deferral_time = CurrentTime + 3")
    user.qs("wait", job, late)
    assert int(lines(user.cwd / "began")[0]) >= user.job(job)["QDate"] + 3
    for one in (missed, unmatched):
        assert "missed its start" in user.qs("wait", one, status=1).err
        shows(user.job(one), HoldReasonCode=20, NumJobStarts=0)


def test_begin(user):
    distant = user.submit("--begin", "2999-01-31T18:30", "--", "true")
    assert "waits until 2999-01-31 18:30:00" in user.qs("why", distant).out
    script = """if True:
        import datetime, qyard
        begin = datetime.datetime.now() + datetime.timedelta(seconds=2)
        assert qyard.connect().submit(["true"], begin=begin).wait()"""
    user.run(sys.executable, "-c", script)
    ad = user.job("last")
    assert ad["JobStartDate"] >= ad["BeginTime"] > ad["QDate"] and user.states(distant) == ["idle"]
    assert "+2h" in user.qs("submit", "--begin", "soon", "--", "true", status=2).err


def test_cron_runs_a_job_on_the_minute_and_again(newcomer):
    # A zone in which the next minute begins a few seconds from now.
    due = int(time.time()) + 8
    newcomer.env["TZ"] = f"ODD+0:00:{due % 60:02}"
    commands = "cron_minute = *; cron_hour = 0-23; cron_day_of_month = */1; cron_month = 1-12; "
    commands += "cron_day_of_week = 0-6; cron_window = 30; cron_prep_time = 60; "
    job = submit(newcomer, "date +%s >> began", commands + "on_exit_remove = false")
    until(lambda: "it is to run again" in newcomer.qs("why", job).out, 120)
    (began,) = map(int, lines(newcomer.cwd / "began"))
    assert began >= due and (began - due) % 60 < 30
    assert ":00 ODD, for its cron schedule" in newcomer.qs("why", job).out


def test_next_job_start_delay_spaces_the_starts(user):
    job = submit(user, "date +%s.%N >> began", "next_job_start_delay = 1", "queue 3")
    user.qs("wait", job)
    first, second, third = map(float, lines(user.cwd / "began"))
    assert second - first > 0.9 and third - second > 0.9


def test_noop_jobs_end_without_running_and_ended_jobs_stay(user):
    commands = "noop_job = ProcId != 1; noop_job_exit_code = ProcId; leave_in_queue = true"
    job = submit(user, "echo $1 >> runs", commands, "queue 3")
    signalled = submit(user, "", "noop_job = true; noop_job_exit_signal = 9")
    user.qs("wait", user.submit("--after", f"{job}:any", "--", "true"))
    found = [(ad["JobState"], ad["ExitCode"], ad["NumJobStarts"]) for ad in user.jobs(job)]
    assert found == [("done", 0, 0), ("done", 0, 1), ("failed", 2, 0)]
    assert lines(user.cwd / "runs") == ["1"] and "noop_job" in user.qs("why", f"{job}.0").out
    shows(user.job(signalled), JobState="failed", ExitSignal=9)


def test_a_policy_can_be_added_and_outlives_the_manager(lab):
    job = lab.submit("--array", "1-100000", "--", "true")
    lab.qs("edit", job, "PeriodicHold=NumHolds == 0", 'PeriodicHoldReason="paused"')
    lab.qs("wait", job, status=1)
    held_at = lab.job(f"{job}.7")["EnteredCurrentStatus"]
    lab.qs("edit", job, "+PeriodicRemove=JobStatus == 5 && time() - EnteredCurrentStatus > 3")
    kill_and_wait(lab.qm.pid)
    lab.serve()
    ad = until(lambda: (ad := lab.job(f"{job}.99999"))["JobState"] == "cancelled" and ad)
    shows(ad, LastHoldReason="paused", NumHolds=1)
    assert ad["EnteredCurrentStatus"] >= held_at + 4


def test_a_policy_that_reads_what_the_job_lacks_is_warned_of(user):
    policy = "PeriodicHold=DiskUsage > Limit || MemoryUsage > RequestMemory || JobStatsu == 2"
    said = user.qs("submit", "--hold", "--attr", policy, "--attr", "Limit=9", "--", "true").err
    assert said.endswith("stays undefined for it: diskusage, jobstatsu, requestmemory\n")
    said = user.qs("submit", "--hold", "--attr", "periodic_hold=true", "--", "true").err
    assert "did you mean PeriodicHold?" in said


def test_an_edit_takes_the_names_of_the_commands(user):
    job = submit(user, "true", "hold = true")
    commands = ("max_retries=3", "allowed_execute_duration=2m", "kill_sig=USR1")
    assert "warning" not in user.qs("edit", job, *commands, "periodic_release=true").err
    user.qs("wait", job)
    shows(user.job(job), MaxRetries=3, AllowedExecuteDuration=120, KillSig="SIGUSR1")
    job = submit(user, "true", "hold = true")
    assert "OnExitRemove" in user.qs("edit", job, "retry_until=3", status=2).err
    assert "cannot be edited" in user.qs("edit", job, "transfer_input_files=a").err
