"""#SBATCH and #PBS scripts, as qs submit runs them."""

import json
import socket
import time

import pytest

from tests.live.rig import lines, until

NAME = "fit(a,b) #2; $(touch ran) `touch ran`"


def write(user, *text, name="job.sh"):
    (user.cwd / name).write_text("\n".join(text) + "\n")
    return name


def variables(path):
    return dict(line.partition("=")[::2] for line in lines(path))


def test_a_script_is_frozen_takes_arguments_and_keeps_its_name(user):
    head = ("#!/bin/sh", f"#SBATCH -J '{NAME}' --hold", "#SBATCH -o %x-%4j-%N.out")
    script = write(user, *head, 'printf "%s\\n" "$SLURM_JOB_NAME" "$@"', "echo oh >&2")
    job = user.submit(script, "a b", "--", "--flag", "")
    (user.cwd / script).unlink()
    user.qs("release", job)
    user.qs("wait", job)
    ad = user.job(job)
    out = user.cwd / f"{NAME}-{int(job):04}-{ad['LastRemoteHost']}.out"
    assert list(user.cwd.iterdir()) == [out]
    assert lines(out) == [NAME, "a b", "--flag", "", "oh"]
    assert (ad["JobBatchName"], user.qs("logs", job).out) == (NAME, out.read_text())


def test_an_array_has_slurms_variables_and_none_of_an_outer_job(user):
    head = ("#!/usr/bin/env bash", "#SBATCH -a 3-9:3%1 -c 2 --mem=100 -t 1-2 -A lab")
    outer = {"SLURM_NTASKS": "7", "SLURM_STEP_ID": "3", "MINE": "kept"}
    job = user.submit("--wait", write(user, *head, "env", 'echo "SCRIPT=$0"'), env=outer)
    seen = [variables(user.cwd / f"slurm-{job}_{index}.out") for index in (3, 6, 9)]
    expected = {"ARRAY_JOB_ID": job, "ARRAY_TASK_ID": "6", "ARRAY_TASK_COUNT": "3"}
    expected |= {"ARRAY_TASK_MIN": "3", "ARRAY_TASK_MAX": "9", "ARRAY_TASK_STEP": "3"}
    expected |= {"CPUS_PER_TASK": "2", "CPUS_ON_NODE": "2", "MEM_PER_NODE": "100"}
    expected |= {"SUBMIT_DIR": str(user.cwd), "JOB_NODELIST": socket.gethostname()}
    expected |= {"JOB_NAME": "job.sh", "JOB_ACCOUNT": "lab", "NTASKS": None, "STEP_ID": None}
    assert {name: seen[1].get(f"SLURM_{name}") for name in expected} == expected
    assert int(seen[1]["SLURM_JOB_END_TIME"]) - int(seen[1]["SLURM_JOB_START_TIME"]) == 26 * 3600
    assert len({int(one["SLURM_JOB_ID"]) for one in seen}) == 3
    assert seen[1]["MINE"] == "kept"
    assert not (user.cwd / seen[1]["SCRIPT"]).parent.exists()


def test_export_chdir_input_and_appending(user):
    (user.cwd / "sub").mkdir()
    (user.cwd / "sub/in").write_text("read\n")
    head = ("#!/bin/sh", "#SBATCH --export=A,B=2 -D sub -i in", "#SBATCH -o o -e e")
    body = ('echo "$A $B $C $(cat)"', "echo e >&2")
    env = {"A": "1", "C": "3"}
    for mode in ("append", "truncate", "append"):
        user.submit("--wait", write(user, *head, f"#SBATCH --open-mode={mode}", *body), env=env)
    assert (lines(user.cwd / "sub/o"), lines(user.cwd / "sub/e")) == (["1 2  read"] * 2, ["e"] * 2)


def test_the_shell_is_warned_before_its_time_limit_and_can_requeue_itself(user):
    script = write(
        user,
        "#!/bin/bash",
        "#SBATCH -t 1 --signal=B:USR1@57 --open-mode=append -o out",
        "trap 'echo warned; kill -0 $! && scontrol requeue $SLURM_JOB_ID' USR1",
        '[ -z "$SLURM_RESTART_COUNT" ] || exec echo again $SLURM_RESTART_COUNT',
        "sleep 100 & wait",
    )
    job = user.submit("--wait", script)
    assert [line for line in lines(user.cwd / "out") if line != "Terminated"] == [
        "warned",
        "again 1",
    ]
    assert user.job(job)["NumJobStarts"] == 2


