"""What the courier does for workflows, end to end: submits, scripts, SUBDAGs and rescue files."""

import contextlib
import os
import random
import shutil
import signal
import textwrap

import classad2
import pytest

import qyard
from tests.data import shared_data
from tests.live.accounts import UIDS, password
from tests.live.event_logs import last, real, stories
from tests.live.rig import is_alive, kill_and_wait, lines, pid_in, until

SAY = "executable = /bin/echo\noutput = $(JOB).out\narguments = $(words)\nqueue\n"
NOTE = '#!/bin/sh\necho "$*" >> trace\n[ ! -e "$1.fails" ]\n'
NOTING = "executable = note\nshould_transfer_files = NO\narguments = $(JOB)\nqueue\n"


def write(user, files):
    for name, text in files.items():
        (path := user.cwd / name).parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip())
        path.chmod(0o755 if path.read_text().startswith("#!") else 0o644)


def run(user, dag, files=None, status=0, **options):
    write(user, {"main.dag": dag, **(files or {})})
    workflow = user.submit("main.dag", **options)
    user.qs("wait", workflow, status=status)
    return workflow


def slips(user):
    return [path for path in user.home.glob("scripts/*/*") if path.name != "lock"]


def kill_couriers(user, number=signal.SIGKILL):
    """By their locks, since a keeper looks like its courier until the exec."""
    posted = {int(pid) for lock in user.home.glob("couriers/*/courier.lock") for pid in lines(lock)}
    for pid in (found := posted & {courier.pid for courier in user.couriers()}):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
    until(lambda: not any(map(is_alive, found)))
    return found


def test_a_node_s_job_gets_its_vars_macros_and_attributes(user):
    dag = """
        JOB A say.sub
        JOB B say.sub
        JOB C own.sub DIR deep
        VARS A words="$(JOB) $(RETRY) $(DAG_STATUS) $ENV(MINE)"
        VARS C early="dag" +Colour="\\"red\\"" My.Size="3"
        VARS C APPEND late="dag"
        PRIORITY C 5
        PARENT A B CHILD C
    """
    own = """
        early = file
        late = file
        executable = /bin/echo
        arguments = $(early) $(late) $(DAG_NODE_NAME) $(DAG_PARENT_NAMES) $(DAGManJobId) \\
            $$([DAGParentNodeNames]) $$([Colour]) $$([Size]) $$([DAGNodeName]) $$([DAGManJobId]) \\
            $$([DAGManNodeRetry]) $$([JobPrio]) $$([JobBatchName])
        output = out
        log = log
        queue
    """
    files = {"say.sub": SAY, "deep/own.sub": own}
    number = run(user, dag, files, env={"MINE": "mine"}, umask=0o027)
    assert lines(user.cwd / "A.out") == ["A 0 0 mine"]
    assert lines(out := user.cwd / "deep/out") == [
        f"file dag C A,B {number} A,B red 3 C {number} 0 5 main.dag+{number}"
    ]
    assert out.stat().st_mode & 0o777 == 0o640
    until(lambda: "    DAG Node: C" in lines(user.cwd / "deep/log"))


def test_files_are_read_and_frozen_only_when_the_parents_are_done(user):
    dag = """
        JOB make {
            executable = maker
            should_transfer_files = YES
        }
        JOB use made.sub
        JOB batch batch.sh
        SCRIPT PRE use /bin/chmod +x made.sh
        VARS batch WORD="var"
        PARENT make CHILD use
        PARENT use CHILD batch
    """
    maker = """
        #!/bin/sh
        echo handed over > data
        printf '#!/bin/sh\\ntr a-z A-Z < data > result\\n' > made.sh
        printf 'executable = made.sh\\ntransfer_input_files = data\\n' > made.sub
        printf 'should_transfer_files = YES\\nqueue\\n' >> made.sub
    """
    batch = "#!/bin/sh\n#SBATCH --output=batch.out\necho $(cat result) $WORD $MINE\n"
    run(user, dag, {"maker": maker, "batch.sh": batch}, env={"MINE": "mine"})
    assert lines(user.cwd / "batch.out") == ["HANDED OVER var mine"]


