"""The members of a parallel job meet, and its launcher and MPI reach all of them."""

import contextlib
import copy
import os
import shlex
import shutil
import subprocess
import sys

import psutil
import pytest

from tests.data import ROOT, need
from tests.live import images
from tests.live.accounts import UIDS
from tests.live.campus import Campus
from tests.live.network import Network, need_namespaces
from tests.live.rig import Lab, User, is_alive, kill_and_wait, lines, pid_in, until

FLAVOURS = ("openmpi", "mpich")
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@pytest.fixture(scope="module")
def _farm(tmp_path_factory):
    """Three nodes in their own networks, whose names do not resolve. Two share a host name."""
    need_namespaces()
    with contextlib.closing(Network()) as network:
        head, root = network.host(), tmp_path_factory.mktemp("farm")
        with contextlib.closing(
            Lab(root, f"{head.address}:0", head.prefix, shared_file_system=True)
        ) as lab:
            lab.env |= AS_ROOT | images.with_apptainer(lab)
            lab.hosts = {name: network.host() for name in ("a", "b", "c")}
            for name, host in lab.hosts.items():
                lab.join(name, cpus=4, prefix=host.named("other" if name == "c" else "twin"))
            lab.env["QYARD_POOL"] = str(lab.token("--user", "root"))  # It is good on nodes too.
            yield lab


@pytest.fixture
def farm(_farm, tmp_path):
    _farm.cwd = tmp_path
    yield _farm
    _farm.qs("cancel", "--where", "true")


@pytest.fixture(scope="module")
def census(tmp_path_factory):
    """The example's program, by the MPI that it was built with."""
    need(all(shutil.which(f"mpicc.{flavour}") for flavour in FLAVOURS), "Open MPI and MPICH")
    built = {flavour: tmp_path_factory.mktemp(flavour) / "census" for flavour in FLAVOURS}
    for flavour, path in built.items():
        source = ROOT / "examples/mpi/census.c"
        subprocess.run([f"mpicc.{flavour}", "-o", path, source], check=True)
    return built


def run(lab, options, script, **more):
    return lab.qs("run", *options.split(), "--", "sh", "-c", script, **more)


def finished(user, *words, status=0):
    user.qs("wait", job := user.submit(*words), status=status)
    return user.job(job)


@pytest.mark.parametrize("flavour", FLAVOURS)
@pytest.mark.parametrize(
    ("options", "counted"),
    [
        ("--nodes 3", "ranks 3, members 3, network namespaces 3"),
        ("--nodes 3 --cpus 2 --pack", "ranks 6, members 3, network namespaces 2"),
    ],
)
def test_plain_mpirun_spans_the_members(farm, census, flavour, options, counted):
    shutil.copy(census[flavour], farm.cwd)
    assert run(farm, options, f"mpirun.{flavour} ./census").out == counted + "\n"


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_mpi_ranks_start_in_their_own_sandbox_and_their_files_come_back(farm, flavour):
    (farm.cwd / "where").write_text('echo "$(pwd -P)" | tee "made.$QYARD_NODE_RANK"\n')
    done = run(farm, "--nodes 2 --sandbox --input where", f"mpirun.{flavour} sh ./where")
    assert len({*done.out.split(), str(farm.cwd)}) == 3
    assert {lines(farm.cwd / f"made.{rank}")[0] for rank in (0, 1)} == {*done.out.split()}


def test_a_named_output_may_be_made_by_the_first_member_alone(farm):
    run(farm, "--nodes 3 --sandbox --output result", "echo 42 >result")
    assert [lines(path) for path in farm.cwd.iterdir()] == [["42"]]


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_mpi_runs_in_a_personal_pool(tool_user, census, flavour):
    script = f"mpirun.{flavour} {census[flavour]}"
    done = run(tool_user, "--nodes 2 --pack", script, env=AS_ROOT)
    assert done.out == "ranks 2, members 2, network namespaces 1\n"


