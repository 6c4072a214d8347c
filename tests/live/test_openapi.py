"""The description of /v1, against its validator and against what a real manager takes and gives."""

import contextlib
import copy
import hashlib
import json
import re
import socket

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

from tests.live import callers
from tests.live.rig import Lab, until

JSON = "application/json"
JOB = {"argv": ["sh", "-c", "echo made > file; exit 3"], "cwd": "/"}
NODES = [{"name": "A", "file": "a.sub"}, {"name": "B", "noop": True}]
SYSTEM = {
    "submit": ["true", "{script_file}", "{mark}"],
    "status": ["true"],
    "cancel": ["true", "{ids}"],
}
SYSTEM |= {"row": "(?P<id>.)(?P<mark>.)(?P<state>.)", "states": {"running": ["R"]}}


class Checker:
    """Calls routes as a courier, and holds each request and answer against the description."""

    def __init__(self, lab):
        self._caller = callers.holding(lab, lab.token("--user", "described", "--admin"))
        self.document, self.answered = self._caller.ok("openapi.json"), set()
        self._closed = copy.deepcopy(self.document["components"])
        for schema in self._closed["schemas"].values():  # So that a key that it lacks is found.
            if "properties" in schema:
                schema["additionalProperties"] = False

    def check(self, value, schema):
        Draft202012Validator({**schema, "components": self._closed}).validate(value)

    def raw(self, route, data):
        with self._caller.connect() as sock:
            return callers.exchange(sock, f"/v1/{route}", data, self._caller.bearer, "here:c")

    def __call__(self, route, status=200, payload=b"", **body):
        (operation,) = self.document["paths"][f"/v1/{route}"].values()
        if takes := operation.get("requestBody", {}).get("content", {}).get(JSON):
            self.check(body, takes["schema"])
        response = self.raw(route, json.dumps(body).encode() + payload)
        assert response.status == status, response.body
        described = operation["responses"][str(status)]
        if reference := described.get("$ref"):
            described = self.document["components"]["responses"][reference.rpartition("/")[2]]
        assert {name for name in response.headers if name.startswith("qyard-")} <= {
            name.lower() for name in ("Qyard-Courier", *described.get("headers", ()))
        }
        self.answered.add(route)
        media = response.headers["content-type"].partition(";")[0]
        if "schema" not in described["content"][media]:
            return response.body
        self.check(answer := json.loads(response.body), described["content"][media]["schema"])
        return answer


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("openapi"))) as lab:
        lab.join("node")
        yield Checker(lab)


def test_it_is_valid_and_has_the_keys_that_each_route_takes(call):
    OpenAPIV31SpecValidator(call.document).validate()
    schemas = call.document["components"]["schemas"]
    assert "live ones" in schemas["Query"]["properties"]["states"]["description"]
    assert not re.search(r"\\[AZ]", json.dumps(schemas))
    for path, methods in call.document["paths"].items():
        if (route := path[4:]) not in ("login", "upload") and "post" in methods:
            name = methods["post"]["requestBody"]["content"][JSON]["schema"]["$ref"].split("/")[-1]
            fix = json.loads(call.raw(route, b'{"#": 0}').body)["fix"]
            keys = re.findall(r"\w+", re.match("the keys are (.*?);", fix)[1])
            assert keys == [*schemas[name]["properties"]], route


def test_each_route_answers_as_described(call, gate):
    def submit(job, **more):
        more |= {"courier": "here:c", "host": socket.gethostname()}
        return str(call("submit", parts=[{"job": JOB | job}], **more)["cluster"])

    digest = hashlib.sha256(b"data").hexdigest()
    files = {"transfer": {"frozen": [{"path": "in", "digest": digest, "size": 4}]}, "log": "/log"}
    assert call("submit", parts=[{"job": JOB | files}], key="described")["missing"]
    assert call("upload", payload=b"\ndata", key="described", pieces=[[digest, 4, 0, 4]])[
        "accepted"
    ]
    failed = submit(files, key="described")
    held, idle = submit({"hold": True}), submit({"requests": {"cpus": 999}})
    child = submit({}, after=[{"job": held}])
    running = submit({"argv": gate.wait.split()})
    workflow = {"settings": {"directory": "/"}, "nodes": NODES}
    flow = str(call("submit_workflow", workflow=workflow, courier="here:c")["cluster"])
    ids = [failed, held, idle, child, running, flow]

    (parcel,) = until(lambda: call("deliveries", timeout_s=10)["parcels"])
    which = {key: parcel[key] for key in ("cluster", "proc", "serial")}
    (file,) = (one for one in parcel["files"] if one["rest"] == "file")
    assert call("download", **which, pieces=[[file["digest"], 5, 0, 5]]) == b"made\n"
    assert call("deliveries", only_count=True)["jobs"] and call("outputs", ids=[failed])["outputs"]
    call("delivered", receipts=[which])
    page = {key: call("events", timeout_s=10)["pages"][0][key] for key in ("cluster", "ticket")}
    assert call("writing", pages=[page | {"sizes": {"0": 0}}])["sizes"] == [{"0": 0}]
    call("written", pages=[page])
    assert call("steps", timeout_s=10)["steps"]

    progress = call("wait", ids=ids, until_held=True, until_relay=True)
    assert progress.keys() >= {"stuck", "relays", "workflows", "outputs", "log"}
    assert call("failures", ids=ids)["groups"] and call("holds", ids=[child])["holds"]
    assert any(one.get("change") for one in call("why", ids=ids)["jobs"])
    for route in ("jobs", "submissions", "workflow_nodes", "announced"):
        call(route, ids=ids)
    for route in ("attempts", "histograms", "output"):
        call(route, id=failed)
    for route in ("graph", "outline"):
        call(route, id=flow)
    assert call("short_outputs", cluster=int(failed), procs=[0, 9])["outputs"][1] is None
    call("harvest", cluster=int(failed), awaited=[[0, 1]])
    until(lambda: call("wait", ids=[running])["counts"]["running"])
    call("exec", id=running, argv=["true"], callback={"secret": "s", "host": ""})
    call("appraise", samples={"parts": [{"job": JOB}]})

    call("add_pilots", id="abc123", name="none", kind="none", system=SYSTEM, cpus=999)
    assert call("pilot_sources")["new"] and call("pilots")["sources"]
    call("pilot_errand", source="abc123")
    call("remove_pilots", sources=["abc123"], force=True)
    call("act", action="cancel", ids=ids)
    call("drain", names=["node"], drained=False)
    call("node", name="node")
    call("forget", 409, name="node")
    call("login", 409, user="ada", password="")
    for route in ("whoami", "logout", "routes", "terms", "summaries", "nodes", "node_map", "sites"):
        call(route)
    for route in ("shares", "usage", "history", "changes", "health", "metrics", "review"):
        call(route)
    assert call.answered == {path[4:] for path in call.document["paths"]} - {"openapi.json"}