def test_faults_are_told_by_file_and_line_and_a_retry_reads_the_mended_files(user):
    dag = """
        JOB fine job.sub
        JOB typo typo.sub
        JOB absent absent.sub
        JOB scripted job.sub
        SCRIPT PRE scripted pre
        JOB crlf job.sub
        SCRIPT POST crlf windows
        JOB inline {
            executable = program
        }
    """
    files = {"job.sub": NOTING, "note": NOTE, "typo.sub": "executable = note\nrequest_cpus = x\n"}
    files |= {"pre": "#!/bin/sh\necho no licence left >&2; exit 3\n"}
    write(user, {"windows": "#!/bin/sh\n"})
    (user.cwd / "windows").write_bytes(b"#!/bin/sh\r\n")
    workflow = run(user, dag, files, status=1)
    failed = ("typo", "absent", "scripted", "crlf", "inline")
    told = user.qs("why", *(f"{workflow}/{name}" for name in failed)).out
    for cause in ("typo.sub:2: ", "absent.sub", "no licence left", "CRLF", "main.dag:9: "):
        assert cause in told
    assert "DONE fine" in lines(user.cwd / "main.dag.rescue001")
    mended = dict.fromkeys(("pre", "windows", "program"), "#!/bin/sh\n")
    write(user, mended | {"typo.sub": NOTING, "absent.sub": NOTING})
    user.qs("retry", workflow)
    user.qs("wait", workflow)
    assert sorted(lines(user.cwd / "trace")) == [
        "absent",
        "crlf",
        "crlf",
        "fine",
        "scripted",
        "typo",
    ]
    assert [path.name for path in user.cwd.glob("*.rescue*")] == ["main.dag.rescue001.old"]


def test_rescue_files_go_out_and_in_at_each_level(user):
    dag = """
        JOB first job.sub
        SUBDAG EXTERNAL inner inner.dag DIR deep
        JOB last job.sub
        PARENT first CHILD inner
        PARENT inner CHILD last
        DOT main.dot
    """
    inner = "JOB one job.sub\nJOB two job.sub\nPARENT one CHILD two\n"
    files = {"job.sub": NOTING, "note": NOTE, "deep/job.sub": NOTING, "deep/note": NOTE}
    run(user, dag, files | {"deep/inner.dag": inner, "deep/two.fails": ""}, status=1, umask=0o002)
    for name in ("main.dot", "main.dag.rescue001"):
        assert (user.cwd / name).stat().st_mode & 0o777 == 0o664
    assert "digraph" in (user.cwd / "main.dot").read_text()
    run(user, dag, status=1)
    assert "DONE first" in lines(user.cwd / "main.dag.rescue002")
    assert "DONE one" in lines(user.cwd / "deep/inner.dag.rescue002")
    (user.cwd / "deep/two.fails").unlink()
    run(user, dag)
    assert lines(user.cwd / "trace") == ["first", "last"]
    assert lines(user.cwd / "deep/trace") == ["one", "two", "two", "two"]


def test_a_subdag_starts_afresh_if_what_it_follows_is_run_again(user):
    files = {"job.sub": NOTING, "note": NOTE, "two.fails": ""}
    files["middle.dag"] = "SUBDAG EXTERNAL inner inner.dag"
    files["inner.dag"] = "JOB one job.sub\nJOB two job.sub\nPARENT one CHILD two\n"
    dag = "JOB first job.sub\nSUBDAG EXTERNAL middle middle.dag\nPARENT first CHILD middle\n"
    workflow, whole = run(user, dag, files, status=1), ["first", "one", "two"]
    for name, expected in (("/middle", ["two"]), ("/first", whole), ("", ["two"])):
        (user.cwd / "trace").unlink()
        user.qs("retry", workflow + name)
        user.qs("wait", workflow, status=1)
        assert lines(user.cwd / "trace") == expected
    user.qs("submit", "--wait", "--no-rescue", "main.dag", status=1)
    assert lines(user.cwd / "trace") == ["two", *whole]


