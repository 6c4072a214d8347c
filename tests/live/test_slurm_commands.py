"""The look-alikes of Slurm's commands, in the forms that tools and scripts call."""

import getpass
import os
import sys
from pathlib import Path

import pytest

from tests.live.rig import lines, until

ME = getpass.getuser()


@pytest.fixture
def user(user, monkeypatch):
    directory = user.qs("compat-path").out.strip()
    monkeypatch.setitem(user.env, "PATH", f"{directory}:{user.env['PATH']}")
    return user


def sbatch(user, *options, wrap="true"):
    return user.run("sbatch", "--parsable", *options, "--wrap", wrap).out.strip()


def out(user, *command, **options):
    return user.run(*command, **options).out.splitlines()


def test_the_directory_mends_itself_and_ignores_another_python(user):
    directory = Path(user.qs("compat-path").out.strip())
    (directory / "sbatch").write_text("damaged")
    assert user.qs("compat-path").out.strip() == str(directory)
    (user.cwd / "json.py").write_text("raise SystemExit(9)")
    foreign = {"PYTHONPATH": str(user.cwd), "PYTHONHOME": "/nowhere"}
    assert user.run("sbatch", "--version", env=foreign).out.startswith("slurm ")


def test_an_installation_may_have_blanks_in_its_path(newcomer):
    (python := newcomer.cwd / "my env's").symlink_to(sys.prefix)
    command = (python / "bin" / os.path.basename(sys.executable), "-m", "qyard.cli.qs")
    directory = newcomer.run(*command, "compat-path").out.strip()
    assert "my env" in Path(directory, "srun").read_text()
    assert "--ntasks" in newcomer.run(f"{directory}/srun", "--help").out


def test_nextflows_forms(user, gate):
    head = "-J nf-A_(1)", "-o .log", "--no-requeue", "--signal B:USR2@30", "-c 2", "-t 01:00:00"
    head += "--mem 100M", "-p nf", "-A lab", "--array 0-3"
    script = "\n".join(["#!/bin/bash", *(f"#SBATCH {line}" for line in head), gate.wait])
    *words, job = user.run("sbatch", stdin=script.encode()).out.split()
    assert words == ["Submitted", "batch", "job"]
    status = ("squeue", "--noheader", "-o", "%i %t", "-t", "all", "-p", "nf", "-u", ME)
    until(lambda: out(user, *status) == [f"{job}_0 R", f"{job}_[1-3] PD"])
    user.run("scancel", f"{job}_[2-3]", f"{job}_0")
    gate.open()
    user.qs("wait", job, status=1)
    ended = [f"{job}_{index} {code}" for index, code in enumerate(("CA", "CD", "CA", "CA"))]
    assert out(user, *status) == ended
    assert out(user, *status[:6], "--only-job-state")[-4:] == ended
    assert out(user, "squeue", "-h", "-u", "daemon", "-t", "all") == []


def test_snakemakes_forms(user):
    common = (
        "--job-name",
        "4f-uuid",
        "--output",
        "logs/%j.log",
        "--export=ALL",
        "--comment",
        "r x",
    )
    common += ("-p", "default", "-t", "5", "--mem-per-cpu", "50", "--ntasks=1", "-D", user.cwd)
    good = sbatch(user, *common, wrap="srun -n1 --cpu-bind=q echo hi")
    bad = user.run("sbatch", "--parsable", *common, "/dev/stdin", stdin=b"#!/bin/sh\nexit 3")
    assert bad.err == ""
    user.qs("wait", good, bad := bad.out.strip(), status=1)
    assert lines(user.cwd / f"logs/{good}.log") == ["hi"]
    ended = [f"{good}|COMPLETED", f"{bad}|FAILED"]
    words = "sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State --starttime"
    assert (
        out(user, *words.split(), "2020-01-01T10:00", "--endtime", "now", "--name", "4f-uuid")
        == ended
    )
    assert out(user, *words.split(), "now+1hour", "--name", "4f-uuid") == []
    words = "squeue --format=%i|%T --states=all --noheader --name 4f-uuid"
    assert out(user, *words.split()) == ended
    assert out(user, "sinfo", "-o", "%P") == ["PARTITION", "default*"]
    assert "MinJobAge               = 300 sec" in out(user, "scontrol", "show", "config")
    assert out(user, "scontrol", "show", "partition")[0] == "PartitionName=default"
    assert out(user, "sacctmgr", "-n", "-s", "list", "user", ME, "format=account%256") == []
    assert out(user, "sacct", "-nu", ME, "-o", "Account%256")[-1] == " " * 257
    assert "ExitCode=3:0" in user.run("scontrol", "show", "job", bad).out


