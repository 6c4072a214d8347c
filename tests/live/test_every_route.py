"""Each route in a real manager's table, called by everybody who should get nothing from it."""

import hashlib
import json
import socket
import subprocess

import pytest

from qyard.manager.openapi.operations import OPERATIONS
from qyard.wire import line
from qyard.wire.tokens import read_token
from tests.live import callers
from tests.live.rig import PIPE, until

SECRET = "s3cr3t-of-ada"
CONTENT = f"{SECRET} in a file\n".encode()
DIGEST = hashlib.sha256(CONTENT).hexdigest()
PIECES = [[DIGEST, len(CONTENT), 0, len(CONTENT)]]
ABSENT = 987_654_321
ACTIONS = ("cancel", "hold", "release", "retry", "suspend", "resume")
STATES = ["idle", "running", "suspended", "held", "done", "failed", "cancelled"]
JOB = {"argv": ["true"], "cwd": "/", "hold": True}


def by_id(n, **more):
    return [{"ids": ids, **more} for ids in ([f"{n}"], [f"{n}.0"], [f"{n}.99"], [f" {n} "])]


# For each route that names a job: requests about submission n, whose latest attempt is serial.
ABOUT_A_JOB = {
    "/v1/jobs": lambda n, serial: [*by_id(n), *by_id(n, where="Environment")],
    "/v1/submissions": lambda n, serial: by_id(n),
    "/v1/wait": lambda n, serial: by_id(n, until_relay=True, retry_outputs=True),
    "/v1/harvest": lambda n, serial: [{"cluster": n, "awaited": [[0, 1]]}],
    "/v1/why": lambda n, serial: by_id(n),
    "/v1/failures": lambda n, serial: by_id(n),
    "/v1/holds": lambda n, serial: by_id(n),
    "/v1/workflow_nodes": lambda n, serial: [{"ids": [f"{n}"]}, {"ids": [f"{n}/A"]}],
    "/v1/graph": lambda n, serial: [{"id": f"{n}"}],
    "/v1/summaries": lambda n, serial: [{"id": f"{n}"}],
    "/v1/histograms": lambda n, serial: [{"id": f"{n}"}, {"id": f"{n}.99"}],
    "/v1/attempts": lambda n, serial: [{"id": f"{n}.0"}, {"id": f"{n}.99"}],
    "/v1/outline": lambda n, serial: [{"id": f"{n}"}],
    "/v1/outputs": lambda n, serial: by_id(n),
    "/v1/output": lambda n, serial: [
        {"id": f"{n}.0", "attempt": attempt, "stderr": stderr}
        for attempt in (0, serial)
        for stderr in (False, True)
    ],
    "/v1/short_outputs": lambda n, serial: [{"cluster": n, "procs": [0, 99]}],
    "/v1/download": lambda n, serial: [
        {"cluster": n, "proc": 0, "serial": serial, "pieces": PIECES}
    ],
    "/v1/delivered": lambda n, serial: [
        {"receipts": [{"cluster": n, "proc": 0, "serial": serial}]}
    ],
    "/v1/announced": lambda n, serial: by_id(n),
    "/v1/writing": lambda n, serial: [{"pages": [{"cluster": n, "ticket": "", "sizes": {}}]}],
    "/v1/written": lambda n, serial: [{"pages": [{"cluster": n, "ticket": ""}]}],
    "/v1/exec": lambda n, serial: [
        {"id": f"{n}.0", "argv": ["true"], "callback": {"secret": "s", "host": ""}, **more}
        for more in ({}, {"attempt": serial}, {"attempt": serial, "has_begun": True})
    ],
    "/v1/act": lambda n, serial: [
        *by_id(n, action="edit", attributes={"Touched": "true"}),
        *({"action": action, "ids": [f"{n}"]} for action in ACTIONS),
    ],
}
# Those that name none. The tests below cover what submit and upload can reach.
ABOUT_NO_JOB = {
    "/v1/whoami": {},
    "/v1/logout": {},
    "/v1/routes": {},
    "/v1/terms": {},
    "/v1/appraise": {"samples": {"parts": [{"job": JOB}]}, "key": "only-adas"},
    "/v1/nodes": {},
    "/v1/shares": {},
    "/v1/usage": {},
    "/v1/metrics": {},
    "/v1/openapi.json": {},
    "/v1/sites": {},
    "/v1/changes": {},
    "/v1/history": {},
    "/v1/node_map": {},
    "/v1/node": {"name": "node"},
    "/v1/deliveries": {},
    "/v1/events": {},
    "/v1/submit": {"parts": [{"job": JOB}], "key": "adas-key"},
    "/v1/submit_workflow": {
        "workflow": {"settings": {"directory": "/"}, "nodes": [{"name": "A", "noop": True}]},
        "hold": True,
    },
    "/v1/steps": {},
    "/v1/pilots": {},
    "/v1/add_pilots": {"id": "abc123", "name": "n", "kind": "none", "system": {}},
    "/v1/remove_pilots": {"sources": ["abc123"]},
    "/v1/pilot_sources": {},
    "/v1/pilot_errand": {"source": "abc123"},
    "/v1/upload": {"key": "adas-key", "pieces": []},
}
FOR_ADMINS = {
    "/v1/drain": {"names": ["node"]},
    "/v1/forget": {"name": "node"},
    "/v1/review": {},
}
FOR_NODES = ("/node/download", "/node/inspect", "/node/upload", "/node/parcel")
FOR_ANYONE = ("/v1/login", "/v1/health", "/pilot/about", "/pilot/bundle")  # Two want node tokens.