def test_condor_wait_waits_for_what_condor_submit_dag_has_started(user, gate):
    write(user, {"main.dag": "JOB A say.sub NOOP\nSCRIPT POST A post\n"})
    write(user, {"post": f"#!/bin/sh\n{gate.wait}\necho ran > trace\nexit 2\n"})
    user.run(f"{user.qs('compat-path').out.strip()}/condor_submit_dag", "main.dag")
    waiting = user.start(*real("condor_wait"), log := user.cwd / "main.dag.dagman.log")
    gate.open()
    assert waiting.wait(60) == 0 and lines(user.cwd / "trace") == ["ran"]
    assert [*stories(log).values()] == ["submit terminated"]
    assert last(log, "JOB_TERMINATED")["ReturnValue"] == 1


def test_names_and_variables_need_not_be_utf8(user):
    user.cwd /= "caf\udce9"
    user.cwd.mkdir()
    files = {"say.sub": SAY, "pre": '#!/bin/sh\necho "$1 $MINE $PWD" > seen\n'}
    dag = 'JOB é say.sub\nVARS é words="$(JOB) $ENV(MINE)"\nSCRIPT PRE é pre $JOB\n'
    run(user, dag, files, env={"MINE": "\udcff"})
    assert (user.cwd / "é.out").read_bytes() == b"\xc3\xa9 \xff\n"
    assert (user.cwd / "seen").read_bytes() == b"\xc3\xa9 \xff %b\n" % bytes(user.cwd)


def test_a_rescue_file_that_cannot_be_written_is_mentioned(user):
    user.cwd /= "doomed"
    user.cwd.mkdir()
    dag = "JOB A say.sub NOOP\nSCRIPT PRE A /bin/rm -r ../doomed\nSCRIPT POST A /bin/true\n"
    write(user, {"main.dag": dag})
    workflow = user.submit("--hold", "main.dag")
    user.cwd = user.cwd.parent
    user.qs("release", workflow)
    told = user.qs("wait", workflow, status=1).err
    assert "cannot write a rescue file" in told and "does not exist" in told and "DIR" not in told


def test_warnings_of_nodes_files_are_told_once_and_forgotten_by_a_retry(user):
    dag = """
        JOB A typo.sub
        JOB B typo.sub
        VARS ALL_NODES word="x"
        PRIORITY A 3
        SUBDAG EXTERNAL C inner.dag
        PARENT A CHILD B
    """
    files = {"typo.sub": "outptu = x\n" + NOTING, "note": NOTE, "inner.dag": "JOBSTATE_LOG log\n"}
    workflow = run(user, dag, files)
    told = sorted(user.qs("wait", workflow).err.splitlines())
    assert [line.split()[2] for line in told] == ["VARS", "inner.dag:1:", "typo.sub:1:"]
    assert "did you mean output?" in user.qs("why", workflow).out
    write(user, {"typo.sub": NOTING.replace("$(JOB)", "$(word)")})
    user.qs("retry", f"{workflow}/A")
    assert not user.qs("wait", workflow).err


def test_the_status_file_follows_the_nodes_and_is_always_whole(user, gate):
    def statuses():
        if not (path := user.cwd / "status").exists():
            return None
        whole, *nodes, end = classad2.parseAds(path.read_text())
        return whole["DagStatus"], [ad["NodeStatus"] for ad in nodes], bool(end["NextUpdate"])

    dag = 'JOB A say.sub\nJOB "B\\" say.sub NOOP\nJOB C say.sub\nSCRIPT POST B\\ post\n'
    dag += "PARENT A CHILD B\\ C\nPARENT B\\ CHILD C\nNODE_STATUS_FILE status 0\n"
    write(user, {"main.dag": dag, "say.sub": SAY, "post": f"#!/bin/sh\n{gate.wait}\nexit 1\n"})
    workflow = user.submit("main.dag")
    until(lambda: statuses() == (3, [5, 4, 0], True))
    gate.open()
    user.qs("wait", workflow, status=1)
    assert statuses() == (6, [5, 6, 7], False)


