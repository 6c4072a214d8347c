"""A real qe of a shared node, with the test in the place of a qd that has gone bad."""

import contextlib
import os
import select
import socket

import msgspec
import pytest
from msgspec.structs import replace

from qyard.host import layout
from qyard.host.state_dir import Post
from qyard.model import messages, orders
from qyard.model.attempts import Attempt, Template
from qyard.model.charter import Charter
from qyard.model.spec import Callback, JobSpec
from qyard.model.states import Outcome
from qyard.wire import duplex
from qyard.wire.frames import FrameReader, frame
from qyard.wire.line import Line
from qyard.wire.warrants import Signer
from tests.live.rig import User, until

MANAGER, FORGER = Signer(bytes(32)), Signer(b"\1" * 32)
NODE_KEY = b"n" * 32


class FalseQd:
    def __init__(self, accounts):
        self.root = User(accounts.directory(), accounts.as_root)
        self.directory = accounts.directory()
        prefix = os.fsencode(accounts.directory() / "job-")
        charter = Charter(MANAGER.public_key, NODE_KEY, 60_718, 60_718, prefix)
        (self.directory / layout.CHARTER).write_bytes(msgspec.json.encode(charter))
        self.root.start("qe", "serve", self.directory)
        self._post, self._socket = Post(str(self.directory), "qe"), None
        until(self._post.is_ready)
        self.attach()

    def attach(self):
        if self._socket:
            self._socket.close()
        self._socket, self._reader = self._post.connect(), FrameReader()
        self._socket.settimeout(60)
        self.incarnation = self._hear().incarnation
        self.send(orders.Terms({"cpus": 1}), orders.Lease(orders.FOREVER_MS))

    def sign(self, attempt, template, by=MANAGER, session=1, floor=0, **address):
        address = {"node_key": NODE_KEY, "incarnation": self.incarnation} | address
        assign = messages.Assign((attempt,), floor, (template,))
        return orders.Warrant(by.sign(assign, session=session, **address))

    def run(self, attempt, template, *warrants):
        self.send(*warrants, orders.Start((attempt,), (template,)))
        while True:
            for result in getattr(self._hear(), "results", ()):
                self.send(orders.Forget((result.serial,)))
                return result

    def send(self, *said):
        self._socket.sendall(b"".join(frame(msgspec.msgpack.encode(one)) for one in said))

    def close(self):
        self._socket.close()
        self.root.close()

    def _hear(self):
        while (payload := self._reader.next()) is None:
            data = self._socket.recv(1 << 16)
            assert data, "qe has hung up"
            self._reader.feed(data)
        return msgspec.msgpack.decode(payload, type=orders.FromAgent)


@pytest.fixture
def qd(accounts):
    with contextlib.closing(FalseQd(accounts)) as made:
        yield made


def job(owner="ada", serial=1, script='echo "$(id -un) $QYARD_ITEM"'):
    template = Template(serial, 1, owner, JobSpec(("sh", "-c", script), "/"), {}, 0o22, None, "")
    return Attempt(serial, serial, 0, ahead=False, item="signed"), template


def test_only_what_the_manager_signed_for_this_qe_is_run(qd):
    genuine = qd.sign(*job()).signed
    altered = replace(genuine, body=genuine.body.replace(b"ada", b"bob"))
    for warrants in (
        [],
        [qd.sign(*job(), by=FORGER)],
        [qd.sign(*job(), node_key=b"m" * 32)],
        [qd.sign(*job(), incarnation="an earlier qe")],
        [orders.Warrant(altered)],
        [orders.Warrant(replace(genuine, session=2))],
        [qd.sign(*job(serial=2))],
    ):
        assert qd.run(*job(), *warrants).outcome is Outcome.REFUSED
    assert qd.run(*job(), orders.Warrant(genuine)).kept[0] == b"ada signed\n"


def test_the_signed_job_runs_whatever_qd_says_of_it(qd):
    attempt, template = job("bob", script="echo swapped")
    result = qd.run(replace(attempt, item="forged"), template, qd.sign(*job()))
    assert result.kept[0] == b"ada signed\n"


def test_a_warrant_serves_once(qd):
    first = qd.sign(*job())
    assert qd.run(*job(), first).succeeded
    assert qd.run(*job(), first).outcome is Outcome.REFUSED
    qd.attach()
    assert qd.run(*job(), first).outcome is Outcome.REFUSED
    assert qd.run(*job(serial=5), qd.sign(*job(serial=5), floor=5)).succeeded
    assert qd.run(*job(), first).outcome is Outcome.REFUSED
    assert qd.run(*job(serial=6), qd.sign(*job(serial=6), session=2)).succeeded
    assert qd.run(*job(), first).outcome is Outcome.REFUSED


@pytest.mark.parametrize("owner", ["root", "qyard", "qyard-node", "0", "ada\0", "../ada"])
def test_even_the_manager_cannot_name_root_or_a_daemon(qd, owner):
    assert qd.run(*job(owner), qd.sign(*job(owner))).outcome is Outcome.CANNOT_START


def test_the_terms_cannot_move_a_jobs_directories(qd, accounts):
    elsewhere = accounts.directory()
    terms = orders.Terms({"cpus": 1, "disk": 9}, scratch_prefix=bytes(elsewhere) + b"/")
    qd.send(replace(terms, directory=str(elsewhere)))
    attempt, template = job(script='realpath "$TMPDIR"')
    attempt = replace(attempt, claim={"cpus": 1, "disk": 1})
    result = qd.run(attempt, template, qd.sign(attempt, template))
    assert b"/job-1-" in result.kept[0]
    assert bytes(elsewhere) not in result.kept[0]


class Caller:
    """Where a `qs exec` of ada's would listen. It counts who calls."""

    def __init__(self, qd):
        self._qd, self._listener = qd, socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(60)

    def visit(self, secret, serial=1):
        callback = Callback(secret, "", addresses=(self._listener.getsockname(),))
        return messages.Visit(serial, ("id", "-un"), "", callback, 0)

    def sign(self, visit, by=MANAGER):
        return orders.Warrant(by.sign(visit, NODE_KEY, self._qd.incarnation, 1))

    def output(self, secret):
        """Of the next call, which must be the one for this secret."""
        line = Line(self._listener.accept()[0])
        line.prove(secret, calling=False, private=False)
        line.receive()
        streams = duplex.Duplex(lambda *_: None, lambda: None)
        streams.attach(line)
        with contextlib.closing(streams):
            return next(streams.chunks())[1]

    def is_uncalled(self):
        return not select.select([self._listener], [], [], 0)[0]

    def close(self):
        self._listener.close()


def test_a_visit_needs_the_managers_signature_and_serves_once(qd, accounts):
    started = accounts.directory("ada") / "started"
    attempt, template = job(script=f"touch {started}; sleep 300")
    qd.send(qd.sign(attempt, template), orders.Start((attempt,), (template,)))
    until(started.exists)
    with contextlib.closing(Caller(qd)) as caller:
        qd.send(genuine := caller.sign(caller.visit("first")))
        assert caller.output("first") == b"ada\n"
        for number in range(2):
            qd.send(genuine, caller.visit("unsigned"), caller.sign(caller.visit("forged"), FORGER))
            qd.send(caller.sign(caller.visit("for another attempt", serial=2)))
            qd.send(caller.sign(caller.visit(f"next {number}")))
            assert caller.output(f"next {number}") == b"ada\n" and caller.is_uncalled()
            qd.attach()
