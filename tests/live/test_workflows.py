"""Workflows in a real pool, through the commands."""

import json
from collections import Counter
from random import Random

import pytest

from tests.live import callers
from tests.live.rig import is_alive, kill_and_wait, lines, pid_in, until


def script(user, name, text):
    (user.cwd / name).write_text(f"#!/bin/sh\n{text}\n")
    (user.cwd / name).chmod(0o755)


def job(user, name, text, more="", count=1):
    """NAME.sub, whose job notes its node in `ran`. It gets its proc as $2."""
    script(user, f"{name}.sh", f'echo "$1" >> {user.cwd}/ran\n{text}')
    words = f"executable = {name}.sh\narguments = $(JOB) $(Process)\nshould_transfer_files = NO"
    (user.cwd / f"{name}.sub").write_text(f"{words}\n{more}\nqueue {count}\n")


def dag(user, text, *options, name="flow.dag"):
    (user.cwd / name).write_text(text.replace("; ", "\n"))
    return user.submit(*options, name)


def nodes(user, workflow):
    return {ad["DAGNodeName"]: ad["NodeState"] for ad in user.jobs(workflow)}


def ran(user):
    return " ".join(lines(user.cwd / "ran"))


CHAIN = "JOB A ok.sub; JOB B b.sub; JOB C ok.sub; PARENT A CHILD B; PARENT B CHILD C"


def test_a_failure_is_told_and_retried_under_the_one_id(user):
    job(user, "ok", "echo from $1", "output = $(JOB).out")
    job(user, "b", "exit 3")
    n = dag(user, f"{CHAIN}; RETRY B 1; SET_JOB_ATTR Mark = 7")
    told = user.qs("wait", n, status=1).err
    assert "1 done, 1 failed, 1 futile" in told and f"qs retry {n}" in told
    assert f"{n}/B: job" in told and "exited with status 3 (after 2 tries)" in told
    assert user.qs("status", n).out == "failed\n" and user.qs("status", f"{n}/A").out == "success\n"
    assert nodes(user, n) == {"A": "done", "B": "failed", "C": "futile"}
    assert [ad["ExitCode"] for ad in user.jobs(n, "--failed")] == [3]
    own = user.job(f"{n}.0")
    assert [own[f"DAG_Nodes{word}"] for word in ("Total", "Done", "Futile")] == [3, 1, 1]
    assert (own["DAG_Status"], own["ExitCode"], own["Mark"]) == (2, 1, 7)
    assert "since B failed" in user.qs("why", f"{n}/C").out
    assert user.qs("logs", f"{n}/A").out == "from A\n"
    assert "did you mean B?" in user.qs("logs", f"{n}/b", status=1).err
    assert f"as {n}/NAME" in user.qs("logs", n, status=2).err
    drawn = user.qs("jobs", n, "--graph").out
    assert '"B" [fillcolor=tomato' in drawn and '"B" -> "C";' in drawn
    assert "above it has failed" in user.qs("retry", f"{n}/C", status=1).err
    of_b = user.job(f"{n}/B")["ClusterId"]
    assert f"qs retry {n}/B" in user.qs("retry", of_b, status=1).err

    job(user, "mended", "true")
    (user.cwd / "b.sub").write_text((user.cwd / "mended.sub").read_text())
    user.qs("retry", n, "--memory", "150M")
    user.qs("wait", n)
    assert ran(user) == "A B B B C" and user.job(f"{n}/B")["RequestMemory"] == 150
    assert "nothing to retry" in user.qs("retry", n, status=1).err
    user.qs("retry", f"{n}/B")
    user.qs("wait", f"{n}/C", n)
    assert ran(user) == "A B B B C B C"


def test_a_running_node_is_stopped_before_it_is_run_again(user, gate):
    job(user, "ok", "true")
    job(
        user,
        "b",
        f"for p in $(cat pids); do kill -0 $p && touch twice; done\necho $$ >> pids\n{gate.wait}",
    )
    n = dag(user, CHAIN)
    pid_in(user.cwd / "pids")
    assert "it waits for B" in user.qs("why", "last/C").out
    until(lambda: nodes(user, n) == {"A": "done", "B": "running", "C": "waiting"})
    (_, row) = user.qs("jobs").out.splitlines()
    assert row.split()[2:9] == ["3", "1", "-", "1", "-", "-", "1"]
    assert "is a workflow" in user.qs("edit", n, "JobPrio=1", status=1).err
    user.qs("retry", f"{n}/A")
    until(lambda: len(lines(user.cwd / "pids")) == 2)
    gate.open()
    user.qs("wait", n)
    assert ran(user) == "A B A B C" and not (user.cwd / "twice").exists()


