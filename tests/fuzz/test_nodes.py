"""A real qm, and registered nodes and sites that talk nonsense about real jobs."""

import contextlib
import json
from collections import Counter
from typing import get_args

import msgspec
import pytest
from msgspec.structs import replace

from qyard.gazetteer.packing import pack
from qyard.manager import requests
from qyard.model import bulletins, messages
from qyard.model.attempts import Use
from qyard.model.states import State
from tests.fuzz import jobs
from tests.fuzz.nonsense import SCALE, Nonsense
from tests.live import callers
from tests.live.rig import until
from tests.live.stand_ins import PROFILE, Node

SITE = replace(PROFILE, site=messages.SiteTerms(pools=("below",)))
NODE_ROUTES = {
    "/node/download": requests.NodePack,
    "/node/upload": requests.NodePack,
    "/node/inspect": requests.NodeSuspicion,
    "/node/parcel": requests.NodeParcel,
}
DEEP = b"\x97\x07\x90\x90\x90\x90" + b"\x91" * 100_000 + b"\0\0"


def a_bulletin(rng, number):
    body = json.dumps({"Name": "a", "Cpus": 1}).encode()
    held, change = bulletins.Cursor(1, number, number), bulletins.Change("site", number, body)
    update = bulletins.Update("", held, 0, 0, bulletins.Cursor(1), number, (change,))
    note = bulletins.Bulletin(number, pack([rng.spoil(update)]))
    return messages.Note(bulletins.TOPIC, msgspec.msgpack.encode(note))


def babble(rng, node, number):
    """What a good node would say now, much of it spoilt, and something out of the blue."""
    heard = node.beat()
    assigned = [one for m in heard if isinstance(m, messages.Assign) for one in m.attempts]
    rng.numbers = [*rng.numbers, *(one.serial for one in assigned)][-12:]  # Of both nodes.
    serial = rng.choice(rng.numbers)
    for answer in node.answers_to(heard):
        yield from (rng.spoil(answer) for _ in range(rng.randrange(3)))
        yield from [answer] * (rng.random() < 0.8)
    node.version += (is_new := rng.random() < 0.2)
    pauses = (messages.Pause(serial, 1, rng.random() < 0.5),)
    yield rng.spoil(replace(node.heartbeat(), pauses=pauses, version=node.version - 1 + is_new))
    yield rng.spoil(messages.Usage((Use(serial, 1, 1, 1, 1, 1),)))
    yield rng.spoil(messages.OutputChunk(serial, 0, 0, b"x", last=True))
    yield a_bulletin(rng, number)
    yield rng.invent(
        rng.choice([k for k in get_args(messages.Upstream) if k is not messages.Goodbye])
    )
    yield rng.garble(msgspec.msgpack.encode(rng.invent(messages.Upstream)))
    yield from [messages.Goodbye(), DEEP] * (rng.random() < 0.03)


def look_at_everything(ada, sock, cluster):
    ids = {"ids": [str(number) for number in range(max(1, cluster - 3), cluster + 1)]}
    asked = [(route, ids) for route in ("jobs", "submissions", "wait", "outputs")]
    asked += [(route, {}) for route in ("nodes", "shares", "sites", "events", "deliveries")]
    for route, body in asked:
        status, answer = ada.ask(sock, route, body)
        assert status == 200, (route, answer)


@pytest.mark.parametrize("seed", range(SCALE))
def test_qm_outlives_senseless_nodes_and_sites_and_can_read_its_store(lab, seed):
    rng, ada = Nonsense(seed), callers.holding(lab, lab.token("--user", "ada"))
    site = Node(lab.token("--site", "site"), "site", "site", SITE)
    node, asking = Node(lab.node_token, "node"), Nonsense(seed, is_json=True)
    with contextlib.closing(node), contextlib.closing(site), ada.connect() as sock:
        for number in range(90):
            if number % 3 == 0:
                cluster = ada.ask(sock, "submit", jobs.submission(rng))[1]["cluster"]
            for one in (node, site):
                if number % 15 == 0:
                    one.greet()
                    one.version = 1
                    one.send(rng.spoil(one.heartbeat(messages.Holdings("i", (1,), (1,)))))
                    one.register()
                for message in babble(rng, one, number):
                    one.send(message)
            route, asking.numbers = rng.choice([*NODE_ROUTES]), rng.numbers
            body, payload = asking.invent(NODE_ROUTES[route]), b"x" if "upl" in route else None
            assert callers.remote(lab, node.ticket())(route, body, payload)[0] < 500, body
            if number % 5 == 4:
                look_at_everything(ada, sock, cluster)
        node.register()
        node.profile = replace(PROFILE, ad='[Memory = "x"; IsSite = true; Cpus = {}]')
        node.version += 1
        node.beat()
        assert "node" in lab.qs("nodes").out and lab.qs("jobs", "--where", "true").out
    lab.qm.kill()
    lab.qm.wait()
    lab.serve()
    states = Counter(ad["JobState"] for ad in ada.ok("jobs", {"states": [*State]})["jobs"])
    assert states.total() == 90 and states["done"], states
    with contextlib.closing(Node(lab.node_token, "sane")) as sane:
        sane.register()
        bob = callers.holding(lab, lab.token("--user", "bob"))
        ids = [str(bob.ok("submit", {"parts": [{"job": jobs.JOB}], "host": "here"})["cluster"])]
        until(lambda: sane.work() or bob.ok("jobs", {"ids": ids})["jobs"][0]["JobState"] == "done")
