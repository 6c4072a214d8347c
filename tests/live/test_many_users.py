"""Local users, admins, revocation and limits, with real accounts."""

import contextlib
import json
import os
import signal

import pytest

from qyard.wire.tokens import read_token
from tests.live import callers
from tests.live.rig import PIPE, Lab, is_alive, kill_and_wait, until

TELL_PID = ("sh", "-c", "echo $$; exec cat")
HELD = {"parts": [{"job": {"argv": ["true"], "cwd": "/", "hold": True}}]}


@pytest.fixture
def campus(campus):
    yield campus
    campus.reload()


@contextlib.contextmanager
def waiting(caller):
    """A request that the manager is sitting on. It gives a function that reads the answer."""
    ids = [str(caller.ok("submit", HELD)["cluster"])]
    body = json.dumps({"ids": ids, "timeout_s": 60})
    head = f"POST /v1/wait HTTP/1.1\r\nHost: qm\r\nContent-Length: {len(body)}\r\n"
    head += f"Authorization: Bearer {caller.bearer}\r\n" * bool(caller.bearer)
    with caller.connect() as sock, caller.connect() as other:
        assert caller.ask(sock, "whoami")[0] == 200
        sock.sendall(f"{head}\r\n{body}".encode())
        assert caller.ask(other, "jobs", {"ids": ids})[0] == 200
        yield lambda: b"".join(iter(lambda: sock.recv(4096), b"")).decode()


def revoke(lab, token):
    lab.run("qm", "token", lab.pool, "revoke", read_token(str(token), "user").id.hex())


def attach(user, *options):
    run = user.start("qs", "run", *options, "--", *TELL_PID, stdin=PIPE)
    return run, int(run.stdout.readline())


def test_plain_qs_works_for_a_local_user_who_has_set_up_nothing(campus):
    (folder := campus.accounts.directory()).joinpath("pool").write_text(f"{campus.pool}\n")
    with contextlib.closing(campus.accounts.user("cyd", QYARD_CONFIG_DIR=str(folder))) as cyd:
        assert cyd.qs("run", "--", "id", "-un").out == "cyd\n"
        cyd.sh("id -un > who", "--output", "who", "--wait")
        assert (cyd.cwd / "who").read_text() == "cyd\n"
        assert cyd.qs("whoami").out == f"cyd in the pool at {campus.pool}\n"
        assert cyd.pids()["qm"] is None
        assert "only the pool's admin" in cyd.run("qm", "drain", campus.pool, "node", status=1).err
        assert "only root" in cyd.run("qm", "token", campus.pool, "--user", "ada", status=1).err
        campus.reload("[access]\nlocal_users = false")
        assert "only with a token" in cyd.qs("jobs", status=1).err


def test_admins_are_named_by_user_by_group_or_by_their_token(campus):
    job = [str(callers.local(campus, "passwordless").ok("submit", HELD)["cluster"])]
    admin_token = campus.token("--user", "ops", "--admin")
    everybody = {name: callers.local(campus, name) for name in ("ada", "bob", "cyd")}
    everybody |= {"ops": callers.holding(campus, admin_token)}
    everybody |= {"cyd's token": callers.holding(campus, campus.token("--user", "cyd"))}
    for admins, expected in (
        ([], {"ops"}),
        (["bob"], {"ops", "bob"}),
        (["@physics"], {"ops", "ada", "cyd", "cyd's token"}),
        (["physics", "@nosuchgroup"], {"ops"}),
    ):
        campus.reload(f"[access]\nadmins = {json.dumps(admins)}")
        for name, caller in everybody.items():
            may = name in expected
            assert caller.ok("whoami")["admin"] == may
            assert (caller("jobs", {"ids": job})[0] == 200) == may
            assert (caller("drain", {"names": ["node"], "drained": False})[0] == 200) == may
    campus.run("qm", "boost", admin_token, *job)
    assert everybody["ops"].ok("act", {"action": "cancel", "ids": job})["count"] == 1


def test_a_revoked_token_loses_its_waits_connections_and_streams_and_no_other_does(campus):
    ada, spare = campus.member("ada"), campus.token("--user", "ada")
    token = campus.token("--user", "ada")
    token.chmod(0o644)
    doomed, job = attach(ada, "--pool", token)
    doomed.send_signal(signal.SIGSTOP)  # Or it would end the job by leaving.
    spared, _ = attach(ada)
    caller = callers.holding(campus, token)
    with waiting(caller) as answer, caller.connect() as idle:
        assert caller.ask(idle, "whoami")[0] == 200
        revoke(campus, token)
        assert "its token was revoked" in answer()
        assert idle.recv(1) == b""
    until(lambda: not is_alive(job))
    assert callers.holding(campus, spare)("whoami")[0] == 200
    assert spared.communicate(b"still here", 60)[0] == b"still here"