def test_a_cancel_stops_jobs_and_scripts_and_then_runs_final(user, gate):
    job(user, "ok", "true")
    job(user, "b", f"echo $$ > job.pid; {gate.wait}")
    script(user, "pre", f"echo $$ > pre.pid; {gate.wait}")
    script(user, "last", "echo $1 > status")
    more = "JOB D ok.sub; SCRIPT PRE D pre; FINAL F ok.sub; SCRIPT POST F last $DAG_STATUS"
    n = dag(user, f"{CHAIN}; {more}")
    following = user.sh("cat status", "--after", f"{n}:any")
    pids = [pid_in(user.cwd / name) for name in ("job.pid", "pre.pid")]
    user.qs("cancel", n)
    assert "cancelled" in user.qs("wait", n, status=1).err
    assert not any(map(is_alive, pids)) and ran(user) == "A B F"
    assert nodes(user, n) == dict.fromkeys("BCD", "cancelled") | dict.fromkeys("AF", "done")
    assert "DONE A" in lines(user.cwd / "flow.dag.rescue001")
    user.qs("wait", following)
    assert user.qs("logs", following).out == "4\n"
    gate.open()
    user.qs("retry", n)
    user.qs("wait", n)
    assert Counter(ran(user).split()) == Counter("ABFBCDF") and lines(user.cwd / "status") == ["0"]


def test_holds_end_the_wait_and_one_release_clears_them(user):
    job(user, "ok", "true")
    job(user, "b", "true", "hold = true")
    script(user, "note", "echo $1 >> noted")
    n = dag(user, f"{CHAIN}; SCRIPT HOLD B note $NODE; JOB D ok.sub", "--hold")
    assert "submitted on hold" in user.qs("wait", n, status=1).err
    user.qs("cancel", f"{n}/D")
    user.qs("release", n)
    told = user.qs("wait", n, status=1).err
    assert "node B is held: " in told and f"qs release {n}" in told
    assert "node B is held" in user.qs("wait", f"{n}/C", status=1).err
    assert lines(user.cwd / "noted") == ["B"] and "is held" in user.qs("why", f"{n}/B").out
    user.qs("release", n)
    assert f"{n}/D: it was cancelled" in user.qs("wait", n, status=1).err
    assert ran(user) == "A B C"


def test_the_first_failure_among_a_nodes_jobs_removes_the_rest(user, gate):
    job(user, "many", f"test $2 = 0 && exit 5; {gate.wait}", count=3)
    script(user, "post", 'echo "$@" > told')
    n = dag(user, "JOB A many.sub; SCRIPT POST A post $RETURN $JOB_COUNT $JOB_ABORT_COUNT")
    user.qs("wait", n)
    assert lines(user.cwd / "told") == ["5 3 2"]


def test_a_child_starts_only_once_its_parents_outputs_are_at_home(user):
    for name, words, more in (("a", "echo 1 > x", ""), ("b", "cp x y", "transfer_input_files = x")):
        text = f"executable = /bin/sh\narguments = \"-c '{words}'\"\nshould_transfer_files = YES"
        (user.cwd / f"{name}.sub").write_text(f"{text}\n{more}\nqueue\n")
    user.qs("wait", dag(user, "JOB A a.sub; JOB B b.sub; PARENT A CHILD B"))
    assert lines(user.cwd / "y") == ["1"]


def test_outputs_that_cannot_be_delivered_end_the_wait_until_they_can(user):
    text = "executable = /bin/touch\narguments = x\nshould_transfer_files = YES"
    (user.cwd / "a.sub").write_text(f'{text}\ntransfer_output_remaps = "x = out/x"\nqueue\n')
    job(user, "ok", "test -e out/x")
    (user.cwd / "out").mkdir()
    script(user, "spoil", "rmdir out; touch out")
    n = dag(user, "JOB A a.sub; SCRIPT PRE A spoil; JOB B ok.sub; PARENT A CHILD B")
    assert "node A has outputs that cannot be delivered" in user.qs("wait", n, status=1).err
    (user.cwd / "out").unlink()
    (user.cwd / "out").mkdir(exist_ok=True)
    # A try that began before the mending may still be told of.
    until(lambda: user.qs("wait", n, status=None).returncode == 0)
    assert ran(user) == "B"


