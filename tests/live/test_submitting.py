"""What a submission's options and files mean for the processes that really run."""

import json
import os
import shutil
import sys

import pytest

from tests.data import ROOT
from tests.live.rig import lines

SHOW_ARGV = "import json, sys; print(json.dumps(sys.argv[1:]))"


def script(path, text):
    path.write_bytes(text)
    path.chmod(0o755)
    return path


def test_submit_prints_only_the_id_and_the_pool_keeps_the_output(user):
    printed = user.qs("submit", "--wait", "--", "sh", "-c", "echo out; echo err >&2")
    cluster = printed.out.removesuffix("\n")
    assert cluster.isdigit() and printed.err == ""
    assert user.qs("logs", cluster).out == "out\n"
    assert user.qs("logs", "last", "--stderr").out == "err\n"
    assert user.qs("status", f"{cluster}.0").out == "success\n"
    assert os.listdir(user.cwd) == []


def test_a_job_has_the_submitters_directory_environment_and_umask(user):
    inner = 'pwd; echo "$OWN $EXTRA $QYARD_JOB_ID $QYARD_CPUS"; umask'
    outer = 'umask 027; exec qs submit --wait --cpus 2 --env EXTRA=a=b -- sh -c "$0"'
    cluster = user.run("sh", "-c", outer, inner, env={"OWN": "x  y"}).out.strip()
    expected = [str(user.cwd), f"x  y a=b {cluster}.0 2", "0027"]
    assert user.qs("logs", cluster).out.splitlines() == expected


def test_words_reach_the_program_untouched(user):
    words = ["a b", "", "$HOME", "*", "{}", "'\"", "--", "-x", "é\n", "; rm x"]
    cluster = user.submit("--wait", "--", sys.executable, "-c", SHOW_ARGV, *words)
    assert json.loads(user.qs("logs", cluster).out) == words
    assert user.job(cluster)["Argv"][3:] == words


def test_bytes_that_are_not_utf8_survive(user):
    (user.cwd / "names").write_bytes(b"caf\xe9.txt\n")
    command = ("sh", "-c", 'printf "%s|%s|%s" "$0" "$1" "$ODD"', "{}", b"\xff\xf4\x8f\xbf\xbf")
    options = ("--wait", "--each-line", "names", "--stdout", "{stem}.out")
    user.submit(*options, "--", *command, env={"ODD": "\udc80"})
    assert (user.cwd / "caf\udce9.out").read_bytes() == b"caf\xe9.txt|\xff\xf4\x8f\xbf\xbf|\x80"


def test_an_array_has_one_job_for_each_number(user):
    cluster = user.sh("echo {} $QYARD_ITEM {other}", "--wait", "--array", "1-5:2,9")
    assert [ad["Item"] for ad in user.jobs(cluster)] == ["1", "3", "5", "9"]
    assert user.qs("logs", f"{cluster}.3").out == "9 9 {other}\n"
    assert [line[0] for line in user.qs("logs", cluster).out.splitlines()] == [*"1359"]


def test_each_line_reads_stdin_with_crlf_and_makes_output_directories(user):
    options = ("--wait", "--each-line", "-", "--stdout", "out/{stem}.txt")
    user.submit(*options, "--", "echo", "<{}>", stdin=b"in/a b.fq\r\nc.{}.fq\r\n")
    assert (user.cwd / "out/a b.txt").read_bytes() == b"<in/a b.fq>\n"
    assert (user.cwd / "out/c.{}.txt").read_bytes() == b"<c.{}.fq>\n"


def test_each_row_fills_in_cells_by_column(user):
    (user.cwd / "runs.csv").write_text('sample,site name\ns1,"left arm, day 2"\ns2,{sample}\n')
    command = (sys.executable, "-c", SHOW_ARGV, "{sample}", "at {site name}", "{}")
    cluster = user.submit("--wait", "--each-row", "runs.csv", "--", *command)
    assert json.loads(user.qs("logs", f"{cluster}.0").out) == ["s1", "at left arm, day 2", "s1"]
    assert json.loads(user.qs("logs", f"{cluster}.1").out) == ["s2", "at {sample}", "s2"]


def test_both_streams_can_go_to_one_file_or_nowhere(user):
    cluster = user.sh("echo 1; echo 2 >&2; echo 3", "--wait", "--stdout", "o", "--stderr", "o")
    assert lines(user.cwd / "o") == ["1", "2", "3"] == user.qs("logs", cluster).out.split()
    cluster = user.sh("echo 1", "--wait", "--stdout", "none")
    assert "discarded" in user.qs("logs", cluster, status=1).err
    assert os.listdir(user.cwd) == ["o"]


def test_a_submit_file_runs_as_written(user):
    script(
        user.cwd / "show", b'#!/bin/sh\nprintf "[%s]" "$@" "$A" "${OWN-unset}" "$(cat)" "$PWD"\n'
    )
    (user.cwd / "sub").mkdir()
    (user.cwd / "sub/in.txt").write_text("fed")
    (user.cwd / "items").write_bytes(b"s1, left arm, day 2\r\n")
    text = """executable = show
        arguments = "--at '2030-01-02 03:04' ""q"" 'it''s' '' '$(b)' $(tag)"
        environment = "A='x y'"
        initialdir = sub
        input = in.txt
        output = $(a).$(Cluster).$(Process).out
        request_memory = 2 Gb
        +Lab = "Optics"
        queue a,b from items
    """
    (user.cwd / "job.sub").write_bytes(text.replace("\n", "\r\n").encode())
    cluster = user.submit("job.sub", "tag=t", "--wait", "--name", "over", env={"OWN": "x"})
    words = ["--at", "2030-01-02 03:04", '"q"', "it's", "", "left arm, day 2", "t", "x y", "unset"]
    expected = "".join(f"[{word}]" for word in [*words, "fed", user.cwd / "sub"])
    assert (user.cwd / f"sub/s1.{cluster}.0.out").read_text() == expected
    ad = user.job(cluster)
    assert (ad["RequestMemory"], ad["Lab"], ad["JobBatchName"]) == (2048, "Optics", "over")