class Scene:
    """ada has a job in each state, with a secret in all that it has."""

    def __init__(self, campus):
        self.campus, ada = campus, campus.member("ada")
        self.ada = callers.local(campus, "ada")
        (ada.cwd / "data").write_bytes(CONTENT)
        marks = ("--env", f"KEY={SECRET}", "--attr", f'Note="{SECRET}"', "--name", SECRET)
        marks += ("--log", f"{SECRET}.events")
        talk = f"echo {SECRET}; echo {SECRET} >&2"
        files = ("--input", "data", "--output", "copy", "--key", "adas-key")
        self.done = ada.sh(f"{talk}; cp data copy", *marks, *files, "--wait")
        failed = ada.sh(f"{talk}; false", *marks, "--key", "only-adas")
        ada.qs("wait", failed, status=1)
        running = ada.sh(f"{talk}; exec sleep 600", *marks)
        waiting = [ada.sh(talk, *marks, *more) for more in (["--hold"], ["--require", "false"])]
        self.attached = ada.start("qs", "run", *marks, "--", "cat", stdin=PIPE)
        self.say("hello")
        self.foreground = ada.job("last")["ClusterId"]
        until(lambda: ada.states(running) == ada.states("last") == ["running"])
        self.jobs = [*map(int, (self.done, failed, running, *waiting)), self.foreground]
        self.serials = {n: self._serial(n) for n in self.jobs}
        self.before = self.standing()

    def say(self, word):
        self.attached.stdin.write(f"{word}\n".encode())
        self.attached.stdin.flush()
        assert self.attached.stdout.readline().decode() == f"{word}\n"

    def standing(self):
        ads = self.ada.ok("jobs", {"ids": [*map(str, self.jobs)]})["jobs"]
        keys = ("JobState", "Owner", "NumJobStarts", "Touched", "Boosted")
        return [[ad.get(key) for key in keys] for ad in ads]

    def _serial(self, n):
        with self.ada.connect() as sock:
            response = callers.exchange(sock, "/v1/output", json.dumps({"id": f"{n}"}).encode())
        return int(response.headers["qyard-attempt"])


@pytest.fixture(scope="module")
def _scene(_shared_campus):
    yield Scene(_shared_campus)
    _shared_campus.tidy()


@pytest.fixture
def scene(_scene):
    yield _scene
    assert _scene.standing() == _scene.before


@pytest.fixture(scope="module", params=["peer", "token"])
def bob(request, _scene):
    if request.param == "peer":
        return callers.local(_scene.campus, "bob")
    return callers.holding(_scene.campus, _scene.campus.token("--user", "bob"))