def test_states_widths_and_unknown_ids(user):
    late = sbatch(user, "-t", "0:1", wrap="sleep 100")
    never, held = sbatch(user, "-d", f"afterok:{late}"), sbatch(user, "-H", "-J", "a\nlong name")
    user.qs("wait", late, never, status=1)
    listed = out(
        user, "sacct", "-o", "jobname,state%8,exitcode", "--job", f"{late},{never},{held},999999"
    )
    assert listed == [
        "   JobName    State ExitCode ",
        "---------- -------- -------- ",
        "      wrap  TIMEOUT     0:15 ",
        "      wrap CANCELL+      0:0 ",
        "a\\nlong n+  PENDING      0:0 ",
    ]
    assert out(
        user, "squeue", "--noheader", "--format=%i %t %R", "--job", f"{late},{held},999999"
    ) == [f"{held} PD (JobHeldUser)"]
    assert "DUE TO TIME LIMIT" in (user.cwd / f"slurm-{late}.out").read_text()
    assert "Invalid job id" in user.run("squeue", "-j", "999999", status=1).err
    assert "did you mean State?" in user.run("sacct", "-o", "stat3", status=2).err
    user.run("scancel", late, "999999")
    for careless in ((), ("--name=",), ("-u", "")):
        user.run("scancel", *careless, status=2)
    user.run("scancel", "--name", "other")
    assert user.states(held) == ["held"]
    user.run("scancel", "--me", "-t", "PD")
    assert user.states(held) == ["cancelled"]


def test_formats_that_clusters_pages_suggest(user):
    job = sbatch(user, "-H", "--mem=1536", "--nice=5", "-J", "é|%j 'x'", "--gres=gpu:1")
    fields = "jobname,time,MaxVMSize,AveRSS,ntasks,reqmem,nnodes"
    assert out(user, "sacct", "-nPj", job, "-o", fields, "--units=G", "--delimiter=;") == [
        "é|%j 'x';UNLIMITED;;;;1.50G;1"
    ]
    assert out(user, "sacct", "-Pj", job, "-o", "ALL")[0].startswith("JobID|JobIDRaw|JobName|")
    assert "MaxRSS" in out(user, "sacct", "-lj", job)[0]
    assert out(user, "squeue", "-hO", "nice:3,tres-alloc:", "--sort=-p,t") == [
        "5  cpu=1,gres/gpu=1,mem=1536M,node=1"
    ]
    assert out(user, "squeue", "-o", "%all")[0].startswith("JOBID|")
    assert [line.split()[0] for line in out(user, "squeue", "-l")[1:]] == ["JOBID", job]
    again = user.start("squeue", "-hi1", "-o%i").stdout
    assert [again.readline().strip() for _ in range(3)] == [job.encode(), b"", job.encode()]
    until(lambda: out(user, "sinfo", "-sh")[0].split()[3] == "0/1/0/1")
    assert out(user, "sinfo", "-Nl")[0].split()[-3:] == ["CPUS", "MEMORY", "AVAIL_FEATURES"]