def test_a_provisioner_lets_the_rest_go_and_a_subdags_nodes_have_names(user, gate):
    job(user, "b", "true", "hold = true")
    job(user, "p", gate.wait)
    (user.cwd / "inner.dag").write_text("JOB B b.sub\n")
    n = dag(user, "PROVISIONER P p.sub; SUBDAG EXTERNAL IN inner.dag")
    until(lambda: ran(user) == "P")
    assert "PROVISIONER" in user.qs("why", f"{n}/IN").out
    user.qs("edit", f"{n}/P", "ProvisionerState=2")
    assert "node IN is a workflow whose node B is held" in user.qs("wait", n, status=1).err
    assert user.job(f"{n}/IN/B")["NodeState"] == "held"
    user.qs("release", n)
    user.qs("wait", f"{n}/IN")
    assert f"qs retry {n}/IN " in user.qs("retry", f"{n}/IN/B", status=1).err
    gate.open()
    user.qs("wait", n)


def test_a_splice_s_name_stands_for_its_nodes(user):
    job(user, "ok", "true")
    (user.cwd / "inner.dag").write_text("JOB I ok.sub\nJOB J ok.sub\nPARENT I CHILD J\n")
    n = dag(user, "JOB A ok.sub; SPLICE S inner.dag; PARENT A CHILD S; JOB Z$ absent.sub")
    assert f"qs why '{n}/Z$'" in user.qs("wait", n, status=1).err
    assert list(nodes(user, f"{n}/S")) == ["S+I", "S+J"]
    assert f"such as {n}/S+I" in user.qs("logs", f"{n}/S", status=1).err
    for name in ("S", "S+J"):
        user.qs("retry", f"{n}/{name}")
        user.qs("wait", f"{n}/{name}")
    assert ran(user) == "A S+I S+J S+I S+J S+J"


def test_following_a_node_waits_for_its_job(user, gate):
    job(user, "ok", "echo from $1")
    script(user, "pre", gate.wait)
    (user.cwd / "inner.dag").write_text("JOB I ok.sub\n")
    text = "JOB a/b ok.sub; SUBDAG EXTERNAL U inner.dag; JOB N absent.sub; SCRIPT PRE ALL_NODES pre"
    n = dag(user, text)
    followers = [user.start("qs", "logs", "-f", f"{n}/{name}") for name in ("a/b", "U/I", "N")]
    assert "has no job" in user.qs("logs", f"{n}/a/b", status=1).err
    gate.open()
    said = [one.communicate(timeout=120) for one in followers]
    assert [out for out, _ in said] == [b"from a/b\n", b"from I\n", b""]
    assert b"its state is failed" in said[2][1]


def test_a_dag_with_no_right_line_is_still_refused_as_a_dag(user):
    (user.cwd / "flow.dag").write_text("JBO A a.sub\n")
    assert "flow.dag:1: 'JBO' is not a keyword" in user.qs("submit", "flow.dag", status=2).err


def test_a_workflow_waits_for_others_and_is_retried_after_them(user):
    job(user, "ok", "true")
    first = user.sh("test -e flag")
    n = dag(user, "JOB A ok.sub", "--after", first)
    assert "dependency" in user.qs("wait", n, status=1).err and not ran(user)
    (user.cwd / "flag").touch()
    user.qs("retry", first)
    user.qs("retry", n)
    user.qs("wait", n)
    assert ran(user) == "A"


