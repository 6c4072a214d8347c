"""Peers of a later version, with kinds, values and fields that we do not know, are served."""

import contextlib
import json
import socket
import threading

import msgspec
import pytest
from msgspec.structs import replace

from qyard.client.http import exchange
from qyard.model import messages
from qyard.model.attempts import Attempt, Result, Template
from qyard.model.spec import JobSpec
from qyard.model.states import Outcome
from qyard.model.transfer import Transfer
from qyard.wire import packets, tls
from qyard.wire.tokens import parse_token
from tests.live import callers
from tests.live.rig import until
from tests.live.stand_ins import PROFILE, Manager, Node

NEW = {"new": [1, 2.5, None]}
AD = "[Requirements = true]"


def later(value):
    """With one more field in every structure."""
    if isinstance(value, msgspec.Struct):
        fields = {name: later(getattr(value, name)) for name in value.__struct_fields__}
        if not (config := value.__struct_config__).array_like:
            return fields | NEW
        return [config.tag] * (config.tag is not None) + [*fields.values(), NEW]
    return [*map(later, value)] if isinstance(value, tuple) else value


class _Later:
    def send(self, message):
        self.send_packet(bytes([packets.VERSION, 99]) + bytes(20))
        for said in ([99, NEW], messages.Note("new", b""), message):
            super().send(later(said))


class LaterNode(_Later, Node): ...


class LaterManager(_Later, Manager): ...


@pytest.fixture(autouse=True)
def _later_packets(monkeypatch):
    monkeypatch.setattr(packets, "VERSION", packets.VERSION + 1)


def next_attempts(node):
    for message in node.beat():
        if isinstance(message, messages.Assign):
            return message.attempts
        for answer in node.answers_to([message]):
            node.send(answer)
    return None


@pytest.mark.parametrize("kind", ["node", "site"])
def test_a_later_node_or_site_runs_jobs_and_its_strange_result_fails_only_that_job(lab, kind):
    ad = '[Requirements = true; Rank = newFunction(1); FileSystemDomain = "here"]'
    profile = replace(PROFILE, ad=ad, site=messages.SiteTerms() if kind == "site" else None)
    ada = callers.holding(lab, lab.token("--user", "ada"))
    with contextlib.closing(LaterNode(lab.token(f"--{kind}", "n"), "n", kind, profile)) as node:
        node.register()
        job = {"argv": ["true"], "cwd": "/", "transfer": {}}
        ada.ok("submit", {"parts": [{"job": job, "repeat": 2}], "directory": "/nonexistent"})
        serials = {}
        while len(serials) < 2:
            serials |= {one.proc: one.serial for one in until(lambda: next_attempts(node))}
        good = Result(serials[0], Outcome.EXITED, started_at=1)
        strange = Result(serials[1], 99, started_at=1, kept=(b"its words", b""))
        node.send(messages.Report(results=(good, strange)))
        until(lambda: messages.Ack((serials[0], serials[1])) in node.beat())
    first, second = ada.ok("jobs", {"ids": ["1"]})["jobs"]
    assert (first["JobState"], second["JobState"]) == ("done", "failed")
    assert "may be newer" in second["FailureMessage"]
    assert ada("output", {"id": "1.1"}) == (200, b"its words")


def outcome_of(manager, serial, job, then=None):
    def result(message):
        if then and serial in getattr(message, "started", ()):
            manager.send(then)
        return next((r for r in getattr(message, "results", ()) if r.serial == serial), None)

    template = Template(serial, 1, "ada", job, {}, 0o22, None, AD)
    manager.send(messages.Assign((Attempt(serial, serial, 0, ahead=True),), 0, (template,)))
    return manager.until(result).outcome


def test_qd_obeys_a_later_manager_and_refuses_only_what_it_cannot_read(newcomer, tmp_path):
    with contextlib.closing(LaterManager(newcomer, tmp_path / "pool")) as manager:
        manager.start_qd(newcomer, tmp_path / "node")
        manager.until(lambda message: isinstance(message, messages.Heartbeat))
        job = JobSpec(("true",), str(tmp_path))
        assert outcome_of(manager, 1, job) is Outcome.EXITED
        assert outcome_of(manager, 2, replace(job, universe="new")) is Outcome.REFUSED
        sleeper, stop = replace(job, argv=("sleep", "600")), messages.Stop((3,), "new")
        assert outcome_of(manager, 3, sleeper, then=stop) is Outcome.STOPPED
        manager.send(messages.Offer(1, "[Requirements = a <=> b]", {"cpus": 1}, 1))
        manager.until(lambda message: isinstance(message, messages.Decline))


