"""DAG files through qs submit and condor_submit_dag, and graphs from Python."""

import json
import re
import shutil
import sys

import pytest

import qyard
from tests.data import ROOT
from tests.formats.dags import lay_out
from tests.live.rig import lines, until
from tests.live.test_python_api import pool  # noqa: F401

# A node leaves its name in `trace`, and fails while there is a file `NAME.broken`.
FILES = {
    "step.sh": 'echo "$1$WORD" >>trace; ! [ -e "$1.broken" ]',
    "job.sub": "executable = /bin/sh\narguments = step.sh $(JOB)\ngetenv = true\nqueue",
    "main.dag": "JOB A job.sub\nJOB B job.sub\nJOB C job.sub\nPARENT A CHILD B\nPARENT B CHILD C\n",
}


@pytest.fixture
def user(user):
    lay_out(user.cwd, FILES)
    before = user.env["PATH"]
    user.env["PATH"] = f"{user.qs('compat-path').out.strip()}:{before}"
    yield user
    user.env["PATH"] = before


def take_trace(user):
    trace = lines(user.cwd / "trace")
    (user.cwd / "trace").unlink()
    return trace


def rescues(user):
    return sorted(path.name.partition(".rescue")[2] for path in user.cwd.glob("*.rescue*"))


def submit_dag(user, *words):
    printed = user.run("condor_submit_dag", *words).out
    return re.search(r"^1 job\(s\) submitted to cluster (\d+)\.$", printed, re.MULTILINE)[1]


def test_a_dry_run_and_a_refusal_need_no_pool(newcomer):
    lay_out(newcomer.cwd, {"any name": FILES["main.dag"] + 'VARS B x="1"\nJOBSTATE_LOG log'})
    shown = newcomer.qs("submit", "--dry-run", "--json", "--priority", "3", "any name")
    assert [(ad["DAGNodeName"], ad["Parents"], ad["JobPrio"]) for ad in json.loads(shown.out)] == [
        ("A", [], 3),
        ("B", ["A"], 3),
        ("C", ["B"], 3),
    ]
    assert "any name:7: JOBSTATE_LOG is ignored" in shown.err
    table = newcomer.qs("submit", "--dry-run", "any name").out
    assert table.splitlines()[2].split() == ["B", "job", "job.sub", "A"]
    for words in (
        ["--memory", "1G"],
        ["--array", "1-2"],
        ["--no-rerun"],
        ["--input", "x"],
        ["--pack"],
        ["--no-sandbox"],
        ["--attr", "A=1"],
    ):
        refused = newcomer.qs("submit", *words, "any name", status=2)
        assert f"{words[0]} does not go with a DAG" in refused.err
    assert "VARS" in newcomer.qs("submit", "any name", "x=1", status=2).err
    assert "only with a DAG" in newcomer.qs("submit", "--no-rescue", "--", "true", status=2).err
    ring = (FILES["main.dag"] + "PARENT C CHILD A").encode()
    refused = newcomer.qs("submit", "-", stdin=ring, status=2)
    assert "<stdin>:6" in refused.err and "A -> B -> C -> A" in refused.err
    assert not newcomer.leftovers()


def test_a_failed_dag_goes_on_from_its_rescue_file(user):
    (user.cwd / "B.broken").touch()
    user.qs("submit", "--wait", "main.dag", status=1)
    assert (take_trace(user), rescues(user)) == (["A", "B"], ["001"])
    (user.cwd / "B.broken").rename(user.cwd / "C.broken")
    second = user.qs("submit", "--wait", "--env", "WORD=!", "main.dag", status=1)
    assert "going on from main.dag.rescue001, with 1 of 3 nodes done" in second.err
    assert (take_trace(user), rescues(user)) == (["B!", "C!"], ["001", "002"])
    user.qs("submit", "--wait", "--rescue-from", "1", "main.dag", status=1)
    assert (take_trace(user), rescues(user)) == (["B", "C"], ["001", "002", "002.old"])
    (user.cwd / "C.broken").unlink()
    user.qs("submit", "--wait", "--no-rescue", "main.dag")
    assert (take_trace(user), rescues(user)) == (["A", "B", "C"], ["001.old", "002.old"])


def test_a_dag_that_is_submitted_twice(user):
    (user.cwd / "main.dag.rescue001").write_text("DONE A\n")
    key = ("--key", str(user.cwd))
    first = user.submit("--hold", *key, "main.dag")
    assert user.submit("--no-rescue", *key, "main.dag") == first and rescues(user) == ["001"]
    second = user.qs("submit", "--hold", "./main.dag")
    assert f"running already, as workflow {first}" in second.err
    user.qs("release", first)
    user.qs("wait", first)
    assert take_trace(user) == ["B", "C"]


def test_a_subdag_with_nothing_to_do_succeeds(user):
    lay_out(user.cwd, {"main.dag": "SUBDAG EXTERNAL S none.dag", "none.dag": "# No work today."})
    user.qs("submit", "--wait", "main.dag")


def test_a_dag_may_wait_for_a_job(user, gate):
    job = user.sh(f"{gate.wait}; echo first >>trace")
    workflow = user.submit("--after", job, "--name", "later", "--max-running", "1", "main.dag")
    gate.open()
    user.qs("wait", workflow)
    assert take_trace(user) == ["first", "A", "B", "C"]