def test_a_workflow_goes_on_unattended_when_its_courier_is_killed(user, gate):
    script = f"#!/bin/sh\necho $$ >> pids\n{gate.wait}\n"
    write(user, {"pre": script, "say.sub": SAY, "main.dag": "JOB A say.sub\nSCRIPT PRE A pre"})
    user.submit("main.dag")
    pid = pid_in(user.cwd / "pids")
    assert kill_couriers(user)
    gate.open()
    until((user.cwd / "A.out").exists)
    assert lines(user.cwd / "pids") == [str(pid)]


def test_commands_from_python_and_pbs_scripts_are_frozen_at_their_turn(user, monkeypatch):
    pbs = "#PBS -N last\n#PBS -o pbs.out\ncd $PBS_O_WORKDIR\necho $(cat copy) $WORD\n"
    write(user, {"last.pbs": pbs})
    monkeypatch.chdir(user.cwd)
    monkeypatch.setenv("QYARD_HOME", str(user.home))
    graph = qyard.Workflow()
    graph.add("make", ["sh", "-c", "echo made > data"], outputs=["data"])
    graph.add("copy", ["cp", "data", "copy"], inputs=["data"], outputs=["copy"], after="make")
    graph.add_file("last", "last.pbs", {"WORD": "var"}, after="copy")
    with qyard.connect(str(user.home)) as pool:
        assert pool.submit(graph).wait()
    assert lines(user.cwd / "pbs.out") == ["made var"]


def test_a_dag_cannot_run_within_itself(user):
    workflow = run(user, "SUBDAG EXTERNAL again ./main.dag\n", status=1)
    assert "within itself" in user.qs("why", workflow).out


def test_htcondor_s_own_tests_of_vars_get_their_arguments(user):
    source = shared_data("htcondor/dag/htcondor__htcondor/condor_tests")
    for path in source.glob("job_dagman_vars-*.cmd"):
        shutil.copy(path, user.cwd)
    dag = """
        JOB A job_dagman_vars-retry.cmd
        VARS A noderetry="$(RETRY)" +DagNodeRetry="$(RETRY)"
        RETRY A 1
        JOB B job_dagman_vars-node-newargs.cmd
        VARS B first="two words"
        VARS ALL_NODES nodename="$(JOB)"
        VARS ALL_NODES APPEND executable="note" should_transfer_files="NO"
        PARENT A CHILD B
    """
    run(user, dag, {"note": '#!/bin/sh\necho $* >> trace\n[ "$2" != 0 ]\n'})
    assert lines(user.cwd / "trace") == ["A 0 0", "A 1 1", "B A two words"]


def test_stuck_steps_hold_up_nothing_else_and_a_cancel_ends_them(user, gate):
    write(user, {"hang": f"#!/bin/sh\necho $$ >> $1.pids\nexec {gate.wait}\n", "say.sub": SAY})
    stuck = "".join(f"JOB read{number} slow.sub\n" for number in range(5))
    stuck += "JOB script say.sub\nSCRIPT PRE script hang script\nJOB free say.sub\n"
    write(user, {"stuck.dag": stuck, "slow.sub": f"include command : ./hang read\n{SAY}"})
    workflow = user.submit("stuck.dag")
    script = pid_in(user.cwd / "script.pids")
    until(lambda: len(lines(user.cwd / "read.pids")) == 5 and (user.cwd / "free.out").exists())
    run(user, "JOB other say.sub\nSCRIPT POST other /bin/true\n")
    user.qs("cancel", workflow)
    user.qs("wait", workflow, status=1)
    until(lambda: not is_alive(script) and not slips(user))
    gate.open()
    until(lambda: not any(is_alive(int(pid)) for pid in lines(user.cwd / "read.pids")))
    run(user, "JOB later say.sub\n")
    assert not list(user.cwd.glob("read*.out"))


