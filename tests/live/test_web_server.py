"""qs web without a browser: whom it lets in, what it passes on, and the ends of outputs."""

import os
import signal
import socket
import subprocess

import psutil
import pytest

from qyard.web.tails import WINDOW_BYTES
from tests.data import need
from tests.live.browser import Web, start_web
from tests.live.rig import lines, until


@pytest.fixture(scope="module")
def web(_shared_lab):
    words, place = ("qs", "web", "--no-open"), {"env": _shared_lab.env, "cwd": _shared_lab.root}
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **place) as qs:
        try:
            yield Web(qs).enter()
        finally:
            qs.terminate()
        assert b"Traceback" not in qs.stderr.read()


def test_it_listens_on_loopback_and_a_link_works_once(web):
    sockets = psutil.Process(web.process.pid).net_connections()
    assert [one.laddr.ip for one in sockets if one.status == "LISTEN"] == ["127.0.0.1"]
    token = web.link().partition("#token=")[2]
    assert web.post("/api/whoami", headers={"Qyard-Key": token})[0] == 401
    assert web.post("/open", {"token": token[:-1]})[0] == 401
    status, answer = web.post("/open", {"token": token})
    assert status == 200 and answer["key"] != web.key
    assert web.post("/open", {"token": token})[0] == 401
    assert web.post("/api/whoami", headers={"Qyard-Key": answer["key"]})[0] == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Qyard-Key": None}, 401),
        ({"Qyard-Key": "\xff"}, 401),
        ({"Origin": None}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Host": "other.test", "Origin": "http://other.test"}, 403),
        ({"Host": "localhost.other.test", "Origin": "http://localhost.other.test"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # Through ssh -L.
    ],
)
def test_only_the_page_with_its_key_is_served(web, headers, status):
    assert web.post("/api/whoami", headers=headers)[0] == status


def test_files_come_with_a_strict_policy_and_no_others_do(web):
    status, headers, _ = web.send("GET", "/", headers={"Origin": None, "Qyard-Key": None})
    policy = headers["Content-Security-Policy"]
    assert status == 200 and "default-src 'none'" in policy and "unsafe" not in policy
    assert web.send("GET", "/", headers={"Host": "other.test", "Origin": None})[0] == 403
    for path in ("/../server.py", "/views/../../server.py", "/views", "/api/whoami", "/%00"):
        assert web.send("GET", path)[0] == 404


def test_it_can_do_less_than_its_user(shared_lab, web):
    job = shared_lab.submit("--hold", "--", "true")
    for route in ("submit", "exec", "drain", "logout", "add_pilots", "../v1/submit"):
        assert web.post(f"/api/{route}")[0] == 404
    for deed in (
        {"action": "edit", "id": job},
        {"action": "retry", "id": job, "attributes": {"JobPrio": "5"}},
        {"action": "cancel", "id": job, "where": "true"},
        {"action": "cancel", "id": ""},
        {"action": "cancel"},
    ):
        assert web.post("/api/act", deed)[0] == 400
    assert shared_lab.states(job) == ["held"]


def test_it_has_the_rights_of_its_user(shared_lab, web):
    theirs = shared_lab.submit("--hold", "--", "true")
    token = shared_lab.token("--user", "webber")
    bob = start_web(shared_lab, "--pool", token).enter()
    assert bob.ok("whoami")["user"] == "webber" and bob.ok("summaries")["submissions"] == []
    assert bob.post("/api/whoami", headers={"Qyard-Key": web.key})[0] == 401
    for call, body in (("act", {"action": "cancel"}), ("tail", {}), ("summaries", {})):
        status, answer = bob.post(f"/api/{call}", body | {"id": theirs})
        assert (status, answer["cause"]) == (409, f"there is no job {theirs}")

    his = shared_lab.submit("--pool", token, "--hold", "--stdout", "out", "--", "true")
    assert "only its owner" in web.post("/api/tail", {"id": his})[1]["cause"]

    with socket.create_connection(bob.host.split(":")) as garbled:
        garbled.sendall(b"\x16\x03\x01 no HTTP\r\n\r\n")
        assert b" 400 " in garbled.recv(100)
    with socket.create_connection(bob.host.split(":")):  # An open connection does not keep it.
        bob.process.send_signal(signal.SIGINT)
        assert b"Traceback" not in bob.process.communicate(timeout=60)[1]
    assert bob.process.returncode == 130


@pytest.mark.parametrize("call", ["jobs", "sites", "act", "tail"])
def test_bad_bodies_are_refused_by_name(web, call):
    too_large, too_deep = b'{"id": "%s"}' % (b"1" * 70_000), b'{"a":' * 9_000
    for body in (b"", b"[]", b"{", b'{"id": "\xff"}', b'{"idd": 1}', too_large, too_deep):
        status, _, answer = web.send("POST", f"/api/{call}", body)
        assert status == 400 and b"the request" in answer.replace(b"a request", b"the request")


def test_a_port_that_is_taken_or_impossible(shared_lab, web):
    port = web.host.partition(":")[2]
    assert "already in use" in shared_lab.qs("web", "--port", port, status=1).err
    assert "65535" in shared_lab.qs("web", "--port", "70000", status=2).err


def test_the_link_on_a_browsers_command_line_is_of_no_use_to_others(shared_lab, tmp_path):
    need(os.geteuid() == 0, "root")
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" >{tmp_path}/opened\n')
    browser.chmod(0o755)
    web = Web(shared_lab.start("qs", "web", env={"BROWSER": str(browser)}))
    try:
        (link,) = until(lambda: lines(tmp_path / "opened"))
        opening = {"token": link.partition("#token=")[2]}
        web.post("/open", {"token": ""})  # So that nothing is left to be imported.
        os.seteuid(65_534)
        try:
            assert web.post("/open", opening)[0] == 401
        finally:
            os.seteuid(0)
        assert [web.post("/open", opening)[0] for _ in range(2)] == [200, 401]
    finally:
        web.process.terminate()


def test_the_end_of_a_long_output_while_it_runs_and_afterwards(shared_lab, web, gate):
    job = shared_lab.sh(f"seq 400000; {gate.wait}; echo the end")
    size = sum(len(f"{n}\n") for n in range(1, 400_001))
    running = until(lambda: (tail := web.ok("tail", id=job))["size"] == size and tail)
    numbers = [*map(int, running["text"].split())]
    assert numbers == [*range(numbers[0], 400_001)] and not running["is_whole"]
    assert WINDOW_BYTES - 8 <= len(running["text"]) <= WINDOW_BYTES
    gate.open()
    shared_lab.qs("wait", job)
    assert web.ok("tail", id=job, size=size)["text"].endswith("400000\nthe end\n")


def test_outputs_that_go_to_files(shared_lab, web):
    (path := shared_lab.cwd / "out").write_text("of an earlier job\n")
    named = shared_lab.sh("echo new", "--hold", "--stdout", "out", "--stderr", "none")
    carried = shared_lab.sh("echo carried", "--sandbox", "--stdout", "back")
    assert web.ok("tail", id=named)["text"] == ""
    assert web.ok("act", action="release", id=named)["count"] == 1
    shared_lab.qs("wait", named, carried)
    assert web.ok("tail", id=named) == {
        "text": "new\n",
        "size": 4,
        "is_whole": True,
        "path": str(path),
    }
    assert web.ok("tail", id=carried)["text"] == "carried\n"
    assert "discarded" in web.post("/api/tail", {"id": named, "stderr": True})[1]["cause"]
    path.unlink()
    assert "No such file" in web.post("/api/tail", {"id": named})[1]["cause"]
    os.mkfifo(path)
    assert "not a plain file" in web.post("/api/tail", {"id": named})[1]["cause"]