@pytest.mark.thorough
def test_the_example_sweep(user):
    shutil.copytree(ROOT / "examples/sweep", user.cwd, dirs_exist_ok=True)
    shutil.rmtree(user.cwd / "results", ignore_errors=True)
    submitted = user.qs("submit", "--wait", "sweep.sub")
    assert submitted.err == ""
    outputs = [user.cwd / ad["Out"] for ad in user.jobs(submitted.out.strip())]
    assert len(set(outputs)) == 32 and all(path.read_text() for path in outputs)
    assert "365.2" in user.run(sys.executable, "summary.py").out


@pytest.mark.parametrize(
    ("text", "mode", "cause"),
    [
        (None, 0, "no such file"),
        (b"#!/bin/sh\n", 0o644, "not executable"),
        (b"#!/bin/sh\r\necho\r\n", 0o755, "CRLF"),
        (b"#!/no/such/shell\n", 0o755, "/no/such/shell"),
    ],
)
def test_a_job_that_cannot_start_says_why_at_submit_and_on_the_node(user, text, mode, cause):
    program = script(user.cwd / "prog", b"#!/bin/sh\n")
    cluster = user.submit("--hold", "--", "./prog")
    if text is None:
        program.unlink()
    else:
        script(program, text).chmod(mode)
    assert cause in user.qs("submit", "--", "./prog", status=2).err
    user.qs("release", cluster)
    assert cause in user.qs("wait", cluster, status=1).err
    assert user.job(cluster)["FailureCause"] == "start"


def test_an_output_that_cannot_be_written_is_a_start_failure(user):
    (user.cwd / "file").touch()
    failed = user.qs("submit", "--wait", "--stdout", "file/out", "--", "true", status=1)
    assert "cannot write file/out: Not a directory" in failed.err


def test_a_key_makes_a_submission_repeatable(user):
    first, second = (user.sh("echo x >> ran", "--wait", "--key", "k 1") for _ in range(2))
    assert first == second and lines(user.cwd / "ran") == ["x"]


def test_a_dry_run_needs_no_pool(newcomer):
    options = ("--array", "7-8", "--memory", "1.5GiB", "--require", "Cpus>1", "--rank", "-Memory")
    printed = newcomer.qs("submit", "--dry-run", "--json", *options, "--", "./absent", "{}")
    ads = json.loads(printed.out)
    assert [ad["Argv"] for ad in ads] == [["./absent", "7"], ["./absent", "8"]]
    assert (ads[0]["RequestMemory"], ads[0]["Requirements"]) == (1536, "/Expr(Cpus > 1)/")
    assert not newcomer.home.exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sumbit", "did you mean submit?"),
        ("submit --memroy 2G -- true", "did you mean --memory?"),
        ("submit --memory lots -- true", "'lots' is not a size"),
        ("submit --time 1:30 -- true", "two ways"),
        ("submit --cpus 0 -- true", "at least 1"),
        ("submit --array 5-1 -- true", "5-1"),
        ("submit --array 1-99999999999 -- true", "limit"),
        ("submit --array 1-2 --each-line /proc/version -- true", "only from one"),
        ("submit --require Cpus> -- true", "not a ClassAd expression"),
        ("submit --require nosuch(1) -- true", "nosuch"),
        ("submit --attr Owner=1 -- true", "set by the pool"),
        ("submit --cwd nowhere -- true", "does not exist"),
        ("submit --each-line absent -- true", "absent"),
        ("submit echo hello", "qs submit -- echo hello"),
        ("submit", "there is no command"),
        ("run --", "there is no command"),
        ("wait 1.x", "not a job id"),
        ("jobs --where ((", "--where"),
        ("cancel", "no jobs are named"),
        ("jobs --pool /no/such/pool", "neither"),
    ],
)
def test_bad_input_is_named(user, words, message):
    refused = user.qs(*words.split(), status=2)
    assert message in refused.err and refused.out == ""


@pytest.mark.parametrize(
    "where", [(), ("--stdout", "each-{}"), ("--sandbox", "--stdout", "far-{}")]
)
def test_logs_of_a_submission_are_those_of_each_job_in_order(user, where):
    cluster = user.submit("--array", "1-12", *where, "--", "echo", "{}")
    expected = "".join(f"{number}\n" for number in range(1, 13))
    assert user.qs("logs", "-f", cluster).out == user.qs("logs", cluster).out == expected


def test_logs_show_a_shared_file_once_and_nothing_of_jobs_that_have_not_run(user):
    cluster = user.submit("--wait", "--array", "1-3", "--stdout", "all", "--", "echo", "same")
    assert user.qs("logs", cluster).out == (user.cwd / "all").read_text() != ""
    assert user.qs("logs", user.submit("--hold", "--array", "1-3", "--", "echo", "{}")).out == ""