def test_a_script_that_was_cancelled_while_no_courier_ran_is_killed(user, gate):
    write(user, {"hang": f"#!/bin/sh\necho $$ > pid\nexec {gate.wait}\n", "say.sub": SAY})
    write(user, {"main.dag": "JOB A say.sub\nSCRIPT PRE A hang\n"})
    workflow = user.submit("main.dag")
    script = pid_in(user.cwd / "pid")
    assert kill_couriers(user, signal.SIGTERM)
    user.qs("cancel", workflow)
    user.qs("wait", workflow, status=1)
    until(lambda: not is_alive(script) and not slips(user))


def test_a_script_runs_on_while_its_pool_is_stopped(newcomer, gate):
    script = f"#!/bin/sh\necho $$ >> pids\n{gate.wait}\n"
    write(newcomer, {"pre": script, "say.sub": SAY, "main.dag": "JOB A say.sub\nSCRIPT PRE A pre"})
    newcomer.submit("main.dag")
    pid = pid_in(newcomer.cwd / "pids")
    newcomer.qs("pool", "stop")
    gate.open()
    until(lambda: not is_alive(pid))
    newcomer.qs("pool", "start")
    until((newcomer.cwd / "A.out").exists)
    assert lines(newcomer.cwd / "pids") == [str(pid)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("QYARD_SEEDS", "1"))))
def test_kills_repeat_no_script_and_no_job(lab, seed):
    once = """
        #!/bin/sh
        mkdir "lock $*" || echo "twin $*" >> trace
        echo "$*" >> trace
        sleep 0.0$(($$ % 4))
        rmdir "lock $*"
    """
    chains, length = 3, 10
    names = [f"n{number}" for number in range(chains * length)]
    dag = "".join(f"JOB {name} job.sub\n" for name in names)
    dag += "".join(f"PARENT {a} CHILD {b}\n" for a, b in zip(names, names[chains:], strict=False))
    dag += "SCRIPT PRE ALL_NODES note $JOB pre\nSCRIPT POST ALL_NODES note $JOB post\n"
    write(lab, {"main.dag": dag, "note": once, "job.sub": NOTING})
    lab.join("node")
    workflow, trace, rng = lab.submit("main.dag"), lab.cwd / "trace", random.Random(seed)
    for count in sorted(rng.sample(range(1, 3 * len(names)), 8)):
        until(lambda count=count: len(lines(trace)) >= count or not (lab.couriers() or lab.jobs()))
        victims = rng.choice(["courier", "courier", "qm", "courier and qm"])
        if "courier" in victims:
            kill_couriers(lab)
        if "qm" in victims:
            kill_and_wait(lab.qm.pid)
            lab.serve()
    lab.qs("wait", workflow)
    expected = [name + part for name in names for part in ("", " pre", " post")]
    assert sorted(lines(trace)) == sorted(expected)
    until(lambda: not slips(lab))


def test_after_a_login_to_a_shared_pool_the_steps_are_the_user_s_own(campus, accounts):
    with contextlib.closing(accounts.user("ada")) as ada:
        pin = campus.run("qm", "address", campus.pool).out.strip()
        ada.qs("login", pin, stdin=f"{password('ada')}\n".encode())
        dag = """
            JOB A who.sub
            SCRIPT PRE A who
            SUBDAG EXTERNAL B inner.dag
            SCRIPT POST B /bin/false
            PARENT A CHILD B
        """
        job = "executable = who\ntransfer_input_files = trace\nshould_transfer_files = YES\nqueue"
        files = {"who": "#!/bin/sh\nid -un >> trace\n", "who.sub": job}
        run(ada, dag, files | {"inner.dag": "JOB C who.sub"}, status=1)
        assert lines(ada.cwd / "trace") == ["ada"] * 3
        assert (ada.cwd / "main.dag.rescue001").stat().st_uid == UIDS["ada"]
        ada.qs("logout")
