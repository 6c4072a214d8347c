"""qm's end of the line to the root qe that checks passwords."""

import asyncio
import logging
import secrets
import socket
import subprocess
import sys

import msgspec

from qyard.model.errors import RefusedError
from qyard.model.passwords import (
    CHECK_WITHIN_S,
    CHECKS_AT_ONCE,
    MAX_PACKET_BYTES,
    Question,
    Verdict,
)

log = logging.getLogger(__name__)


class PasswordChecker:
    def __init__(self) -> None:
        """Starts qe, so it must be made while qm is still root."""
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-m", "qyard.cli.qe", "check-passwords"]
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), cwd="/", start_new_session=True
            )
        self._line.setblocking(False)
        self._turns = asyncio.Semaphore(CHECKS_AT_ONCE)
        self._awaited: dict[int, asyncio.Future[str]] = {}

    async def listen(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while packet := await loop.sock_recv(self._line, MAX_PACKET_BYTES):
                verdict = msgspec.msgpack.decode(packet, type=Verdict)
                if (answer := self._awaited.get(verdict.ticket)) and not answer.done():
                    answer.set_result(verdict.account)
        except ConnectionError:
            pass
        log.error("the qe that checks passwords has ended; qs login works again after a restart")
        for answer in self._awaited.values():
            if not answer.done():
                answer.set_exception(ConnectionResetError())
        await asyncio.to_thread(self._process.wait)

    async def check(self, name: str, password: bytes, source: str) -> str:
        """The account that the password opens, or nothing."""
        async with self._turns:
            ticket = secrets.randbits(62)  # The line may hold answers to an earlier fork of qm.
            answer = self._awaited[ticket] = asyncio.Future[str]()
            try:
                self._line.send(msgspec.msgpack.encode(Question(ticket, name, password, source)))
                return await asyncio.wait_for(answer, CHECK_WITHIN_S)
            except OSError:
                cause = "the pool cannot check passwords at the moment"
                raise RefusedError(cause, fix="ask its admin to look at qm's log") from None
            finally:
                del self._awaited[ticket]
