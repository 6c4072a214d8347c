import asyncio
import socket
from types import SimpleNamespace

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from qyard.model.messages import Heartbeat
from qyard.uplink.carrier import Carrier
from qyard.volunteering.node import Disowned, Welcomed
from qyard.wire import noise, packets
from qyard.wire.tokens import Token, parse_token

PRIVATE, KEY = b"m" * 32, b"k" * 32


def token_for(*addresses):
    return Token("node", list(addresses), b"i" * 8, KEY, noise.public_key(PRIVATE), b"f" * 32)


def test_a_node_ignores_a_manager_of_an_earlier_epoch():
    async def scenario(manager):
        identity = SimpleNamespace(name="n", key=Ed25519PrivateKey.generate())
        arrivals = asyncio.Queue()
        carrier = Carrier(token_for(manager.getsockname()), identity, arrivals.put_nowait)
        for epochs in ([7], [6, 8], [7, 8], [0]):  # The last has been moved back to SQLite.
            carrier.register(1)
            hello, node = await asyncio.to_thread(manager.recvfrom, 2_000)
            for epoch in epochs:
                reception = packets.Reception(hello, PRIVATE, lambda _: KEY)
                manager.sendto(reception.welcome(100 + epoch, "", epoch)[0], node)
            assert await arrivals.get() == Welcomed()
            assert packets.session_of(bytes.fromhex(carrier.introduction()[2])) == 100 + epochs[-1]

    with socket.socket(type=socket.SOCK_DGRAM) as manager:
        manager.bind(("127.0.0.1", 0))
        manager.settimeout(60)
        asyncio.run(asyncio.wait_for(scenario(manager), 60))


def test_a_node_whose_heartbeat_has_no_answer_asks_around_and_greets_the_successor_first():
    async def scenario(old, new):
        token = token_for(old.getsockname(), new.getsockname())
        token.has_standby, arrivals = True, asyncio.Queue()
        identity = SimpleNamespace(name="n", key=Ed25519PrivateKey.generate())
        (carrier := Carrier(token, identity, arrivals.put_nowait)).register(1)
        hello, node = await asyncio.to_thread(old.recvfrom, 2_000)
        old.sendto(packets.Reception(hello, PRIVATE, lambda _: KEY).welcome(5, "", 1)[0], node)
        assert await arrivals.get() == Welcomed()
        carrier.send(Heartbeat(1, 1))

        def deny():
            question, scout = new.recvfrom(2_000)
            new.sendto(packets.unknown(packets.session_of(question)), scout)

        asyncio.get_running_loop().add_reader(new, deny)
        assert await arrivals.get() == Disowned(names_session=True)
        carrier.register(1)
        assert carrier.address == new.getsockname()

    with socket.socket(type=socket.SOCK_DGRAM) as old, socket.socket(type=old.type) as new:
        for sock, timeout_s in ((old, 60), (new, 0)):
            sock.bind(("127.0.0.1", 0))
            sock.settimeout(timeout_s)
        asyncio.run(asyncio.wait_for(scenario(old, new), 60))


def test_a_login_at_one_manager_keeps_the_address_of_its_standby():
    a, b, token = ("a", 1), ("b", 1), token_for(("a", 1), ("b", 1))
    token.has_standby = True
    (token := parse_token(str(token))).prefer([b])
    assert token.addresses == [b, a]
    token.has_standby = False
    token.prefer([a])
    assert token.addresses == [a]