@pytest.mark.thorough
def test_qm_restarts_during_a_post_script(lab, gate):
    lab.join("node")
    job(lab, "ok", "true")
    job(lab, "b", "test -e flag")
    text = f'mkdir busy || touch twice; echo "$2" >> posts; {gate.wait}; rmdir busy; exit $1'
    script(lab, "post", text)
    n = dag(lab, f"{CHAIN}; RETRY B 1; SCRIPT POST B post $RETURN $RETRY")
    until(lambda: lines(lab.cwd / "posts"))
    kill_and_wait(lab.qm.pid)
    lab.serve()
    assert "POST script" in until(
        lambda: (out := lab.qs("why", f"{n}/B").out).count("script") and out
    )
    gate.open()
    lab.qs("wait", n, status=1)
    (lab.cwd / "flag").touch()
    lab.qs("retry", n)
    lab.qs("wait", n)
    assert ran(lab) == "A B B B C" and lines(lab.cwd / "posts") == ["0", "1", "0"]
    assert not (lab.cwd / "twice").exists()


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.thorough
def test_killing_qm_repeats_no_job_and_no_script(lab, seed):
    lab.join("node")
    rng, count = Random(seed), 16
    job(lab, "ok", "true")
    script(lab, "note", f'echo "$1-$2" >> {lab.cwd}/ran')
    links = [(rng.randrange(max(0, n - 3), n), n) for n in range(1, count)]
    text = [f"JOB n{n} ok.sub" for n in range(count)] + [
        f"PARENT n{a} CHILD n{b}" for a, b in links
    ]
    text += [f"SCRIPT {kind} ALL_NODES note $NODE {kind}" for kind in ("PRE", "POST")]
    n = dag(lab, "; ".join(text))
    for moment in sorted(rng.sample(range(3 * count), 4)):
        until(lambda moment=moment: len(lines(lab.cwd / "ran")) >= moment)
        kill_and_wait(lab.qm.pid)
        lab.serve()
    lab.qs("wait", n)
    order = lines(lab.cwd / "ran")
    assert sorted(order) == sorted(
        f"n{n}{end}" for n in range(count) for end in ("-PRE", "", "-POST")
    )
    assert all(order.index(f"n{a}-POST") < order.index(f"n{b}-PRE") for a, b in links)


def test_max_queued_slows_a_workflow_and_fails_only_what_can_never_fit(shared_lab):
    shared_lab.reload('[users."*"]\nmax_queued = 3')
    job(shared_lab, "ok", "true")
    job(shared_lab, "large", "true", count=3)
    n = dag(shared_lab, "; ".join(f"JOB n{n} ok.sub" for n in range(6)) + "; JOB L large.sub")
    assert "max_queued" in shared_lab.qs("wait", n, status=1).err
    assert Counter(nodes(shared_lab, n).values()) == {"done": 6, "failed": 1}


def test_only_the_owners_open_step_takes_a_submission(campus):
    ada, bob = callers.local(campus, "ada"), callers.local(campus, "bob")
    workflow = {"settings": {"directory": "/"}, "nodes": [{"name": "A", "file": "a.sub"}]}
    n = ada.ok("submit_workflow", {"workflow": workflow, "host": "afar"})["cluster"]

    def step(*results):
        (found,) = until(lambda: ada.ok("steps", {"timeout_s": 1, "results": results})["steps"])
        return {"workflow": n, "ticket": found["ticket"]}

    assert "courier on afar" in json.dumps(ada.ok("why", {"ids": [f"{n}"]}))
    first = step(step())
    assert bob.ok("steps", {"results": [first | {"code": -1001}]})["steps"] == []
    for route in ("jobs", "wait", "why", "workflow_nodes"):
        for name in (f"{n}", f"{n}/A", f"{n}/B"):
            assert bob(route, {"ids": [name]})[1]["cause"] == f"there is no job {n}"
    for action in ("retry", "cancel", "release"):
        assert bob("act", {"action": action, "ids": [f"{n}/A"]})[0] == 409
    assert bob("graph", {"id": f"{n}"})[0] == 409
    body = {"parts": [{"job": {"argv": ["true"], "cwd": "/", "hold": True}}]}
    assert bob("submit", body | {"step": [n, first["ticket"]]})[0] == 409
    assert step() == first
    ada.ok("act", {"action": "retry", "ids": [f"{n}/A"]})
    assert ada("submit", body | {"step": [n, first["ticket"]]})[0] == 409
    body["step"] = [n, step()["ticket"]]
    taken = ada.ok("submit", body | {"key": f"step-{n}"})["cluster"]
    assert ada.ok("submit", body | {"key": f"step-{n}"})["cluster"] == taken
    assert ada("submit", body)[0] == 409
    ada.ok("act", {"action": "cancel", "ids": [f"{n}"]})
    ada.ok("steps", {"results": [step()]})
    assert ada.ok("wait", {"ids": [f"{taken}"]})["counts"]["cancelled"] == 1
    circle = workflow | {"links": [[[0], [0]]]}
    assert "cycle: A -> A" in ada("submit_workflow", {"workflow": circle})[1]["cause"]
