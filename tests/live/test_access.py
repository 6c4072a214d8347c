"""Nobody without a credential gets in, and nobody with one gets at another's jobs."""

import contextlib
import getpass
import json
import socket
import ssl

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from qyard.client.http import exchange
from qyard.model import messages
from qyard.wire import packets, tls
from qyard.wire.tokens import read_token
from tests.live.rig import User, kill_and_wait, until

ROUTES = ["submit", "act", "jobs", "submissions", "wait", "harvest", "output", "nodes", "forget"]


def post(token, route, body, bearer):
    plain = socket.create_connection(token.addresses[0])
    with tls.client_context(tls.HTTP).wrap_socket(plain) as sock:
        return exchange(sock, f"/v1/{route}", json.dumps(body).encode(), bearer)


def test_every_route_needs_a_users_token(lab):
    node, user = read_token(str(lab.node_token), "node"), lab.token("--user", "ada")
    ada = read_token(str(user), "user")
    assert post(ada, "jobs", {}, str(ada)).status == 200
    forged = read_token(str(user), "user")
    forged.key = bytes(32)
    for bearer in ("", str(node), str(forged), "zz"):
        assert {post(ada, route, {}, bearer).status for route in ROUTES} == {401}
    lab.run("qm", "token", lab.pool, "revoke", "ada")
    assert "revoked" in lab.qs("jobs", "--pool", user, status=1).err


def test_a_user_sees_and_touches_only_their_own_jobs(lab, tmp_path):
    lab.join("node")
    lab.join("adas", token=lab.token("--node", "pilot", "--owner", "ada"))
    tokens = {name: lab.token("--user", name) for name in ("ada", "bob")}
    cluster = lab.sh("echo secret", "--pool", tokens["ada"], "--wait", "--on", "adas", "--key", "k")
    with contextlib.closing(User(tmp_path / "bob")) as bob:
        bob.qs("login", "--token", tokens["bob"])
        for command in ("jobs", "logs", "wait", "status", "cancel", "hold", "release", "retry"):
            assert "there is no job" in bob.qs(command, cluster, status=1).err
        assert bob.jobs("--all") == []
        own = bob.qs("submit", "--key", "k", "--on", "adas", "--", "true")
        assert own.out.strip() != cluster and "reserved for another user" in own.err
        assert bob.job("last")["Owner"] == "bob"
    bearer = read_token(str(tokens["bob"]), "user")
    harvest = {"cluster": int(cluster), "awaited": [[0, 1]]}
    for route, body in (
        ("harvest", harvest),
        ("output", {"id": cluster}),
        ("forget", {"name": "node"}),
    ):
        assert post(bearer, route, body, str(bearer)).status == 409


def test_a_name_is_bound_to_its_first_key_until_it_is_forgotten(lab):
    first = lab.join("node")
    assert "may still be running" in lab.run("qm", "forget", lab.pool, "node", status=1).err
    first.terminate()
    first.wait()
    impostor = (
        "qd",
        "--single-user",
        "--join",
        lab.node_token,
        "--dir",
        lab.root / "other",
        "--name",
        "node",
    )
    assert "belongs to another node" in lab.run(*impostor, status=1).err
    lab.run("qm", "forget", lab.pool, "node")
    lab.daemon("other", *impostor)
    until(lambda: "node" in lab.nodes())


def test_expired_and_revoked_tokens_are_refused_by_name(make_lab):
    lab = make_lab(lease="4s")
    expired = lab.token("--node", "old", "--expires", "0s")
    until(lambda: "expired" in lab.run("qm", "token", lab.pool, "list").out)
    assert (
        "expired" in lab.run("qd", "--single-user", "--join", expired, "--dir", "d", status=1).err
    )
    qd = lab.join("node")
    lab.run("qm", "token", lab.pool, "revoke", "lab")
    assert qd.wait(30) == 1 and "revoked" in lab.log("node")


def test_a_node_whose_token_has_expired_keeps_its_jobs_through_a_restart(lab, gate):
    lab.join("node", token=lab.token("--node", "brief", "--expires", "5s"))
    cluster = lab.sh(f"touch began; {gate.wait}")
    until((lab.cwd / "began").exists)
    until(lambda: "expired" in lab.run("qm", "token", lab.pool, "list").out)
    kill_and_wait(lab.qm.pid)
    lab.serve()
    until(lambda: lab.nodes()["node"]["State"] == "busy")
    gate.open()
    lab.qs("wait", cluster)
    assert lab.job(cluster)["NumJobStarts"] == 1


def test_a_token_file_is_private_whatever_the_umask(lab):
    lab.run("sh", "-c", f"umask 022; qm token {lab.pool} --user ada > t")
    assert (lab.cwd / "t").stat().st_mode & 0o777 == 0o600