def test_a_site_runs_the_guests_of_a_later_upstream(lab, tmp_path):
    lab.join("node")
    with contextlib.closing(LaterManager(lab, tmp_path / "top", "site")) as manager:
        until(lab.nodes)
        lab.reload(f'[upstream]\ntoken = "{manager.token_path}"\nusers = {{ "*" = "guest" }}\n')
        manager.until(lambda message: isinstance(message, messages.Heartbeat))
        job = JobSpec(("true",), "/", transfer=Transfer(program=False, outputs=()))
        assert outcome_of(manager, 1, job) is Outcome.EXITED
        strange = replace(job, transfer=Transfer(output_on="new"))
        assert outcome_of(manager, 2, strange) is Outcome.REFUSED


def test_a_later_client_is_served_but_what_it_asks_for_is_never_silently_dropped(shared_lab):
    ada, job = callers.holding(shared_lab, shared_lab.token("--user", "ada")), {"argv": ["true"]}
    with ada.connect() as sock:
        assert exchange(sock, "/v1/whoami?new=1", b"{}", f"{ada.bearer}\r\nNew: 1").status == 200
    for more, named in (({"no_network": True}, "no_network"), ({"universe": "vm"}, "vm")):
        status, answer = ada("submit", {"parts": [{"job": job | {"cwd": "/"} | more}]})
        assert status == 400 and f"'{named}'" in answer["cause"]
    assert ada("new") == (404, {"cause": "there is no route /v1/new"})
    assert ada.ok("submissions")["submissions"] == []


def of_a_later_manager(answer):
    for ad in answer.get("jobs", ()):
        ad.update(NEW, JobState=ad.get("JobState", "").replace("held", "frozen"))
    summaries = answer.get("submissions", ())
    for counts in answer["counts"] if "rows" in answer else (one["Counts"] for one in summaries):
        counts.update(frozen=counts["held"], held=0)
    for row in answer.get("rows", ()):
        row.append("new")
    for ad in answer.get("nodes", ()):
        ad["State"] = "asleep"
    return answer | NEW


def translate(sock, context, caller):
    with contextlib.suppress(OSError), context.wrap_socket(sock, server_side=True) as secured:
        asked = secured.makefile("rb")
        while head := [*iter(lambda: asked.readline().strip().decode(), "")]:
            length = int(dict(line.split(": ") for line in head[1:])["Content-Length"])
            status, answer = caller(head[0].split()[1], json.loads(asked.read(length)))
            body = json.dumps(of_a_later_manager(answer)).encode()
            opening = f"HTTP/1.1 {status} OK\r\nNew: 1\r\nContent-Length: {len(body)}\r\n"
            secured.sendall(f"{opening}Content-Type: application/json\r\n\r\n".encode() + body)


def test_qs_works_with_a_later_manager(shared_lab, newcomer):
    """A real one's answers are altered on their way."""
    ada = callers.holding(shared_lab, shared_lab.token("--user", "later"))
    context, token = tls.server_context(shared_lab.pool / "tls.pem"), parse_token(ada.bearer)

    def serve():
        with contextlib.suppress(OSError):
            while sock := listener.accept()[0]:
                threading.Thread(target=translate, args=(sock, context, ada), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        token.addresses = [listener.getsockname()]
        (path := newcomer.cwd / "token").write_text(str(token))
        newcomer.qs("login", "--token", path)
        held = newcomer.submit("--hold", "--", "true")
        assert "frozen" in newcomer.qs("jobs", held).out and held in newcomer.qs("jobs").out
        assert "asleep" in newcomer.qs("nodes").out
        newcomer.qs("why", held)
        newcomer.qs("release", held)
        newcomer.qs("wait", held)
        listener.shutdown(socket.SHUT_RDWR)