def test_a_large_array_is_one_line(user, gate):
    job = sbatch(user, "-a", "10-2500%1", "-o", "none", wrap=gate.wait)
    status = ("squeue", "-h", "-o", "%i %t")
    until(lambda: out(user, *status) == [f"{job}_10 R", f"{job}_[11-2500] PD"])
    user.run("scancel", f"{job}_700")
    assert out(user, *status)[1:] == [f"{job}_[11-699,701-2500] PD"]
    user.run("scancel", "--me")
    assert out(user, *status) == []


def test_an_array_with_steps_is_one_line_however_it_is_asked_for(user):
    job = sbatch(user, "-H", "-J", "wide", "-a", "2,7-300007:3")
    user.run("scancel", f"{job}_13", f"{job}_[299998-300001]")
    short, pending = ("-h", "-o", "%i"), f"{job}_[2,7-10:3,16-299995:3,300004-300007:3]"
    cancelled = [f"{job}_{index}" for index in (13, 299998, 300001)]
    assert out(user, "squeue", *short) == out(user, "squeue", *short, "-j", job) == [pending]
    assert out(user, "squeue", *short, "-t", "all", "-n", "wide") == [*cancelled, pending]
    assert out(user, "sacct", "-nPo", "jobid", "-j", job) == [*cancelled, pending]
    single = out(user, "squeue", "-r", *short)
    assert (len(single), single[2:4]) == (99_999, [f"{job}_10", f"{job}_16"])
    assert "Invalid job id" in user.run("squeue", "-j", f"{job}_8", status=1).err
    user.run("scancel", job)


def test_folded_jobs_are_the_single_ones_across_pages_and_edits(user):
    (user.cwd / "words").write_text("a\nb\nc\n")
    jobs = [user.submit("--hold", "--array", "5,9000-12000:2,20-1200", "--", "true")]
    jobs += [user.submit("--hold", "--each-line", "words", "--", "echo", "{}")]
    user.qs("cancel", jobs[0], "--where", "ProcId % 2 == 1 && ProcId < 2400")
    user.qs("edit", f"{jobs[0]}.2500", f"{jobs[0]}.4", "--cpus", "2")
    ads = user.jobs(*jobs)
    codes = {"held": "PD", "cancelled": "CA"}
    indexes = [ad["Item"] if ad["Item"].isdigit() else ad["ProcId"] for ad in ads]
    expected = [
        f"{ad['ClusterId']}_{index} {codes[ad['JobState']]} {ad['RequestCpus']}"
        for ad, index in zip(ads, indexes, strict=True)
    ]
    listed = out(user, "squeue", "-hr", "-t", "all", "-o", "%i %t %C", "-j", ",".join(jobs))
    assert sorted(listed) == sorted(expected)


def test_dependencies_on_items_and_on_a_name(user):
    first = sbatch(user, "-H", "-J", "one", "-a", "2,5,9", wrap="test $SLURM_ARRAY_TASK_ID != 9")
    waits = [f"afterok:{first}_5", f"afterok:{first}", f"afternotok:{first}", first, "singleton"]
    jobs = [sbatch(user, "-J", "one" if w == "singleton" else "x", "-d", w) for w in waits]
    each = sbatch(user, "-a", "5,9", f"--dependency=aftercorr:{first}")
    assert [user.states(job) for job in jobs] == [["waiting"]] * 5
    user.run("scontrol", "release", first)
    user.qs("wait", *jobs, each, status=1)
    assert [user.states(job)[0] for job in jobs] == ["done", "failed", "done", "done", "done"]
    assert user.states(each) == ["done", "failed"]
    assert "no job" in user.run("sbatch", "-d", f"after:{first}_3", "--wrap", "x", status=1).err


def test_sbatch_waits_and_its_options_beat_variables_and_directives(user):
    (user.cwd / "s").write_text("#!/bin/sh\n#SBATCH -J a -A a -t 1\nexit $SLURM_ARRAY_TASK_ID\n")
    env = {"SBATCH_JOB_NAME": "b", "SBATCH_ACCOUNT": "b"}
    user.run("sbatch", "-WQ", "-Jc", "-a0,4,2", "s", "-t", "9", env=env, status=4)
    ad = user.jobs("last")[0]
    assert (ad["JobBatchName"], ad["Account"], ad["AllowedExecuteDuration"]) == ("c", "b", 60)
    assert ad["Argv"] == ["s", "-t", "9"]