def test_condor_submit_dag_with_several_files_and_their_rescue_files(user):
    lay_out(user.cwd, {"other.dag": "JOB A job.sub", "1.A.broken": "", "0.C.broken": ""})
    both = ("main.dag", "other.dag")
    assert "cluster" not in user.run("condor_submit_dag", "-no_submit", *both).out
    assert not rescues(user) and not (user.cwd / "trace").exists()
    words = ("-maxjobs", "1", "-import_env", "-insert_env", "WORD=!", "-Batch-Name", "both")
    user.qs("wait", submit_dag(user, *words, *both), status=1)
    assert sorted(take_trace(user)) == ["0.A!", "0.B!", "0.C!", "1.A!"]
    assert "Running rescue DAG 1\n" in user.run("condor_submit_dag", "-no_submit", *both).out
    assert "rescue" not in user.run("condor_submit_dag", "-no_s", "-autorescue", "0", *both).out
    user.qs("wait", submit_dag(user, *both), status=1)
    assert sorted(take_trace(user)) == ["0.C", "1.A"]
    user.qs("wait", submit_dag(user, "-f", *both), status=1)
    assert (len(take_trace(user)), rescues(user)) == (4, ["001", "001.old", "002.old"])
    refused = user.run("condor_submit_dag", "-load_save", "x", "main.dag", status=2)
    assert "-load_save is not supported" in refused.err


def test_condor_submit_dag_in_the_dags_own_directory(user):
    inner = "JOB A job.sub\nSCRIPT PRE A /bin/false\nSCRIPT POST A /bin/sh step.sh post"
    lay_out(user.cwd / "d", FILES | {"main.dag": inner})
    user.qs("wait", submit_dag(user, "-usedagdir", "-AlwaysRunPost", "d/main.dag"))
    assert lines(user.cwd / "d" / "trace") == ["post"]


def test_condor_q_shows_a_workflow_and_condor_rm_ends_it(user, gate):
    lay_out(user.cwd, {"step.sh": f'[ "$1" = A ] || {gate.wait}'})
    n = submit_dag(user, "-priority", "-4", "-append", '+Lab = "x"', "main.dag")
    asked = ("-constraint", f'DAGManJobId == {n} && JobStatus == 2 && DAGNodeName == "B"')
    assert until(lambda: user.run("condor_q", *asked, "-af", "JobPrio").out) == "-4\n"
    assert user.run("condor_q", n, "-af", "JobStatus", "Lab").out == "2 x\n"
    (row,) = (line for line in user.run("condor_q").out.splitlines() if f"main.dag+{n}" in line)
    assert row.split()[4:9] == ["1", "1", "_", "_", "3"]
    tree = user.run("condor_q", "-dag", "-nobatch", n).out.splitlines()
    assert [line.split()[1] for line in tree if "|-" in line] == ["|-B"]
    user.run("condor_rm", n)
    user.qs("wait", n, status=1)
    either = f"ClusterId == {n} || DAGManJobId == {n}"
    until(lambda: not user.run("condor_q", "-constraint", either, "-af", "ClusterId").out)
    assert user.run("condor_history", n, "-af", "JobStatus").out == "3\n"


def test_the_example_and_its_python_twin(user):
    shutil.copytree(ROOT / "examples" / "workflow", user.cwd, dirs_exist_ok=True)
    user.qs("submit", "--wait", "primes.dag")
    assert lines(user.cwd / "total.txt") == ["78,498 primes below 1,000,000"]
    for path in user.cwd.glob("*.txt"):
        path.unlink()
    assert user.run(sys.executable, "build.py").out == "78,498 primes below 1,000,000\n"


def test_python_builds_runs_and_retries_a_graph(user, pool):  # noqa: F811
    (user.cwd / "file.broken").touch()
    graph = qyard.Workflow(limits={"one": 1})
    graph.link("first", ["boxed", "file"])
    graph.add("first", ["sh", "-c", "echo made {} >made-{}"], array=[1, 2], category="one")
    boxed = graph.add("boxed", ["cat", "made-2"], inputs=["made-2"], memory="50M")
    file = graph.add_file("file", "job.sub", retries=1, pre=["/bin/sh", "step.sh", "$RETRY"])
    graph.add_dag("dag", "main.dag", after=[boxed, file])
    run = pool.submit(graph, name="mixed")
    assert not run.wait()
    nodes = run.nodes()
    assert [node.state for node in nodes.values()][:3] == ["done", "done", "failed"]
    assert [job.item for job in nodes["first"].jobs()] == ["1", "2"] and not nodes["dag"].jobs()
    assert nodes["boxed"].stdout() == b"made 2\n" and nodes["file"].exit_code == 1
    assert take_trace(user) == ["0", "file", "1", "file"]
    (user.cwd / "file.broken").unlink()
    assert run.retry() and run.wait()
    assert take_trace(user)[1:] == ["file", "A", "B", "C"]
    assert pool.workflow(run.id).retry("dag") and run.wait()
    assert take_trace(user) == ["A", "B", "C"]
    assert '"first" -> ' in run.dot()

    held = pool.submit_dag("main.dag", hold=True)
    assert held.cancel() and not held.wait()
    with pytest.raises(qyard.RefusedError, match="not a workflow"):
        pool.workflow(pool.submit(["true"]).id)


def test_python_refuses_a_graph_that_cannot_run(pool):  # noqa: F811
    graph = qyard.Workflow()
    graph.add("a", ["true"], after="second")
    with pytest.raises(qyard.InputError, match="no node 'second'"):
        pool.submit(graph)
    graph.add("second", ["true"], after="a")
    with pytest.raises(qyard.InputError, match="second -> a"):
        pool.submit(graph)
    with pytest.raises(qyard.InputError, match="already"):
        graph.add("a", ["true"])
    with pytest.raises(qyard.InputError, match="node b: "):
        graph.add("b", ["true"], require="1 +")
    with pytest.raises(TypeError, match="did you mean memory"):
        graph.add("b", ["true"], memroy="1G")
    with pytest.raises(qyard.InputError, match="memory does not go with a whole workflow"):
        pool.submit(qyard.Workflow(), memory="1G")
