"""qe as root beside qm, which is not: `pam_unix` checks another's password only for root.

It has no name by which to reach it, only the socket that it inherits, and it ends with that.
"""

import contextlib
import logging
import os
import signal
import socket
import stat
import time

import msgspec

from qyard.agent import pam
from qyard.host import accounts, daemon
from qyard.host.logs import about
from qyard.model.errors import InputError
from qyard.model.passwords import (
    CHECK_WITHIN_S,
    CHECKS_AT_ONCE,
    MAX_PACKET_BYTES,
    Question,
    Verdict,
)

# So that its speed does not tell what was wrong, and not even a subverted qm can guess quickly.
REFUSAL_TAKES_S = 2

log = logging.getLogger(__name__)


def serve() -> None:
    if not stat.S_ISSOCK(os.fstat(0).st_mode):
        raise InputError("only qm starts this", fix="start qm serve as root")
    daemon.begin("qe")
    daemon.hide_memory()
    line, checks = socket.socket(fileno=os.dup(0)), set[int]()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # PAM's modules may start programs.
    with contextlib.suppress(ConnectionError):
        while packet := line.recv(MAX_PACKET_BYTES):
            checks = {pid for pid in checks if not os.waitpid(pid, os.WNOHANG)[0]}
            if len(checks) == CHECKS_AT_ONCE:
                checks.discard(os.wait()[0])
            try:
                checks.add(_fork_check(line, packet))
            except OSError as error:  # That login times out, and qm could start no other qe.
                log.error("cannot check a password: %s", error)
    for pid in checks:
        os.kill(pid, signal.SIGKILL)


def _fork_check(line: socket.socket, packet: bytes) -> int:
    """A module that hangs, crashes or leaks takes only its own process with it."""
    if pid := os.fork():
        return pid
    try:
        signal.alarm(CHECK_WITHIN_S)
        refuse_at_s = time.monotonic() + REFUSAL_TAKES_S
        question = msgspec.msgpack.decode(packet, type=Question)
        if not (account := _opened_account(question)):
            time.sleep(max(0, refuse_at_s - time.monotonic()))
        line.send(msgspec.msgpack.encode(Verdict(question.ticket, account)))
    except (OSError, msgspec.DecodeError) as error:
        log.error("cannot check a password: %s", error)
    finally:
        os._exit(0)


def _opened_account(question: Question) -> str:
    account = accounts.find_account(question.name)
    if account and (account.uid == 0 or accounts.is_service(account.name)):
        reason = "it is no ordinary user's account"
    else:
        reason = pam.check_password(question.name, os.fsdecode(question.password), question.source)
    if account and not reason:
        return account.name
    who = account.name if account else "an unknown name"  # Which may be a mistyped password.
    log.warning(
        "refused a login as %s from %s: %s",
        who,
        question.source,
        reason or "no account",
        extra=about("login_refused", source=question.source),
    )
    return ""