def test_sbatch_says_why_a_job_that_it_waits_for_could_not_start(user):
    (user.cwd / "file").touch()
    said = user.run("sbatch", "-WQ", "-a", "1-2", "-o", "file/%a", "--wrap", "true", status=1).err
    assert said.count("failed: ") == 1
    assert "file/1" in said


def test_scancel_signals_steps_the_shell_or_both(user):
    (user.cwd / "traps").write_text(
        'for s in USR1 USR2 HUP; do trap "echo $1 $s >> got" $s; done; echo $1 >> ready\n'
        "[ $1 = shell ] && srun -n 2 bash traps step &\n"
        "exec 3<> <(:); while :; do read -t 0.1 -u 3; done\n"
    )
    job = sbatch(user, "-n", "2", "-a", "4", wrap="exec bash traps shell")
    until(lambda: len(lines(user.cwd / "ready")) == 3)
    expected = []
    for words, more in (
        (("--signal", "USR1"), ["step USR1"] * 2),
        (("-b", "-s", "SIGUSR2"), ["shell USR2"]),
        (("--full", "--signal=1"), ["shell HUP", "step HUP", "step HUP"]),
    ):
        user.run("scancel", f"{job}_4", *words)
        expected += more
        wanted = len(expected)
        until(lambda count=wanted: len(lines(user.cwd / "got")) >= count)
    assert sorted(lines(user.cwd / "got")) == sorted(expected)
    assert user.states(job) == ["running"]


def test_one_scancel_signals_every_job_of_an_array(user):
    job = sbatch(user, "-a", "1-2", wrap="trap 'exit 7' USR1; echo >> ready; sleep 100 & wait")
    until(lambda: len(lines(user.cwd / "ready")) == 2)
    user.run("scancel", "-b", "-s", "USR1", job)
    user.qs("wait", job, status=1)
    assert [ad["ExitCode"] for ad in user.jobs(job)] == [7, 7]


def test_steps_share_the_jobs_cpus(user):
    script = """
    srun -o t-%s-%t sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS'
    srun -n 3 true || echo refused
    for n in 1 2 3; do srun -n 1 -c 2 sh -c 'mkdir alone && sleep 0.2 && rmdir alone' & done; wait
    srun -K sh -c 'test $SLURM_PROCID = 0 && exit 5; sleep 100' 2> /dev/null; echo $?
    srun -n 1 yes | head -1"""
    user.run("sbatch", "-W", "-n", "2", "-o", "out", "-e", "err", "--wrap", script)
    assert [lines(user.cwd / f"t-0-{task}") for task in (0, 1)] == [["0/2"], ["1/2"]]
    assert lines(user.cwd / "out") == ["refused", "143", "y"]
    assert lines(user.cwd / "err")[0] == "srun: the step needs 3 CPUs, and the job has 2"
    assert len(lines(user.cwd / "err")) == 2


def test_srun_outside_a_job_is_a_job_in_the_foreground(user):
    done = user.run(
        "srun", "-n2", "-l", "sh", "-c", 'cat; exit "$1"', "-", "3", stdin=b"a\n", status=3
    )
    assert sorted(done.out.splitlines()) == ["0: a", "1: a"]
    assert user.job("last")["RequestCpus"] == 2
    assert out(user, "srun", "printf", "%s\n", "a b", "$HOME") == ["a b", "$HOME"]
    assert "more nodes" in user.run("srun", "-N2", "-n9", "--tasks-per-node=2", "id", status=2).err


def test_srun_gives_a_terminal(user, at_terminal):
    keys = at_terminal(user, "srun", "--pty", "sh", "-c", "stty size")
    keys.expect("30 100")
    keys.finish()