def test_mpi_runs_on_a_node_whose_directory_has_an_odd_name(network, tmp_path, census):
    with contextlib.closing(User(tmp_path / "my pool", network.host().prefix, **AS_ROOT)) as user:
        user.qs("pool", "start", "--cpus", "2")
        script = "; ".join(f"mpirun.{flavour} {census[flavour]}" for flavour in FLAVOURS)
        done = run(user, "--nodes 2 --pack", script)
        assert done.out == "ranks 2, members 2, network namespaces 1\n" * 2


@pytest.mark.parametrize("asked", ["#SBATCH -n 3", "#PBS -V -d . -l nodes=1:ppn=3"])
def test_mpi_in_a_script_on_one_node_starts_its_tasks_without_srun(farm, census, asked):
    (farm.cwd / "srun").write_text("#!/bin/sh\ntouch called\n")
    (farm.cwd / "srun").chmod(0o755)
    starts = [f"mpirun.{flavour} {census[flavour]}" for flavour in FLAVOURS]
    head = "#!/bin/sh -e", f"{asked} -o out -e err", "PATH=$PWD:$PATH"
    (farm.cwd / "job.sh").write_text("\n".join((*head, *starts, "qs run -- env >nested")))
    finished(farm, "job.sh")
    assert lines(farm.cwd / "out") == ["ranks 3, members 1, network namespaces 1"] * 2
    assert not (farm.cwd / "called").exists()
    assert not [
        line for line in lines(farm.cwd / "nested") if line.startswith(("OMPI_MCA", "HYDRA"))
    ]


def test_the_launcher_carries_streams_and_status(farm):
    data = os.urandom(3 << 20)
    script = """last=${QYARD_HOSTS##*,}
        "$QYARD_LAUNCHER" $last cat ';' echo '$QYARD_NODE_RANK' '>&2;' exit 7"""
    done = run(farm, "--nodes 3", script, stdin=data, status=7)
    assert (done.raw == data, done.err) == (True, "2\n")


def test_the_launchers_other_forms(farm):
    script = """L=$QYARD_LAUNCHER; mkdir sub; cd sub; export ADDED=yes; unset DROPPED
        $L --all sh -c 'echo $QYARD_NODE_RANK; exit $QYARD_NODE_RANK' >all; echo $? $(sort all)
        $L --rank 1 printf '[%s]' 'a b' '' '$HOME'; echo
        $L --rank 1 $L --rank 2 sh -c 'echo $QYARD_NODE_RANK $ADDED ${DROPPED-no} ${PWD##*/}'
        $L -x -o BatchMode=yes -n $QYARD_MASTER_ADDR yes | head -n 1
        echo unread | $L -qp 22 -- $QYARD_MASTER_ADDR -lme -n -- 'echo $(cat)ssh'; $L -Z a true
        $L nowhere true; echo $?; $L --rank 3 true; echo $?; $L --rank 1 ./missing; echo $?
        cut -d ' ' -f 2 $QYARD_HOSTFILE | uniq -c"""
    done = run(farm, "--nodes 3 --cpus 2", script, env={"DROPPED": "1"})
    said = ["2 0 1 2", "[a b][][$HOME]", "2 yes no sub", "y", "ssh"]
    said += ["255", "255", "127", "3 slots=2"]
    assert [line.strip() for line in done.out.splitlines()] == said
    assert "nowhere is not a member" in done.err and "missing" in done.err
    assert "there is no option -Z" in done.err


def test_a_job_that_a_member_submits_is_not_taken_for_one(farm):
    script = "qs run -- env | grep -E '^(OMPI_MCA|HYDRA|QYARD_LAUNCHER)'"
    done = run(farm, "--nodes 2", script, env={"HYDRA_ENV": "all"})
    assert done.out == "HYDRA_ENV=all\n"


