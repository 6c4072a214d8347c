"""Waiting for the seat of a pool on PostgreSQL, and keeping it.

This process only talks to the database. A fork of it serves the pool, and the kernel kills that
fork at the moment when the seat can no longer be trusted. So nothing in the manager needs to ask
whether it may still write or send, and one that was paused never wakes.
"""

import asyncio
import contextlib
import logging
import os
import secrets
import select
import signal
import socket
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, NoReturn

from qyard.host.clock import boot_ms
from qyard.host.deadline import Deadline
from qyard.host.logs import about
from qyard.host.loop import crash
from qyard.manager.store.database import NoAnswerError
from qyard.model.errors import QyardError
from qyard.scheduling.succession import Contender

if TYPE_CHECKING:
    from qyard.manager.store.seat import SeatRow

LONGEST_STALL_MS = 60_000  # Of the event loop, as on a file system that hangs.
_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

log = logging.getLogger(__name__)


class Term:
    """The fork's end: it moves its own deadline as it is told."""

    def __init__(self, epoch: int, until_ms: int, line: socket.socket) -> None:
        self.epoch, self._line = epoch, line
        self._deadline = Deadline()
        self._deadline.set(until_ms)
        self._pulse_ms: int | None = None
        threading.Thread(target=self._follow, daemon=True).start()

    async def pulse(self) -> None:
        while True:
            self._pulse_ms = boot_ms()
            await asyncio.sleep(1)

    def _follow(self) -> None:
        with contextlib.suppress(OSError):
            while word := self._line.recv(8):
                if self._pulse_ms is None or boot_ms() - self._pulse_ms < LONGEST_STALL_MS:
                    self._deadline.set(int.from_bytes(word))
                    self._line.send(word)
        self._deadline.set(0)


class Standby:
    def __init__(self, row: "SeatRow", trust_ms: int, serve: Callable[[Term], None]) -> None:
        self._row, self._serve = row, serve
        name = f"{socket.gethostname()} {os.getpid()} {secrets.token_hex(4)}"
        self._contender = Contender(name, trust_ms)
        self._fork, self._is_stopping = 0, False
        self._trouble = ""

    def run(self) -> int:
        """Returns the exit status."""
        for number in _PASSED_ON:
            signal.signal(number, self._pass_on)
        status = 0
        while not (self._is_stopping or status):
            self._await_seat()
            if self._contender.epoch and not self._is_stopping:
                status = self._lead()
            self._contender.stand_down(boot_ms())
            self._ask()
            if (seen := self._contender.seen) and seen.holder == self._contender.name:
                self._ask()  # The first found a beat whose answer was lost.
        return status

    def _await_seat(self) -> None:
        contender, holder = self._contender, ""
        while not (contender.epoch or self._is_stopping):
            if contender.seen and contender.seen.holder not in ("", holder, contender.name):
                host, pid, _ = (holder := contender.seen.holder).rsplit(" ", 2)
                log.info("standing by for the qm on %s (pid %s)", host, pid)
            time.sleep(self._pause_s())
            self._ask()

    def _lead(self) -> int:
        log.info("taking the lead, in epoch %d", self._contender.epoch, extra=about("lead_taken"))
        line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
        if (fork := os.fork()) == 0:
            line.close()
            self._be_the_fork(theirs)
        self._fork = fork
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
        theirs.close()
        try:
            with contextlib.suppress(OSError):
                self._keep_seat(line)
        finally:
            self._fork = 0
            os.kill(fork, signal.SIGKILL)  # One that has exited keeps its status.
            status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
            line.close()
        if status > 0:
            self._ask()  # Perhaps only because it found that it had been superseded.
        has_lost = status == -signal.SIGKILL or (
            status > 0 and not self._contender.may_act(boot_ms())
        )
        if has_lost and not self._is_stopping:
            log.warning(
                "gave up the lead: the manager was killed, paused or cut off",
                extra=about("lead_lost"),
            )
            return 0
        self._is_stopping = True
        return status if status >= 0 else int(status not in (-signal.SIGTERM, -signal.SIGINT))

    def _keep_seat(self, line: socket.socket) -> None:
        """For as long as the fork lives, and has confirmed a deadline that is yet to come."""
        contender = self._contender
        told_ms = confirmed_ms = contender.until_ms
        while contender.may_act(now_ms := boot_ms()) and now_ms < confirmed_ms:
            if select.select([line], [], [], self._pause_s())[0]:
                if not (word := line.recv(8)):
                    return
                confirmed_ms = int.from_bytes(word)
                continue
            self._ask()
            if contender.until_ms != told_ms:
                line.send((told_ms := contender.until_ms).to_bytes(8))

    def _be_the_fork(self, line: socket.socket) -> NoReturn:
        try:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)  # It has yet to read the settings.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
            self._serve(Term(self._contender.epoch, self._contender.until_ms, line))
        except NoAnswerError as error:
            log.error("%s", error.cause)
            os.kill(os.getpid(), signal.SIGKILL)
        except (QyardError, OSError) as error:
            log.critical("%s", error)
            os._exit(getattr(error, "exit_status", 1))
        except BaseException as error:
            crash(error)
        os._exit(0)

    def _ask(self) -> None:
        try:
            seat, trouble = self._row.ask(self._contender.ask(boot_ms(), time.time())), ""
            self._contender.hear(seat, boot_ms())
        except NoAnswerError as error:
            self._contender.miss(boot_ms())
            trouble = error.cause
        if bool(trouble) != bool(self._trouble):
            log.warning("%s", trouble or "the database answers again")
        self._trouble = trouble

    def _pause_s(self) -> float:
        return max(0, self._contender.wake_at_ms - boot_ms()) / 1000

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        self._is_stopping |= number != signal.SIGHUP
        if self._fork:
            os.kill(self._fork, number)
