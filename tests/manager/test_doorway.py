import asyncio
import socket
import struct

from qyard.manager.doors import doorway

UNTIL_ACKNOWLEDGED = struct.pack("ii", 1, 60)


def test_callers_that_hung_up_while_qm_was_away_are_passed_over():
    async def first_admitted():
        door = doorway.Doorway(None, None, None, None)
        sock, peer = await door._accept(listener, is_remote=True)
        sock.close()
        return peer

    with socket.create_server(("127.0.0.1", 0), backlog=100) as listener:
        listener.setblocking(False)
        for _ in range(50):
            with socket.create_connection(listener.getsockname()) as gone:
                gone.sendall(b"\x16 the start of a handshake")
                gone.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, UNTIL_ACKNOWLEDGED)
        with socket.create_connection(listener.getsockname()) as waiting:
            assert asyncio.run(first_admitted()) == waiting.getsockname()