def test_a_large_script_runs_and_a_missing_interpreter_is_refused(user):
    job = user.submit(
        "--wait", write(user, "#!/bin/sh", "#SBATCH -n1", "#" * 1_000_000, "echo end")
    )
    assert lines(user.cwd / f"slurm-{job}.out") == ["end"]
    refused = user.qs("submit", write(user, "#!/usr/bin/env nosuch", "#SBATCH -n1"), status=2)
    assert "job.sh:1: the interpreter nosuch is not in PATH" in refused.err


def test_begin_keeps_a_script_waiting(user):
    before = time.time()
    job = user.submit("--wait", write(user, "#!/bin/sh", "#SBATCH --begin=now+2", "date +%s"))
    assert int(lines(user.cwd / f"slurm-{job}.out")[0]) >= int(before) + 2


def test_a_pbs_array_starts_at_home_with_its_variables_and_files(user):
    (home := user.cwd / "home").mkdir()
    head = (
        "#PBS -N sim",
        "#PBS -l select=1:ncpus=2:mpiprocs=2:mem=100mb",
        "#PBS -J 1-2 -v \"A='x,y',B=2\"",
    )
    body = ("env", 'echo "NODES=$(wc -l < $PBS_NODEFILE)"', "echo err >&2")
    env = {"HOME": str(home), "SHELL": "/bin/sh", "HIDDEN": "1"}
    job = user.submit("--wait", write(user, *head, *body), env=env)
    seen = variables(user.cwd / f"sim.o{job}.2")
    expected = {"PBS_JOBID": f"{job}[2].qyard", "PBS_ARRAY_INDEX": "2", "PBS_JOBNAME": "sim"}
    expected |= {"PBS_O_WORKDIR": str(user.cwd), "PWD": str(home), "NCPUS": "2", "NODES": "2"}
    expected |= {"A": "x,y", "B": "2", "HIDDEN": None, "SLURM_JOB_ID": None}
    assert {name: seen.get(name) for name in expected} == expected
    assert lines(user.cwd / f"sim.e{job}.1") == ["err"]

    head = ("#!/bin/sh", "#PBS -j oe -V", f"#PBS -W depend=afterok:{job}[].qyard")
    job = user.submit("--wait", write(user, *head, "echo $HIDDEN", "echo err >&2"), env=env)
    assert lines(user.cwd / f"job.sh.o{job}") == ["1", "err"]
    assert not (user.cwd / f"job.sh.e{job}").exists()


def test_partitions_count_once_a_node_has_one(lab):
    lab.join("plain")
    script = write(lab, "#!/bin/sh", "#SBATCH -p gpu,big -C 'a&(b|c)'", "echo $SLURMD_NODENAME")
    done = lab.qs("submit", "--wait", script)
    assert 'the partition "gpu,big" is ignored' in done.err
    assert lines(lab.cwd / "slurm-1.out") == ["plain"]

    lab.join("other", "--attr", 'Partition="big"', "--attr", 'Features="a"')
    lab.join("right", "--attr", 'Partition="cpu,gpu"', "--attr", 'Features="c,a"', cpus=1)
    until(lambda: len(lab.nodes()) == 3)
    done = lab.qs("submit", "--wait", "--array", "1-6", script)
    assert "ignored" not in done.err
    assert {ad["LastRemoteHost"] for ad in lab.jobs("last")} == {"right"}
    commands = lab.qs("compat-path").out.strip()
    listed = lab.run(f"{commands}/sinfo", "-h", "-o", "%P %N").out.splitlines()
    assert listed == ["default* other,plain,right", "big other", "cpu right", "gpu right"]


def test_from_python_a_script_finds_its_own_pool(shared_lab):
    lab = shared_lab
    write(lab, "#!/bin/sh", "#SBATCH -o out", 'echo "$@"; squeue -h -j $SLURM_JOB_ID -o %T')
    program = f"""
import qyard
batch = qyard.connect({str(lab.pool)!r}).submit_file("job.sh", args=["-x", 1], memory="200M")
print([job.state for job in batch.as_completed()] == ["done"])"""
    assert lab.run("python", "-c", program, env={"QYARD_POOL": "/nowhere"}).out == "True\n"
    assert lines(lab.cwd / "out") == ["-x 1", "RUNNING"]


def test_a_script_runs_in_a_sandbox(user):
    (user.cwd / "in.txt").write_text("data\n")
    script = write(user, "#!/bin/sh", "#SBATCH -a 7 -o o-%3a", "cp in.txt copy.txt; pwd")
    user.submit("--wait", "--input", "in.txt", script)
    assert lines(user.cwd / "copy.txt") == ["data"]
    assert lines(user.cwd / "o-007") not in ([], [str(user.cwd)])