def test_a_revoked_token_loses_its_command_inside_a_job_that_runs_on(campus):
    ada, token = campus.member("ada"), campus.token("--user", "ada")
    token.chmod(0o644)
    run, _ = attach(ada)
    until(lambda: ada.states("last") == ["running"])
    shell = ada.start("qs", "exec", "--pool", token, "last", "--", *TELL_PID, stdin=PIPE)
    command = int(shell.stdout.readline())
    shell.send_signal(signal.SIGSTOP)
    revoke(campus, token)
    until(lambda: not is_alive(command))
    assert ada.qs("exec", "last", "--", "sh", "-c", "sleep 1.5; echo in").out == "in\n"
    assert run.communicate(b"still here", 60)[0] == b"still here"


def test_a_ban_or_a_lost_role_ends_what_is_open(campus):
    campus.reload('[access]\nadmins = ["cyd"]')
    _, job = attach(campus.member("bob"), "--pool", campus.pool)
    bob, cyd = (callers.local(campus, name) for name in ("bob", "cyd"))
    with waiting(bob) as his_answer, waiting(cyd) as her_answer:
        campus.reload('[access]\nbanned = ["@bob"]')
        assert "bob is banned" in his_answer()
        assert "no longer an admin" in her_answer()
    until(lambda: not is_alive(job))
    assert "banned" in campus.member("bob").qs("jobs", status=1).err
    assert cyd("whoami")[0] == 200


def test_a_wait_ends_when_its_token_expires(campus):
    token = campus.token("--user", "ada", "--expires", "4s")
    with waiting(callers.holding(campus, token)) as answer:
        assert "expired" in answer()


def test_a_revoked_node_is_out_before_the_command_returns_and_ends_its_jobs(lab):
    qd = lab.join("node")
    _, job = attach(lab)
    qd.send_signal(signal.SIGSTOP)  # So that no heartbeat can be what does it.
    lab.run("qm", "token", lab.pool, "revoke", "lab")
    assert lab.nodes()["node"]["State"] == "silent"
    qd.send_signal(signal.SIGCONT)
    assert qd.wait(60) == 1 and "revoked" in lab.log("node")
    until(lambda: not is_alive(job))


def test_a_token_revoked_while_qm_is_down_loses_its_streams_at_the_start(lab):
    lab.join("node")
    run, job = attach(lab, "--pool", lab.token("--user", "ada"))
    run.send_signal(signal.SIGSTOP)
    kill_and_wait(lab.qm.pid)
    lab.run("qm", "token", lab.pool, "revoke", "ada")
    lab.serve()
    until(lambda: not is_alive(job))


def test_max_queued_counts_live_jobs_and_retries(campus):
    campus.reload('[users."*"]\nmax_queued = 3\n[users.bob]\nmax_queued = 10')
    ada, bob = campus.member("ada"), campus.member("bob")
    failed = ada.submit("--", "false")
    ada.qs("wait", failed, status=1)
    three = ("--hold", "--array", "1-3", "--key", "three", "--", "true")
    held = ada.submit(*three)
    assert ada.submit(*three) == held
    refusal = "ada has 3 in the queue, and 1 more would pass max_queued, which is 3 jobs"
    assert refusal in ada.qs("submit", "--", "true", status=1).err
    assert refusal in ada.qs("retry", failed, status=1).err
    bob.submit("--hold", "--array", "1-10", "--", "true")
    ada.qs("cancel", f"{held}.0")
    assert "2 more" in ada.qs("submit", "--array", "1-2", "--", "true", status=1).err
    ada.submit("--hold", "--", "true")


def test_max_connections_spans_a_users_credentials_and_spares_others(campus):
    campus.reload('[users."*"]\nmax_connections = 2')
    peer = callers.local(campus, "passwordless")
    token = callers.holding(campus, campus.token("--user", "passwordless"))
    with peer.connect() as first, token.connect() as second:
        for _ in range(3):
            assert peer.ask(first, "whoami")[0] == token.ask(second, "whoami")[0] == 200
        status, answer = token("whoami")
        assert status == 429 and "max_connections, which is 2" in answer["cause"]
        assert callers.local(campus, "expired")("whoami")[0] == 200
    until(lambda: token("whoami")[0] == 200)


def test_a_users_own_quota_lies_over_the_spools(campus):
    campus.reload('[spool]\nquota = "1M"\n[users.bob]\nquota = "10M"')
    for name, status in (("ada", 1), ("bob", 0)):
        user = campus.member(name)
        (user.cwd / "large").write_bytes(os.urandom(2 << 20))
        said = user.qs("submit", "--hold", "--input", "large", "--", "true", status=status).err
        assert ("quota" in said) == bool(status)


def test_one_local_user_cannot_take_all_of_the_sockets_places(accounts):
    root = accounts.directory()
    prefix = [*accounts.as_root, "prlimit", "--nofile=80"]
    with (
        contextlib.closing(Lab(root, prefix=prefix, drops_root=True)) as lab,
        contextlib.ExitStack() as stack,
    ):
        crowd = [stack.enter_context(callers.local(lab, "bob").connect()) for _ in range(20)]
        assert callers.local(lab, "ada")("whoami")[0] == 200
        crowd[0].setblocking(False)
        with pytest.raises(BlockingIOError):  # So she did not have to wait for it to time out.
            crowd[0].recv(1)
        assert crowd[-1].recv(1) == b""