def test_signals_pass_and_nothing_outlives_its_launcher_or_the_job(farm):
    (farm.cwd / "trap").write_text(
        "trap 'echo caught; exit 5' USR1; echo $$ >$1; while :; do sleep 0.05; done 2>/dev/null\n"
    )
    script = """L=$QYARD_LAUNCHER; await() { until [ -s $1 ]; do sleep 0.02; done; }
        $L --rank 1 sh trap one & await one; kill -USR1 $!; wait $!; echo $?
        $L --rank 1 sh trap two & await two; kill -9 $!
        while kill -0 $(cat two) 2>/dev/null; do sleep 0.02; done
        $L --rank 1 sh -c 'setsid sleep 999 >/dev/null 2>&1 & echo $! >daemon'
        kill -0 $(cat daemon)"""
    assert run(farm, "--nodes 2", script).out == "caught\n5\n"
    assert not is_alive(pid_in(farm.cwd / "daemon"))


def test_commands_run_in_the_members_container(farm, tmp_path_factory):
    image = images.make_directory(tmp_path_factory.mktemp("image") / "root")
    script = "$QYARD_LAUNCHER --rank 1 sh -c 'cat /etc/whose; echo $QYARD_NODE_RANK; exit 3'"
    assert run(farm, f"--nodes 2 --image {image}", script, status=3).out == "the image's\n1\n"


def test_a_slurm_script_has_its_nodes(farm, census):
    shutil.copy(census["openmpi"], farm.cwd / "openmpi")
    shutil.copy(census["mpich"], farm.cwd / "mpich")
    (farm.cwd / "job.sh").write_text("""#!/bin/sh
#SBATCH -N 2-3 -n 3 -o out -e err
echo $SLURM_NNODES $SLURM_TASKS_PER_NODE $SLURM_JOB_CPUS_PER_NODE
srun -l sh -c 'echo $QYARD_NODE_RANK $SLURM_NODEID $SLURM_LOCALID' | sort
srun -N 1 -n 1 -w $(scontrol show hostnames | tail -n 1) printenv QYARD_NODE_RANK
mpirun.openmpi ./openmpi; mpirun.mpich ./mpich
until [ "$(squeue -h -j $SLURM_JOB_ID -o %t)" != PD ]; do sleep 0.1; done
[ "$(squeue -h -j $SLURM_JOB_ID -o '%D %C %N')" = "2 4 $SLURM_JOB_NODELIST" ]
""")
    finished(farm, "job.sh")
    tasks = ["0: 0 0 0", "1: 0 0 1", "2: 1 1 0"]
    counted = ["ranks 3, members 2, network namespaces 2"] * 2
    assert lines(farm.cwd / "out") == ["2 2,1 2(x2)", *tasks, "1", *counted]


def test_a_pbs_script_has_its_node_file(farm):
    text = '#!/bin/sh\n#PBS -l nodes=3:ppn=2 -o out\necho $PBS_NP; sort "$PBS_NODEFILE"\n'
    (farm.cwd / "job.pbs").write_text(text)
    finished(farm, "job.pbs")
    assert lines(farm.cwd / "out") == list("6aabbcc")


@pytest.mark.parametrize("transfer", ["NO", "YES"])
def test_in_the_parallel_universe_all_run_the_executable(farm, transfer):
    (farm.cwd / "job.sub").write_text(f"""universe = parallel
        shell = echo $(Node) $_CONDOR_PROCNO $_CONDOR_NPROCS; touch made.$(Node)
        machine_count = 3
        output = out.$(Node)
        should_transfer_files = {transfer}
        +ParallelShutdownPolicy = "WAIT_FOR_ALL"
        queue""")
    finished(farm, "job.sub")
    assert [lines(farm.cwd / f"out.{n}") for n in range(3)] == [[f"{n} {n} 3"] for n in range(3)]
    assert len(list(farm.cwd.glob("made.*"))) == 3


