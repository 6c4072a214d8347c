"""Every route of a real qm, called by an ordinary user with spoilt bodies and spoilt HTTP."""

import contextlib
import json
from collections import Counter

import pytest

from qyard.client.http import exchange
from qyard.manager import requests
from qyard.manager.openapi.operations import OPERATIONS
from qyard.model.states import Action
from tests.fuzz import jobs
from tests.fuzz.nonsense import SCALE, Nonsense
from tests.live import callers
from tests.live.stand_ins import Node
from tests.live.test_every_route import ABOUT_A_JOB, ABOUT_NO_JOB

NODES = [{"name": "A", "noop": True}, {"name": "B", "file": "b.sub", "retries": 1}]
WORKFLOW = {"workflow": {"settings": {"directory": "/nonexistent"}, "nodes": NODES}, "courier": "c"}
PIECES = [b"\r\n", b"\0", b"\xff", b"%", b"?a=%zz&", b"//", b"[", b"\\ud800", b"9" * 30, b" ", b"-"]
PIECES += [b"Transfer-Encoding: chunked\r\n", b"Content-Encoding: gzip\r\n", b"[" * 5_000]
PIECES += [b"Expect: 100-continue\r\n", b"Connection: upgrade\r\nUpgrade: websocket\r\n"]
PIECES += [b"Qyard-Courier: \xff\r\n", b"Content-Length: -1\r\n", b"http://[", b"a" * 9_000]


def a_request(rng, routes, cluster):
    route = rng.choice([*routes, *["/v1/submit"] * 16, *["/v1/act", "/v1/submit_workflow"] * 5])
    rng.numbers = [0, rng.randint(max(1, cluster - 5), cluster)]
    rng.words = [f"{rng.numbers[1]}{more}" for more in ("", "", ".0", ".1-2", "/B", "/*")]
    if route == "/v1/submit":
        body = jobs.submission(rng) | {"after": [{"job": rng.words[0]}] * (rng.random() < 0.2)}
    elif route == "/v1/submit_workflow":
        body = WORKFLOW
    elif route == "/v1/act":
        body = {"action": rng.choice([*Action, "edit", "edit"]), "ids": rng.words[:1]}
    elif route in ABOUT_A_JOB:
        body = rng.choice(ABOUT_A_JOB[route](rng.numbers[1], 1))
    else:
        body = ABOUT_NO_JOB.get(route, {})
    operation = OPERATIONS.get(route.removeprefix("/v1/"))
    body = rng.spoil(body, (operation and operation.takes) or requests.Query)
    if route in ("/v1/output", "/v1/exec") and body.get("id") in rng.words:
        body["id"] = "1.0"  # Which has ended. For a running one it would wait for the node.
    return route, body


@pytest.mark.parametrize("seed", range(SCALE))
def test_every_body_gets_an_answer_or_a_cause(lab, seed):
    rng, ada = Nonsense(seed, is_json=True, spared=["timeout_s"]), _ada(lab)
    routes, statuses = sorted(ada.ok("routes")["routes"]), Counter()
    cluster = ada.ok("submit", jobs.submission(rng))["cluster"]
    sock, node = ada.connect(), Node(lab.node_token, "node")
    with contextlib.closing(node):
        node.register()
        for number in range(1_000):
            route, body = a_request(rng, routes, cluster)
            data = json.dumps(body).encode() + b"\nx" * (route == "/v1/upload")
            data = rng.garble(data, PIECES) if rng.random() < 0.05 else data
            response = exchange(sock, route + "?a=%zz" * (number % 9 == 0), data, ada.bearer, "c")
            statuses[response.status] += 1
            assert response.status < 500, (route, data[:2_000])
            if response.status != 200:
                assert json.loads(response.body)["cause"]
            elif "submit" in route:
                cluster = json.loads(response.body).get("cluster", cluster)
            if response.headers.get("connection") == "close":
                sock.close()
                sock = ada.connect()
            if number % 10 == 0:
                node.work()
    sock.close()
    assert statuses[200] > 200 and statuses[400] > 100, statuses
    lab.qm.kill()
    lab.qm.wait()
    lab.serve()
    assert ada.ok("submissions", {"ids": [str(cluster)]})["submissions"]


@pytest.mark.parametrize("seed", range(SCALE))
def test_spoilt_http_is_refused_and_leaves_nothing_in_the_log(lab, seed):
    rng, ada, statuses = Nonsense(seed), _ada(lab), Counter()
    ada.ok("whoami")
    log = lab.log("qm")
    for _ in range(150):
        route = rng.choice(["/v1/jobs", "/v1/submit", "/v1/login", "/pilot/about", "/node/upload"])
        framing, body = rng.choice(
            [("Content-Length: 2", "{}"), ("Transfer-Encoding: chunked", "2\r\n{}\r\n0\r\n\r\n")]
        )
        lines = [f"POST {route} HTTP/1.1", "Host: qm", f"Authorization: Bearer {ada.bearer}"]
        lines = [line.encode() + b"\r\n" for line in (*lines, "Connection: close", framing, "")]
        lines.append(body.encode())
        place = rng.randrange(len(lines))
        lines[place] = rng.choice(
            [rng.garble(lines[place], PIECES), rng.choice(PIECES) + lines[place]]
        )
        with ada.connect() as sock, contextlib.suppress(OSError):
            sock.sendall(b"".join(lines))
            sock.settimeout(0.05)  # Much of it is the mere beginning of a request.
            statuses[sock.recv(12)[9:]] += 1
    assert not statuses[b"500"], statuses
    with ada.connect() as sock:
        sock.sendall(b"POST /v1/jobs HTTP/1.1\r\nContent-Length: x\r\n\r\n")
        assert sock.recv(12)[9:] == b"400"
    assert ada.ok("whoami") and lab.log("qm") == log


def _ada(lab):
    return callers.holding(lab, lab.token("--user", "ada"))
