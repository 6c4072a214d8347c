"""Floods and stalls cost qm bounded time, memory and log, and stop nobody else."""

import contextlib
import json
import socket
from collections import Counter
from random import Random

import psutil
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from qyard.manager.sessions.gateway import MAX_IDLE_FRAMES, MAX_MESSAGE_BYTES
from qyard.model import messages
from qyard.wire import line, packets, rendezvous, tls
from qyard.wire.frames import frame
from qyard.wire.tokens import read_token
from tests.live import callers
from tests.live.rig import until
from tests.live.stand_ins import PROFILE, Node
from tests.live.test_access import answers_before_a_probe

MIB = 1 << 20
JOB = {"argv": ["true"], "cwd": "/", "hold": True, "log": "/nonexistent/events"}
FIRST_BEAT = messages.Heartbeat(1, 1, PROFILE, messages.Holdings("i", (), ()))


class Door:
    def __init__(self, lab, stack):
        self.lab, self.token, self._stack = lab, read_token(str(lab.node_token), "node"), stack
        self.ada, self.bob = (callers.holding(lab, lab.token("--user", n)) for n in ("ada", "bob"))
        self.ada.ok("whoami")
        self.qm = psutil.Process(lab.qm.pid)
        self._rss, self._log = self.qm.memory_info().rss, lab.log("qm")

    def keep(self, thing):
        return self._stack.enter_context(contextlib.closing(thing))

    def udp(self):
        sock = self.keep(socket.socket(type=socket.SOCK_DGRAM))
        sock.settimeout(90)
        sock.connect(self.token.addresses[0])
        return sock

    def tcp(self, data=b"", protocol=None, source="127.0.0.1"):
        sock = self.keep(socket.socket())
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
        sock.settimeout(90)
        sock.bind((source, 0))
        sock.connect(self.token.addresses[0])
        if protocol:
            sock = self.keep(tls.client_context(protocol).wrap_socket(sock))
        if data:
            sock.sendall(data)
        return sock

    def request(self, route, body=b"{}", length=None):
        head = f"POST /v1/{route} HTTP/1.1\r\nHost: qm\r\nContent-Length: {length or len(body)}\r\n"
        return f"{head}Authorization: Bearer {self.ada.bearer}\r\n\r\n".encode() + body

    def hello(self, name):
        return packets.Greeting(self.token, name, Ed25519PrivateKey.generate())

    def connections(self):
        return [one for one in self.qm.net_connections("tcp") if one.raddr]

    def has_grown_by(self):
        return self.qm.memory_info().rss - self._rss

    def new_log_lines(self):
        return self.lab.log("qm").removeprefix(self._log).splitlines()


@pytest.fixture
def make_door(make_lab):
    with contextlib.ExitStack() as stack:
        yield lambda **options: Door(make_lab(**options), stack)


def await_close(sock):
    with contextlib.suppress(ConnectionError):
        while sock.recv(1 << 16):
            pass


def test_a_flood_of_bad_datagrams_gets_less_than_it_sends_and_changes_nothing(make_door):
    door, rng = make_door(), Random(0)
    sock, greeting = door.udp(), door.hello("true")
    sock.send(greeting.packet)
    session, _ = greeting.read_welcome(sock.recv(2000))
    sock.send(heartbeat := session.seal(FIRST_BEAT))
    assert session.open(sock.recv(2000))
    goodbye, answers = session.seal(messages.Goodbye()), Counter()
    for _ in range(100):
        cut = rng.randrange(len(goodbye))
        bad = [heartbeat, goodbye[:cut], goodbye + bytes(cut + 1), goodbye.ljust(9_000, b"\1")]
        bad += [greeting.packet[:cut], greeting.packet[:10] + rng.randbytes(150)]
        bad += [goodbye[:10] + rng.randbytes(40), b"\1\3" + rng.randbytes(8), rng.randbytes(cut)]
        bad += [b"\1\1" + rng.randbytes(160) for _ in range(30)]
        for packet in bad:
            sock.send(packet)
        answers.update(map(packets.kind_of, replies := answers_before_a_probe(sock)))
        assert all(len(reply) <= 10 for reply in replies)
    assert answers.keys() == {packets.UNKNOWN}
    assert [ad["State"] for ad in door.bob.ok("nodes")["nodes"]] in (["idle"], ["silent"])
    assert len(door.new_log_lines()) == 1 and door.has_grown_by() < 30 * MIB


def test_neither_replayed_nor_fresh_handshakes_keep_a_node_out(make_door):
    door = make_door()
    sock, flood, key = door.udp(), door.udp(), Ed25519PrivateKey.generate()
    overheard, greeting = (packets.Greeting(door.token, "true", key) for _ in range(2))
    flood.send(overheard.packet)
    first = flood.recv(2000)
    sock.send(greeting.packet)
    session, _ = greeting.read_welcome(sock.recv(2000))
    for number in range(300):
        flood.send(overheard.packet)
        assert flood.recv(2000) == first
        flood.send(door.hello(f"n{number}").packet)
        assert packets.kind_of(flood.recv(2000)) == packets.WELCOME
    sock.send(session.seal(FIRST_BEAT))
    assert session.open(sock.recv(2000))
    assert [ad["Name"] for ad in door.bob.ok("nodes")["nodes"]] == ["true"]
    assert len(door.new_log_lines()) == 1 and door.has_grown_by() < 30 * MIB