def test_nothing_starts_until_all_have_met_despite_strangers_and_a_restart(farm):
    def listeners():
        listed = farm.run("ss", "-Hltn", prefix=farm.hosts["a"].prefix).out
        return [line.split()[3].rpartition(":")[2] for line in listed.splitlines()]

    farm.hosts["c"].drop("tcp flags & (syn|ack) == syn|ack")  # It can make no connection.
    try:
        job = farm.sh("touch started", "--nodes", "3", "--rank", 'Name == "a"')
        (port,) = until(listeners)
        call = f"socket.create_connection(('{farm.hosts['a'].address}', {port}))"
        noise = f"import socket; s = {call}; s.sendall(b'\\0\\0\\0\\5hello'); print(s.recv(9))"
        assert farm.run(sys.executable, "-c", noise).out == "b''\n"
        kill_and_wait(farm.qm.pid)
        farm.serve()
        assert not (farm.cwd / "started").exists()
    finally:
        farm.hosts["c"].drop()
    farm.qs("wait", job)
    assert (farm.cwd / "started").exists() and farm.job(job)["NumJobStarts"] == 1


@pytest.mark.parametrize("victim", [0, 1])
def test_the_death_of_one_member_ends_all(farm, victim):
    note = "echo $$ $PPID >pids.$QYARD_NODE_RANK; exec sleep 999"
    script = f"mpirun.mpich -n 3 sh -c {shlex.quote(note)}"
    job = farm.sh(script, "--nodes", "3", "--no-rerun")
    pids = [until(lambda n=n: lines(farm.cwd / f"pids.{n}"))[0].split() for n in range(3)]
    until(lambda: farm.states(job) == ["running"])
    above = psutil.Process(int(pids[victim][0])).parents()
    kill_and_wait(next(one.pid for one in above if one.name() == "qe-runner"))
    farm.qs("wait", job, status=1)
    assert farm.job(job)["FailureCause"] == "lost"
    assert not any(is_alive(int(pid)) for pair in pids for pid in pair)


def test_a_user_runs_mpi_across_shared_nodes(accounts, network, census):
    head, inside = network.host(), copy.copy(accounts)
    inside.as_root = [*head.prefix, *accounts.as_root]
    with contextlib.closing(Campus(inside, listen=f"{head.address}:0")) as campus:
        for name in ("a", "b"):
            campus.share(name, prefix=[*network.host().prefix, *accounts.as_root])
        ada = campus.member("ada")
        for flavour in FLAVOURS:
            shutil.copy(census[flavour], ada.cwd / flavour)
            options = f"--nodes 2 --cpus 2 --sandbox --input {flavour}"
            done = run(ada, options, f"mpirun.{flavour} ./{flavour}")
            assert done.out == "ranks 4, members 2, network namespaces 2\n"


def test_on_a_shared_node_each_member_is_its_owners_and_fenced(campus):
    ada, bob = campus.member("ada"), campus.member("bob")
    script = """$QYARD_LAUNCHER --all sh -c 'echo $(id -u) $(cat /proc/self/cgroup)' >groups
        echo $(id -u) $(cat /proc/self/cgroup) >own; echo $QYARD_LAUNCHER >launcher
        until [ -e go ]; do sleep 0.02; done
        $QYARD_LAUNCHER --rank 1 tail /dev/zero"""
    job = ada.sh(script, "--nodes", "2", "--pack", "--memory", "64M")
    (launcher,) = until(lambda: lines(ada.cwd / "launcher"))
    groups = set(lines(ada.cwd / "groups"))
    assert len(groups) == 2 and {line.split()[0] for line in groups} == {str(UIDS["ada"])}
    assert lines(ada.cwd / "own")[0] in groups
    bell = os.path.join(os.path.dirname(launcher), "bell")
    assert "denied" in bob.run("sh", "-c", 'echo 1 >"$0"', bell, status=None).err
    (ada.cwd / "go").touch()
    ada.qs("wait", job, status=1)
    ad = ada.job(job)
    assert ad["FailureCause"] == "memory" and "member 1" in ad["FailureMessage"]
