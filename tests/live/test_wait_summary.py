"""What qs wait says of failures and of holds."""

import re
import shlex

TALK = "for n in $(seq 30000); do echo chatter; done >&2; printf 'half\\rbad {}\\033[2J\\n' >&2"


def retries(told):
    return [shlex.split(line) for line in re.findall(r"^    (qs retry .*)", told, re.MULTILINE)]


def test_failures_are_grouped_with_the_end_of_stderr_and_a_command_for_each_group(user):
    fates = f"0) ;; 1) kill -9 $$ ;; 2) {TALK}; exit 3 ;; 3|4) exit 3 ;; *) echo no >&2; exit 4"
    job = user.sh(f"[ -e mended ] || case {{}} in {fates};; esac", "--array", "0-6")
    told = user.qs("wait", job, status=1).err
    assert told.splitlines() == [
        "qs: 1 done, 6 failed",
        f"  {job}.2 (2) and 2 more: exited with status 3",
        *["    | chatter"] * 7,
        "    | bad 2\\x1b[2J",
        f"    qs retry {job} --where 'ExitCode == 3'",
        f"  {job}.5 (5) and 1 more: exited with status 4",
        "    | no",
        f"    qs retry {job} --where 'ExitCode == 4'",
        f"  {job}.1 (1): killed by signal 9 (SIGKILL)",
        f"    qs retry {job} --where 'ExitSignal == 9'",
        f"  next: qs logs {job}.2 --stderr; qs jobs {job} --failed; qs retry {job}",
    ]
    (user.cwd / "mended").touch()
    done = [user.run(*command).err for command in retries(told)]
    assert done == [f"qs: requeued {jobs}\n" for jobs in ("3 jobs", "2 jobs", "1 job")]
    assert user.qs("wait", job).err == ""


def test_stderr_is_found_in_a_file_and_for_a_node_and_only_five_groups_are_shown(user):
    script = "echo oh {} >&2; exit {}"
    for how in ((), ("--sandbox",)):
        job = user.sh(script, "--array", "1-7", "--stderr", f"{len(how)}-{{}}.err", *how)
        told = user.qs("wait", job, status=1).err
        assert re.findall(r"\| oh (\d)", told) == [*"12345"] and "and 2 other jobs" in told
    (user.cwd / "a.sub").write_text(
        "executable = /bin/ls\narguments = /no/such\nerror = e\nqueue\n"
    )
    (user.cwd / "a.dag").write_text("JOB A a.sub\n")
    assert re.search(
        r"/A: .*\n +\| .*/no/such", user.qs("wait", user.submit("a.dag"), status=1).err
    )


def test_a_job_that_ran_out_of_time_is_offered_more(user):
    job = user.sh("[ -e mended ] || sleep 600", "--time", "0.5s")
    assert retries(user.qs("wait", job, status=1).err) == [["qs", "retry", job, "--time", "1s"]]


def test_it_says_when_it_waits_for_a_held_ancestor_and_goes_on(user):
    first = user.sh("true", "--array", "1-3", "--hold")
    last = user.sh("true", "--after", user.sh("true", "--after", first))
    waiting = user.start("qs", "wait", last)
    told = waiting.stderr.readline().decode()
    assert told.startswith(f"qs: {last} waits for {first}.0 and 2 more, which are held: it was sub")
    user.run(*told.partition("to go on: ")[2].split())
    assert (waiting.wait(120), waiting.stderr.read()) == (0, b"")


def test_it_says_when_a_parent_is_stuck_in_another_way(user):
    (user.cwd / "a.sub").write_text("executable = /bin/true\nhold = true\nqueue\n")
    (user.cwd / "a.dag").write_text("JOB A a.sub\n")
    (user.cwd / "gone").mkdir()
    blocked = user.sh("true", "--sandbox", "--stdout", "gone/out", "--hold")
    (user.cwd / "gone").rmdir()
    (user.cwd / "gone").touch()
    user.qs("release", blocked)
    for parent, reason in (
        (blocked, "its outputs cannot"),
        (user.submit("a.dag"), "node A is held"),
    ):
        user.qs("wait", parent, status=1)
        told = user.start("qs", "wait", user.sh("true", "--after", parent)).stderr.readline()
        assert f"waits for {parent}, which is stuck: {reason}" in told.decode()
    user.qs("fetch", blocked, "--to", "elsewhere", "--done")


def test_it_says_when_a_policy_may_release_a_held_job_also_on_a_terminal(user, at_terminal):
    policy = "on_exit_hold = true\nperiodic_release = time() > QDate + 9999"
    (user.cwd / "a.sub").write_text(f"executable = /bin/true\n{policy}\nqueue\n")
    job = user.submit("a.sub")
    keyboard = at_terminal(user, "qs", "wait", job)
    keyboard.expect(f"{job} is held: .*its policy may release it, as does qs release {job}")
    user.qs("cancel", job)
    keyboard.expect("1 cancelled")
    assert keyboard.finish() == 1


def test_a_message_of_several_lines_is_printed_as_lines(user):
    job = user.submit("--no-check", "--", "./misspelt")
    for told in (user.qs("wait", job, status=1).err, user.qs("why", job).out):
        assert re.search(r"no such file.*\n +fix: check", told) and "\\n" not in told
