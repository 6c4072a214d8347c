import socket

from qyard.client.endpoints import RemoteEndpoint
from qyard.wire.tokens import Token


def test_a_connection_can_be_made_while_another_reorders_the_addresses():
    """As the courier's threads do. Here the second comes at the worst moment for certain."""
    others = []

    class Interrupted(tuple):
        def __ne__(self, other):
            if not others:
                others.append(None)
                others[0] = endpoint.open_plain()
            return tuple(self) != other

    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        endpoint = RemoteEndpoint(Token("user", [Interrupted(address)], *[bytes(32)] * 4))
        with endpoint.open_plain() as first, others[0] as second:
            assert first.getpeername() == second.getpeername() == address