def test_a_tunnel_is_closed_for_a_flood_or_an_oversized_frame(make_door):
    door = make_door()
    node = door.keep(Node(door.lab.node_token, "node"))
    node.register()
    with contextlib.suppress(OSError):  # It may be closed before all is sent.
        node.sock.sendall(frame(b"\1\1" + bytes(160)) * (MAX_IDLE_FRAMES + 1))
    until(lambda: not door.connections(), 30)  # Well before it would count as idle.
    node.register()
    node.sock.sendall((MAX_MESSAGE_BYTES + 1).to_bytes(4))
    until(lambda: not door.connections(), 30)
    assert node.register() == []


def test_whatever_stalls_is_closed_and_others_are_served_meanwhile(make_door):
    door = make_door()
    asked = {"parts": [{"job": JOB, "repeat": 1_000}], "courier": "c"}
    door.ada.ok("submit", asked | {"directory": "/nonexistent"})
    unread = door.request("jobs") * 40 + door.request("events")
    local = door.keep(socket.socket(socket.AF_UNIX))
    with contextlib.chdir(door.lab.pool):
        local.connect("qm.sock")
    local.sendall(unread)
    member = line.relay_request(rendezvous.MEMBER, 1, "guess")
    for _ in range(3):
        for begun in (b"", b"\x16\3\1\2\0\1", line.RELAY_MARK, member, member + b"\0\0\0\x09a"):
            door.tcp(begun)
        for begun in (b"", b"POST /v1/jobs HTTP/1.1\r\nHost", door.request("jobs", b"{", 99)):
            door.tcp(begun, tls.HTTP)
        for begun in (b"", b"\0\0\4\0half"):
            door.tcp(begun, tls.TUNNEL)
        door.tcp(door.request("submit", b"{", 200 * MIB), tls.HTTP)
    door.tcp(unread, tls.HTTP)
    deaf = door.keep(Node(door.lab.node_token, "deaf"))
    deaf.register()
    for _ in range(40):  # Each is answered with orders to stop them all.
        deaf.send(messages.Report(started=tuple(range(1 << 60, (1 << 60) + 4_000))))
    assert door.bob.ok("submit", {"parts": [{"job": JOB}]})["cluster"]
    until(lambda: not door.connections(), 150)
    with pytest.raises(BrokenPipeError):  # Without reading, which would let it go on.
        until(lambda: local.send(b"") and False, 150)
    assert len(door.new_log_lines()) == 1 and door.has_grown_by() < 150 * MIB


def test_jobs_and_nodes_with_vast_ads_are_matched_and_listed_in_bounded_pages(make_door):
    door = make_door()
    vast = json.dumps({"Requirements": "/Expr(size(a) > 0)/", "a": [1] * 30_000})
    door.keep(Node(door.lab.node_token, "vast", profile=replace(PROFILE, ad=vast))).register()
    wordy = {"argv": ["a"] * 30_000, "cwd": "/", "requirements": "size(Argv) < 0"}
    heavy = {"job": JOB | {"env": {"A": "a" * MIB}}, "repeat": 20}
    assert door.ada.ok("submit", {"parts": [{"job": wordy}, heavy]})["cluster"]
    pages = [door.ada.ok("jobs")]
    while pages[-1]["next"]:
        pages.append(door.ada.ok("jobs", {"start": pages[-1]["next"]}))
    assert [ad["ProcId"] for page in pages for ad in page["jobs"]] == [*range(21)]
    assert max(len(page["jobs"]) for page in pages) < 20


def test_one_user_cannot_take_every_turn_at_a_pack(make_door):
    door = make_door()
    for _ in range(60):  # In turns of eight these would take longer than bob's patience.
        door.tcp(door.request("upload", b"{", 99), tls.HTTP)
    assert door.bob("upload", {"key": "k", "pieces": []}, b"")[0] == 200


def test_the_relay_holds_back_what_is_not_read_and_leaves_places_for_others(make_door):
    door = make_door(prefix=["prlimit", "--nofile=100"])
    asked = {"parts": [{"job": JOB}], "callback": {"secret": "hers", "host": ""}}
    cluster = door.ada.ok("submit", asked | {"directory": "/nonexistent"})["cluster"]
    as_runner, as_client = (
        line.relay_request(s, cluster, "hers") for s in (line.RUNNER, line.CLIENT)
    )
    runner = door.tcp(as_runner)
    until(lambda: door.tcp(as_client).recv(1) == line.RELAY_PAIRED)
    runner.settimeout(1)
    with pytest.raises(TimeoutError):
        for _ in range(200):
            runner.sendall(bytes(MIB))
    assert door.has_grown_by() < 30 * MIB
    for _ in range(400):  # Each would wait for a qs, and so these for longer than bob does.
        door.tcp(as_runner)
    assert door.bob.ok("whoami")["user"] == "bob"


def test_neither_a_user_nor_a_stranger_can_hold_every_place(make_door):
    door = make_door(prefix=["prlimit", "--nofile=100"])
    socks, statuses = [], Counter()
    for _ in range(40):
        socks.append(door.keep(door.ada.connect()))
        status, answer = door.ada.ask(socks[-1], "whoami")
        statuses[status] += 1
        if status == 429:
            socks.pop().close()
    assert statuses.keys() == {200, 429} and "half of qm's" in json.dumps(answer)
    for sock in socks:
        sock.close()
    # Were each to have its 10 s, these would take longer than bob's patience.
    crowd = [door.tcp(source="127.0.0.2") for _ in range(400)]
    assert door.bob.ok("whoami")["user"] == "bob"
    await_close(crowd[0])
    assert door.new_log_lines() == []
