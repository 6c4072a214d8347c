"""--after."""

import json

import pytest

import qyard
from tests.live.rig import kill_and_wait, lines, until


def why(user, job):
    return json.loads(user.qs("why", "--json", job).out)[0]


@pytest.mark.parametrize("code", [0, 1])
def test_each_condition_lets_the_job_run_or_fails_it(user, gate, code):
    first = user.sh(f"{gate.wait}; echo first >> order; exit {code}")
    later = {
        on: user.sh("echo later >> order", "--after", first + on) for on in ("", ":failure", ":any")
    }
    user.qs("wait", user.sh("true", "--after", f"{first}:start"))
    assert [user.states(job) for job in later.values()] == [["waiting"]] * 3
    assert why(user, later[""])["reason"] == f"it waits for {first} to succeed (running)"
    assert user.qs("status", later[""]).out == "running\n"
    gate.open()
    user.qs("wait", *later.values(), status=1)
    doomed = later.pop("" if code else ":failure")
    assert [user.states(job) for job in later.values()] == [["done"]] * 2
    assert lines(user.cwd / "order") == ["first", "later", "later"]
    assert (user.job(doomed)["FailureCause"], user.job(doomed)["NumJobStarts"]) == ("dependency", 0)
    assert f"it needed {first} to" in why(user, doomed)["reason"]
    assert user.qs("logs", doomed).out == ""


def test_a_failure_runs_down_a_chain_and_a_retry_mends_it(user):
    chain = [user.sh("test -e mended")]
    for number in range(3):
        chain.append(user.sh(f"echo {number} >> order", "--after", "last"))
    assert f"qs why {chain[-1]}" in user.qs("wait", chain[-1], status=1).err
    assert why(user, chain[1])["notes"] == [
        f"qs retry {chain[0]} {chain[1]}.0 tries them all again"
    ]
    assert user.qs("run", "--after", chain[0], "--", "true", status=1).err.count("dependency") == 1
    (user.cwd / "mended").touch()
    user.qs("retry", *chain)
    user.qs("wait", *chain)
    assert lines(user.cwd / "order") == ["0", "1", "2"]


def test_item_by_item_no_job_waits_for_another_items(user, gate):
    script = f"case {{}} in 2) {gate.wait};; 3) exit 1;; esac; echo made > {{}}.txt"
    first = user.sh(script, "--array", "1-4")
    second = user.sh("cat {}.txt", "--array", "4,3,2", "--after", f"{first}:each")
    until(lambda: user.states(second) == ["done", "failed", "waiting"])
    assert why(user, f"{second}.2")["reason"] == f"it waits for {first}.1 to succeed (running)"
    gate.open()
    user.qs("wait", f"{second}.2")


def test_outputs_are_at_home_before_the_next_job_starts(user):
    first = user.sh("head -c 20000000 /dev/zero > big", "--output", "big")
    assert user.qs("run", "--after", first, "--", "wc", "-c", "big").out == "20000000 big\n"


def test_a_cancelled_job_has_gone_before_its_successor_starts(user):
    first = user.sh("trap 'sleep 0.5; touch tidied; exit' TERM; touch began; sleep 600 & wait")
    second = user.sh("test -e tidied", "--after", f"{first}:any")
    until((user.cwd / "began").exists)
    user.qs("cancel", first)
    user.qs("wait", second)


def test_waits_survive_the_manager(newcomer):
    user = newcomer
    ended, held = user.sh("false"), user.sh("true", "--hold")
    user.qs("wait", ended, status=1)
    last = user.sh("true", "--after", f"{ended}:failure,{held}")
    kill_and_wait(user.pids()["qm"])
    assert user.states(last) == ["waiting"]
    user.qs("release", held)
    user.qs("wait", last)


def test_from_python(user):
    with qyard.connect(user.home) as pool:
        where = {"cwd": user.cwd, "items": ["a", "b"]}
        made = pool.submit(["touch", "{}"], hold=True, **where)
        moved = pool.submit(["mv", "{}", "{}.old"], after=f"{made.id}:each", **where)
        listed = pool.submit(["ls"], after=[made.jobs()[0], moved], cwd=user.cwd)
        assert listed.jobs()[0].ad["After"] == f"{made.id}.0,{moved.id}"
        made.release()
        assert listed.wait(60)
        assert listed.jobs()[0].stdout().split() == [b"a.old", b"b.old"]


@pytest.mark.parametrize(
    ("after", "status", "said"),
    [
        ("999999", 1, "there is no job 999999"),
        ("1:falure", 2, "did you mean"),
        ("", 2, "is not a dependency"),
        ("last.0:each", 2, "is one job"),
    ],
)
def test_a_wrong_dependency_is_refused(user, after, status, said):
    user.sh("true")
    assert said in user.qs("submit", "--after", after, "--", "true", status=status).err