def test_every_route_has_a_rule_here(scene):
    """A new route fails this until it is in one of the tables above, which the rest walk."""
    rules = {"user": [*ABOUT_A_JOB, *ABOUT_NO_JOB], "admin": FOR_ADMINS}
    rules |= {"node": FOR_NODES, "anyone": FOR_ANYONE}
    expected = {route: who for who, routes in rules.items() for route in routes}
    assert scene.ada.ok("routes")["routes"] == expected
    assert OPERATIONS.keys() == {path[4:] for path in expected if path.startswith("/v1/")}


def test_without_a_valid_credential_only_login_and_health_answer(scene):
    campus = scene.campus
    forged = read_token(str(campus.token("--user", "gone")), "user")
    revoked, forged.key = str(forged), bytes(32)
    expired = campus.token("--user", "late", "--expires", "0s").read_text().strip()
    until(lambda: callers.remote(campus, expired)("whoami")[0] == 401)
    campus.run("qm", "token", campus.pool, "revoke", "gone")
    bearers = ("", "zz", str(forged), revoked, expired, campus.node_token.read_text().strip())
    strangers = [callers.remote(campus, bearer) for bearer in bearers]
    strangers.append(callers.local(campus, 61_999))  # No account has it.
    for route in scene.ada.ok("routes")["routes"].keys() - FOR_ANYONE:
        assert {stranger(route)[0] for stranger in strangers} == {401}, route


def test_a_user_is_no_admin_and_no_node(scene, bob):
    for route, body in FOR_ADMINS.items():
        status, answer = bob(route, body)
        assert status == 409 and "only the pool's admin" in answer["cause"]
    assert {bob(route)[0] for route in FOR_NODES} == {401}
    boost = {"action": "edit", "where": "true", "changes": {"boosted": True}}
    assert bob("act", boost)[0] == 409


@pytest.mark.parametrize("route", ABOUT_A_JOB)
def test_anothers_job_is_exactly_like_one_that_does_not_exist(scene, bob, route):
    for n, serial in scene.serials.items():
        pairs = zip(ABOUT_A_JOB[route](n, serial), ABOUT_A_JOB[route](ABSENT, serial), strict=True)
        for about_hers, about_none in pairs:
            status, answer = bob(route, about_none)
            assert status == 409 and answer["cause"] == f"there is no job {ABSENT}"
            assert bob(route, about_hers) == (409, answer | {"cause": f"there is no job {n}"})


def test_the_same_requests_do_serve_the_owner(scene):
    n, shown = int(scene.done), {}
    for route, requests in ABOUT_A_JOB.items():
        status, shown[route] = scene.ada(route, requests(n, scene.serials[n])[0])
        assert status == 200 or "no job" not in shown[route]["cause"], route
    for route in ("/v1/jobs", "/v1/submissions", "/v1/harvest", "/v1/output", "/v1/download"):
        assert SECRET in repr(shown[route]), route


def test_the_other_routes_show_nothing_of_her_jobs(scene, bob):
    for route, body in ABOUT_NO_JOB.items():
        status, answer = bob(route, body, b"" if route == "/v1/upload" else None)
        assert status == (409 if route == "/v1/add_pilots" else 200), route  # He is no admin.
        assert SECRET not in repr(answer), route
        assert isinstance(answer, bytes) or not answer.get("has_key")
    assert bob.ok("submit", ABOUT_NO_JOB["/v1/submit"])["cluster"] not in scene.jobs


def test_the_overview_counts_and_names_only_his_own_jobs(scene, bob):
    assert len(scene.ada.ok("node", {"name": "node"})["jobs"]) == 2
    until(lambda: scene.ada.ok("history")["now"]["running"] == 2)
    assert bob.ok("node", {"name": "node"})["jobs"] == []
    his = bob.ok("history")
    assert his["now"]["used_cpus"] == 2 and not any((his["now"]["running"], *his["failed"]))
    for query in ({"limit": 100}, {"limit": 100, "live": True}):
        assert SECRET in repr(scene.ada.ok("summaries", query))
        assert {one["owner"] for one in bob.ok("summaries", query)["submissions"]} <= {"bob"}


