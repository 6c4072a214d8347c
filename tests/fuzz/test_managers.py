"""A real qd with its qe, and a real site, under a manager that talks nonsense."""

import contextlib
import socket
from typing import get_args

import msgspec
import pytest

from qyard.model import bulletins, messages, orders
from qyard.model.attempts import Attempt, Template
from qyard.model.spec import JobSpec
from qyard.model.transfer import Transfer
from qyard.wire.frames import FrameReader, frame
from tests.fuzz.nonsense import SCALE, Nonsense
from tests.live.rig import User, until
from tests.live.stand_ins import Manager, Node

# A real node would act on these: on files, on other hosts, and on this one's cgroups.
ACTED_ON = ("job", "callback", "member", "inputs", "environment", "domain")
DEAFENING = ("floor", "version")  # After a vast one, little else would be heard.
NOT_MADE_UP = (messages.Farewell, messages.SiteFile, messages.Visit, messages.Assign)
KINDS = [kind for kind in get_args(messages.Downstream) if kind not in NOT_MADE_UP]
DEEP = b"\x93\x08\x90" + b"\x91" * 100_000 + b"\0"
AD = "[Requirements = true]"


def assignment(serial, job):
    template = Template(serial, 1, "ada", job, {}, 0o22, None, AD)
    return messages.Assign((Attempt(serial, serial, 0, ahead=True),), 0, (template,))


def garbled(rng, message):
    """It keeps its tag, or it might become a true order to leave."""
    data = msgspec.msgpack.encode(message)
    return data[:2] + rng.garble(data[2:])


def babble(rng, manager, job, serial, is_alive):
    """Ends with a question whose answer shows that all has been read."""
    rng.numbers = [serial, serial, serial - 1, manager.version]
    offer = messages.Offer(serial, AD, {"cpus": 1}, 1, sketch=job)
    receipt = msgspec.msgpack.encode(rng.invent(bulletins.BulletinReceipt))
    said = [rng.spoil(offer), rng.spoil(assignment(serial, job)), rng.invent(rng.choice(KINDS))]
    said.append(rng.spoil(messages.Renewal(0, manager.version, 1, 1_000, ("top",))))
    said.append(rng.spoil(messages.TailRequest(1, serial, 0, 0)))
    said.append(messages.Note(rng.choice(["why", bulletins.TOPIC]), rng.choice([receipt, DEEP])))
    said.append(rng.choice([DEEP, garbled(rng, messages.Stop((serial,)))]))
    said.append(messages.TailRequest(-serial, 0, 0, 0))
    for message in said:
        manager.send(message)
    while (message := manager.hear(is_alive)) != messages.Tail(-serial, b""):
        if isinstance(message, messages.Report) and message.results:
            manager.send(messages.Ack(tuple(result.serial for result in message.results)))
            yield from message.results


def registered(manager, is_alive):
    manager.until(lambda message: isinstance(message, messages.Heartbeat), is_alive)


@pytest.mark.parametrize("seed", range(SCALE))
def test_qd_and_qe_outlive_a_senseless_manager(tmp_path, seed):
    rng, job = Nonsense(seed, spared=ACTED_ON + DEAFENING), JobSpec(("true",), str(tmp_path))
    with contextlib.ExitStack() as stack:
        user = stack.enter_context(contextlib.closing(User(tmp_path)))
        manager = stack.enter_context(contextlib.closing(Manager(user, tmp_path / "pool")))
        qd, results = manager.start_qd(user, tmp_path / "node"), []
        registered(manager, is_alive := lambda: qd.poll() is None)
        for serial in range(1, 200):
            results += babble(rng, manager, job, serial, is_alive)
        assert results


@pytest.mark.parametrize("seed", range(SCALE))
def test_a_site_outlives_a_senseless_upstream(lab, tmp_path, seed):
    rng, job = (
        Nonsense(seed, spared=DEAFENING),
        JobSpec(("true",), "/nonexistent", transfer=Transfer()),
    )
    manager, node = Manager(lab, tmp_path / "top", "site"), Node(lab.node_token, "node")
    with contextlib.closing(manager), contextlib.closing(node):
        node.register()
        lab.reload(f'[upstream]\ntoken = "{manager.token_path}"\nusers = {{ "*" = "guest" }}\n')
        registered(manager, is_alive := lambda: lab.qm.poll() is None)
        results = []
        for serial in range(1, 200):
            results += babble(rng, manager, job, serial, is_alive)
            if serial % 4 == 0:
                node.work()
        assert results
    lab.qm.kill()
    lab.qm.wait()
    lab.serve()
    assert lab.jobs("--all")


@pytest.mark.parametrize("seed", range(SCALE))
def test_qe_outlives_a_senseless_qd(tmp_path, seed):
    rng, job = Nonsense(seed, spared=ACTED_ON + DEAFENING), JobSpec(("true",), str(tmp_path))
    kinds = [kind for kind in get_args(orders.Order) if kind not in (orders.Exit, orders.Terms)]
    kinds.remove(orders.Start)
    (directory := tmp_path / "node").mkdir()
    with contextlib.closing(User(tmp_path)) as user, socket.socket(socket.AF_UNIX) as sock:
        with (tmp_path / "qe.log").open("wb") as log:
            qe = user.start("qe", "serve", directory, stderr=log)
        with contextlib.chdir(directory):
            until(lambda: sock.connect_ex("qe.sock") == 0)
        said = [orders.Terms({"cpus": 2}, kill_grace_s=0.1), orders.Lease(orders.FOREVER_MS)]
        for serial in range(1, 300):
            rng.numbers, assign = [serial, serial - 1], assignment(serial, job)
            said += [rng.spoil(orders.Start(assign.attempts, assign.templates))]
            said += [rng.invent(rng.choice(kinds)), rng.invent(orders.Warrant), msgspec.Raw(DEEP)]
            said += [msgspec.Raw(garbled(rng, orders.Forget((serial,))))]
        last = assignment(77_777, job)
        said += [orders.Vacate(now=True), orders.Start(last.attempts, last.templates)]
        sock.settimeout(90)
        for order in said:
            sock.sendall(frame(msgspec.msgpack.encode(order)))
        reader, ended = FrameReader(), {}
        while 77_777 not in ended:
            reader.feed(data := sock.recv(1 << 16))
            assert data
            for payload in iter(reader.next, None):
                notice = msgspec.msgpack.decode(payload, type=orders.FromAgent)
                ended |= {one.serial: one for one in getattr(notice, "results", ())}
        assert ended[77_777].succeeded and qe.poll() is None
