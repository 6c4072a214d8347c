"""qe's runners: forking them, reusing them, and cleaning up after one that dies."""

import contextlib
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterator

import msgspec

from qyard.agent import kept_output, processes
from qyard.agent.peer import Peer
from qyard.agent.runner import End, Freeze, Packing, Prepare, Run, Runner
from qyard.model.attempts import Attempt, Result, Template
from qyard.model.orders import FOREVER_MS, Terms
from qyard.model.states import Outcome

RETIRE_IDLE_AFTER_MS = 10_000
OBEY_WITHIN_MS = 2_000  # Beyond the grace period. A runner can hang on a FIFO or a dead mount.
SWEEP_INTERVAL_MS = 20

_KILLED = "its runner was killed"
_decode = msgspec.msgpack.Decoder(Result).decode
_PACKING = msgspec.msgpack.encode(Packing())


class _Hand:
    def __init__(self, pid: int, peer: Peer) -> None:
        self.pid, self.peer = pid, peer
        self.prepared: Prepare | None = None
        self.serial: int | None = None
        self.is_packing = False
        self.due_ms = FOREVER_MS  # When to retire it if idle, or to kill it if busy.


class Crew:
    def __init__(self, poller: select.epoll, output_dir: str, mark: int) -> None:
        self.terms = Terms({})
        self.due_ms = FOREVER_MS  # When to `tend`, at the latest.
        self._poller, self._output_dir, self._mark = poller, output_dir, mark
        self._by_descriptor: dict[int, _Hand] = {}
        self._busy: dict[int, _Hand] = {}
        self._idle: list[_Hand] = []
        self._unproven: list[Result] = []  # Not to be told until their processes are gone.

    def start(self, attempt: Attempt, template: Template) -> None:
        try:
            hand = self._idle.pop() if self._idle else self._fork()
        except OSError as error:
            message = f"the node cannot make a process: {error.strerror}"
            self._await_proof(Result(attempt.serial, Outcome.REFUSED, message=message))
            return
        if hand.prepared != (prepare := Prepare(template, self.terms)):
            hand.peer.send(prepare)
        hand.peer.send(Run(attempt))
        hand.prepared, hand.serial, hand.due_ms = prepare, attempt.serial, FOREVER_MS
        self._busy[attempt.serial] = hand

    def terminate(self, serial: int, now_ms: int) -> None:
        if (hand := self._busy.get(serial)) and not hand.is_packing:
            hand.peer.send(End())
            self._set_due(hand, now_ms + int(self.terms.kill_grace_s * 1000) + OBEY_WITHIN_MS)

    def freeze(self, serial: int, frozen: bool) -> None:
        if hand := self._busy.get(serial):
            hand.peer.send(Freeze(frozen))

    def kill(self, serial: int) -> None:
        """Its processes fall to qe, which ends them when it sees the runner gone."""
        if hand := self._busy.get(serial):
            hand.due_ms = FOREVER_MS
            with contextlib.suppress(ProcessLookupError):
                os.kill(hand.pid, signal.SIGKILL)

    def serve(self, descriptor: int, now_ms: int) -> list[Result]:
        if (hand := self._by_descriptor.get(descriptor)) is None:
            return []
        payloads = list(hand.peer.serve())
        if _PACKING in payloads:
            hand.is_packing, hand.due_ms = True, FOREVER_MS
        results: list[Result] = [_decode(payload) for payload in payloads if payload != _PACKING]
        for result in results:
            del self._busy[result.serial]
            hand.serial, hand.is_packing = None, False
            self._set_due(hand, now_ms + RETIRE_IDLE_AFTER_MS)
            self._idle.append(hand)
        if not hand.peer.is_open:
            self._dismiss(hand)
        return results

    def tend(self, now_ms: int) -> Iterator[Result]:
        """Does what is due, and gives the results of the jobs whose runner died."""
        for hand in [hand for hand in self._by_descriptor.values() if hand.due_ms <= now_ms]:
            if hand.serial is None:
                self._dismiss(hand)
            else:
                self.kill(hand.serial)
        self.due_ms = min((h.due_ms for h in self._by_descriptor.values()), default=FOREVER_MS)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not self._unproven:
            return
        if strays := processes.descendants({hand.pid for hand in self._by_descriptor.values()}):
            processes.send_signal(strays, signal.SIGKILL)
            self.due_ms = now_ms + SWEEP_INTERVAL_MS
            return
        proven, self._unproven = self._unproven, []
        for result in proven:
            limit = self.terms.max_output_bytes
            kept = kept_output.collect_both(self._output_dir, result.serial, limit)
            yield msgspec.structs.replace(result, kept=kept)

    def disband(self) -> None:
        for hand in list(self._by_descriptor.values()):
            self._dismiss(hand)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()

    def _set_due(self, hand: _Hand, due_ms: int) -> None:
        hand.due_ms, self.due_ms = due_ms, min(self.due_ms, due_ms)

    def _await_proof(self, result: Result) -> None:
        self._unproven.append(result)
        self.due_ms = 0

    def _dismiss(self, hand: _Hand) -> None:
        hand.peer.close()
        del self._by_descriptor[hand.peer.descriptor]
        if hand.serial is None:
            self._idle.remove(hand)
        else:
            del self._busy[hand.serial]
            lost = Result(hand.serial, Outcome.LOST, message=_KILLED, started_at=int(time.time()))
            self._await_proof(lost)

    def _fork(self) -> _Hand:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                pid = os.fork()
            except OSError:
                ours.close()
                raise
            if pid == 0:
                self._become_runner(theirs)
        hand = self._by_descriptor[ours.fileno()] = _Hand(pid, Peer(ours, self._poller))
        return hand

    def _become_runner(self, control: socket.socket) -> None:
        try:
            signal.set_wakeup_fd(-1)
            os.closerange(3, control.fileno())
            os.closerange(control.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
            sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
            null = os.open(os.devnull, os.O_RDWR)
            for number in range(3):
                os.dup2(null, number)
            Runner(control, self._output_dir, self._mark).serve()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