def test_a_token_is_good_for_its_own_pool_only(lab):
    lab.run("qm", "init", "other", "--listen", "127.0.0.1:0", "--user", getpass.getuser())
    (lab.cwd / "t").write_text(lab.run("qm", "token", "other", "--user", "ada").out)
    host, port = read_token(str(lab.node_token), "node").addresses[0]
    assert "not the pool" in lab.qs("login", f"{host}:{port}", "--token", "t", status=1).err
    assert "not a user token" in lab.qs("login", "--token", lab.node_token, status=2).err


@pytest.fixture
def wire(lab):
    """A stand-in node's socket, connected to a real qm."""
    token = read_token(str(lab.node_token), "node")
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.settimeout(30)
        sock.connect(token.addresses[0])
        yield sock, token


def answers_before_a_probe(sock):
    """qm answers in order, so whatever it has to say comes before this."""
    sock.send(packets.probe())
    return list(iter(lambda: sock.recv(2000), packets.unknown(packets.NO_SESSION)))


def test_a_session_counts_only_when_it_speaks_and_nothing_can_be_replayed(lab, wire):
    sock, token = wire
    greeting = packets.Greeting(token, "stand-in", Ed25519PrivateKey.generate())
    sock.send(greeting.packet)
    session, refusal = greeting.read_welcome(sock.recv(2000))
    assert not refusal and lab.nodes() == {}

    holdings, profile = messages.Holdings("i", (), ()), messages.Profile("[]", {"cpus": 1})
    heartbeat = session.seal(messages.Heartbeat(1, 1, profile, holdings))
    sock.send(heartbeat)
    assert session.open(sock.recv(2000)) and list(lab.nodes()) == ["stand-in"]

    later_kind, later_fields = session.seal([99, "new"]), [1, 2, 1, None, None, "new"]
    tampered = session.seal(messages.Goodbye())[:-1] + b"?"
    for packet in (heartbeat, tampered, later_kind, b"", b"\1", b"\1\1" + bytes(200), bytes(5000)):
        sock.send(packet)
    assert answers_before_a_probe(sock) == []
    sock.send(greeting.packet)  # A replayed hello gets an answer, and displaces nobody.
    assert packets.kind_of(sock.recv(2000)) == packets.WELCOME
    sock.send(session.seal(later_fields))
    assert session.open(sock.recv(2000))


def test_a_wrong_key_gets_no_answer(wire):
    sock, token = wire
    token.key = bytes(32)
    sock.send(packets.Greeting(token, "stand-in", Ed25519PrivateKey.generate()).packet)
    assert answers_before_a_probe(sock) == []


def test_connections_beyond_the_cap_wait_their_turn(make_lab):
    lab = make_lab(prefix=["prlimit", "--nofile=80"])
    token = read_token(str(lab.token("--user", "ada")), "user")
    crowd = [socket.create_connection(token.addresses[0]) for _ in range(200)]
    assert lab.jobs() == []
    for sock in crowd:
        sock.close()
    assert post(token, "jobs", {}, str(token)).status == 200
    assert "Too many open files" not in lab.log("qm")


def test_malformed_requests_are_refused_and_qm_lives(lab):
    token = read_token(str(lab.token("--user", "ada")), "user")
    job = {"argv": ["true"], "cwd": "/"}
    bad = [
        {"parts": []},
        {"parts": [{"job": job | {"argv": [["a", "item", ""]]}}]},
        {"parts": [{"job": job | {"argv": ["a\0"]}}]},
        {"parts": [{"job": job | {"requests": {}}}]},
        {"parts": [{"job": job, "array": [[0, 5, 0]]}]},
        {"parts": [{"job": job, "items": ["a"], "columns": [[]]}]},
        {"parts": [{"job": job | {"env": {"A=B": ""}}}]},
        {"parts": [{"job": job, "array": [[0, 5, 10**30]]}]},
        {
            "parts": [{"job": job}],
            "callback": {"secret": "", "host": "", "addresses": [["", 10**30]]},
        },
        {"parts": [{"job": job | {"memory": "1G"}}]},
        {"parts": [{"job": job | {"attrs": {"HoldReason": "1"}}}]},
        [],
    ]
    misspelt = post(token, "act", {"action": "cancel", "ids": ["1"], "wher": "false"}, str(token))
    assert misspelt.status == 400 and b"did you mean where" in misspelt.body
    assert {post(token, "submit", body, str(token)).status for body in bad} == {400}
    with socket.create_connection(token.addresses[0]) as plain:
        plain.sendall(b"GET / HTTP/1.1\r\n\r\n")
        with contextlib.suppress(ConnectionResetError, ssl.SSLError):
            assert b"HTTP" not in plain.recv(100)
    assert lab.jobs("--all") == []