def test_on_a_shared_node_a_script_and_its_steps_are_the_owners(campus):
    ada = campus.member("ada")
    script = write(ada, "#!/bin/sh", "#SBATCH -o out -n 2", "srun id -un; stat -c %U:%a ${0%/*}")
    ada.submit("--wait", script)
    assert lines(ada.cwd / "out") == ["ada", "ada", "ada:700"]
    commands = ada.qs("compat-path").out.strip()  # The installation is not hers to write.
    assert ada.run(f"{commands}/srun", "id", "-un").out == "ada\n"


def test_a_dry_run_needs_no_pool_and_options_override(newcomer):
    script = write(newcomer, "#!/bin/sh", "#SBATCH --mem=23G -a 1-2 -d singleton -J a -o %x_%a")
    ads = json.loads(newcomer.qs("submit", "--dry-run", "--json", "--name", "b", script).out)
    assert [(ad["RequestMemory"], ad["Out"]) for ad in ads] == [(23_552, "b_1"), (23_552, "b_2")]
    assert not newcomer.home.exists()


def test_what_follows_from_an_option_of_qs_goes_with_it(newcomer):
    script = write(newcomer, "#!/bin/sh", "#SBATCH -n 2 --mem-per-cpu=100 --gres=gpu:a100:1")
    words = ("submit", "--dry-run", "--json", "--cpus", "3", "--gpus", "0", "--stdout", "all")
    (ad,) = json.loads(newcomer.qs(*words, script).out)
    assert (ad["RequestMemory"], ad["Err"], ad["Requirements"]) == (300, "all", True)
    trial = write(newcomer, "#!/bin/sh", "#SBATCH --test-only")
    assert "--dry-run" in newcomer.qs("submit", trial, status=2).err


@pytest.mark.parametrize(
    "head", [("#!/bin/bash -l", ""), ("#!/bin/bash -eu", "export PATH=/usr/bin:/bin")]
)
def test_srun_is_found_after_a_script_gets_a_new_path(user, head):
    (user.cwd / ".bash_profile").write_text("PATH=/usr/bin:/bin\n")
    (user.cwd / "modules").write_text("module() { echo loaded $2; }\n")
    body = ("module load x", "srun echo step", "nosuch || echo $? $BASH_ENV")
    script = write(user, head[0], "#SBATCH -o out -e err", head[1], *body)
    user.submit("--wait", script, env={"HOME": str(user.cwd), "BASH_ENV": "modules"})
    assert lines(user.cwd / "out")[-3:] == ["loaded x", "step", "127 modules"]
    assert lines(user.cwd / "err")[-1].endswith("line 6: nosuch: command not found")


def test_a_clusters_own_srun_never_comes_first(user):
    (real := user.cwd / "slurm").mkdir()
    (real / "srun").write_text("#!/bin/sh\necho real\n")
    (real / "srun").chmod(0o755)
    forms = (
        "srun sh -c 'echo $$ >pid' & wait; [ $! = $(cat pid) ]",
        "(srun echo subshell)",
        "echo program | xargs srun echo",
        "inside() { load; srun echo function; }; inside",
        "true kept; echo $_",
        "set -x; exec srun echo exec",
    )
    head = "#!/bin/bash -eu", "#SBATCH -o out -e err", f"load() {{ PATH={real}:$PATH; }}"
    user.submit("--wait", write(user, *head, *(f"load; {form}" for form in forms)))
    assert lines(user.cwd / "out") == ["subshell", "program", "function", "kept", "exec"]
    assert lines(user.cwd / "err") == ["+ exec srun echo exec"]


@pytest.mark.parametrize(
    ("head", "variable"),
    [("#SBATCH -o logs/o -e e", "SLURM_SUBMIT_DIR"), ("#PBS -o logs/o -e e", "PBS_O_WORKDIR")],
)
def test_in_a_sandbox_the_submit_directory_is_the_sandbox(user, head, variable):
    (user.cwd / "in.txt").write_text("data\n")
    (user.cwd / "left-behind").touch()
    script = write(user, "#!/bin/sh -eu", head, f"cd ${variable}", "cp in.txt copy; echo *")
    user.submit("--wait", "--input", "in.txt", script)
    assert lines(user.cwd / "copy") == ["data"]
    assert {"in.txt", "left-behind"} & {*lines(user.cwd / "logs/o")[0].split()} == {"in.txt"}