def test_no_constraint_page_or_explanation_reaches_her_jobs(scene, bob):
    guess = f'Note == "{SECRET}"'
    assert len(scene.ada.ok("jobs", {"where": guess, "states": STATES})["jobs"]) >= len(scene.jobs)
    for where in (guess, 'Owner == "ada"', f'regexp("{SECRET}", Environment)', "TARGET.Note"):
        for more in ({}, {"states": STATES}, {"states": STATES, "start": [scene.jobs[0], 0]}):
            assert bob.ok("jobs", {"where": where, **more})["jobs"] == []
            assert "ada" not in {o["Owner"] for o in bob.ok("submissions", more)["submissions"]}
        assert bob.ok("nodes", {"where": where})["nodes"] == []
        for action in ACTIONS:
            assert bob.ok("act", {"action": action, "where": where})["count"] == 0
    assert bob.ok("outputs")["outputs"] == []
    prying = JOB | {"hold": False, "requirements": 'TARGET.Note == "x" && Environment == "y"'}
    answer = bob.ok("submit", {"parts": [{"job": prying}]})
    assert SECRET not in repr([answer, bob.ok("why", {"ids": ["last"]})])
    assert bob.ok("act", {"action": "cancel", "where": "true"})["count"] >= 1


def test_her_attempts_and_blobs_are_not_to_be_had_through_a_job_of_his(scene, bob):
    own = bob.ok("submit", {"parts": [{"job": JOB}]})["cluster"]
    for serial in filter(None, scene.serials.values()):
        assert bob("output", {"id": f"{own}", "attempt": serial}) == (200, b"")
        status, answer = bob("download", ABOUT_A_JOB["/v1/download"](own, serial)[0])
        assert status == 409 and SECRET not in repr(answer)

    def naming(digest):
        entry = {"path": "data", "digest": digest, "size": len(CONTENT)}
        return {"parts": [{"job": JOB | {"transfer": {"frozen": [entry]}}}], "key": digest}

    for digest in (DIGEST, "0" * 64):
        assert bob.ok("submit", naming(digest))["missing"] == [[digest, len(CONTENT), 0]]
    assert "missing" not in scene.ada.ok("submit", naming(DIGEST))


@pytest.mark.parametrize(
    "name",
    ["Owner", "owner", "OWNER", "oWnEr", "MY.Owner", "+Owner", "'Owner'", "Owner ", "Ｏwner"],  # noqa: RUF001
)
def test_nobody_sets_the_owner(scene, name):
    for caller, own_name in (
        (callers.local(scene.campus, "bob"), "bob"),
        (callers.local(scene.campus, 0), "root"),
    ):
        attrs = {name: '"ada"'}
        assert caller("submit", {"parts": [{"job": JOB | {"attrs": attrs}}]})[0] == 400
        assert caller("submit", {"parts": [{"job": JOB}], name: "ada"})[0] == 400
        ids = [str(caller.ok("submit", {"parts": [{"job": JOB}]})["cluster"])]
        for change in ({"attributes": attrs}, {"changes": {"attrs": attrs}}):
            assert caller("act", {"action": "edit", "ids": ids, **change})[0] == 400
        assert caller.ok("jobs", {"ids": ids})["jobs"][0]["Owner"] == own_name


def test_the_relay_joins_nobody_to_her_streams(scene):
    address = read_token(str(scene.campus.node_token), "node").addresses[0]
    for side in (line.CLIENT, line.RUNNER):
        with socket.create_connection(address, 60) as sock:
            sock.sendall(line.relay_request(side, scene.foreground, "a guess"))
            assert sock.recv(1) == line.RELAY_ALONE
    scene.say("still hers")


def test_the_pools_directory_gives_a_user_nothing_but_its_socket(scene):
    pool, bob = scene.campus.pool, scene.campus.accounts.as_user("bob")
    script = 'for f; do test -r "$f" -o -w "$f" && echo "${f##*/}"; done; true'
    command = [*bob, "sh", "-c", script, "sh", pool, *pool.rglob("*")]
    open_to_him = subprocess.run(command, cwd="/", stdout=PIPE, text=True, check=True).stdout
    assert sorted(open_to_him.split()) == ["endpoint.json", "qm.host", "qm.sock"]
