"""qe's runners: forking them, reusing them, and cleaning up after one that dies."""

import contextlib
import os
import select
import signal
import socket
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from qyard.agent.fences import Fences
from qyard.agent.forking import become_runner
from qyard.agent.peer import Peer
from qyard.host.clock import boot_ms
from qyard.host.disk import has_room
from qyard.model.attempts import Attempt, Result, Template, Use
from qyard.model.messages import Visit
from qyard.model.orders import FOREVER_MS, Terms, claim_of
from qyard.model.states import Outcome, State
from qyard.runner import control, kept_output, processes

if TYPE_CHECKING:
    from qyard.agent.quarters import Quarters

RETIRE_IDLE_AFTER_MS = 10_000
READMIT_AFTER_MS = 30_000  # So that a locked account, or a change of groups, takes effect.
ADMIT_WITHIN_MS = 60_000
OBEY_WITHIN_MS = 2_000  # Beyond the grace period. A runner can hang on a FIFO or a dead mount.
SWEEP_INTERVAL_MS = 20

DISK_FULL = "its disk is full"
_KILLED = "its runner was killed"
_decode = msgspec.msgpack.Decoder(control.FromRunner).decode


class _Hand:
    def __init__(self, pid: int, peer: Peer, owner: str | None) -> None:
        self.pid, self.peer, self.owner = pid, peer, owner  # No owner: it stays who qe is.
        self.uid: int | None = None
        self.fresh_until_ms = boot_ms() + READMIT_AFTER_MS if owner else FOREVER_MS
        self.prepared: control.Prepare | None = None
        self.serial: int | None = None
        self.waiting: tuple[Attempt, Template] | None = None  # For the runner to be admitted.
        self.is_packing = self.is_frozen = False
        self.due_ms = FOREVER_MS  # When to retire it if idle, or to kill it if busy.


class Crew:
    def __init__(self, poller: select.epoll, output_dir: str, mark: int, fences: Fences) -> None:
        self.terms = Terms({})
        self.quarters: Quarters | None = None  # On a shared node.
        self.uses: dict[int, Use] = {}  # Those that qd has not been told.
        self.due_ms = FOREVER_MS  # When to `tend`, at the latest.
        self.lacks_room = False  # A job was turned away for that.
        self._poller, self._output_dir, self._mark, self._fences = poller, output_dir, mark, fences
        self._by_descriptor: dict[int, _Hand] = {}
        self._busy: dict[int, _Hand] = {}
        self._idle: list[_Hand] = []
        self._unproven: list[Result] = []  # Not to be told until their processes are gone.

    def start(self, attempt: Attempt, template: Template, now_ms: int) -> None:
        owner = template.owner if self.quarters else None
        try:
            hand = self._idle_hand(owner, now_ms) or self._fork(owner)
        except OSError as error:
            message = f"the node cannot make a process: {error.strerror}"
            self._await_proof(Result(attempt.serial, Outcome.REFUSED, message=message))
            return
        hand.serial, hand.waiting, hand.is_frozen = attempt.serial, (attempt, template), False
        self._busy[attempt.serial] = hand
        if owner and hand.uid is None:
            self._set_due(hand, now_ms + ADMIT_WITHIN_MS)
        else:
            self._launch(hand, attempt, template, now_ms)

    def terminate(self, serial: int, fate: State | None, now_ms: int) -> None:
        if (hand := self._busy.get(serial)) and hand.waiting:
            self._dismiss(hand, Result(serial, Outcome.RETURNED))
        elif hand and not hand.is_packing:
            hand.peer.send(control.End(fate))
            self._set_due(hand, now_ms + int(self.terms.kill_grace_s * 1000) + OBEY_WITHIN_MS)

    def freeze(self, serial: int, frozen: bool) -> None:
        if hand := self._busy.get(serial):
            hand.is_frozen = frozen
            hand.peer.send(control.Freeze(frozen))

    def visit(self, visit: Visit) -> None:
        if (hand := self._busy.get(visit.serial)) and not hand.waiting:
            hand.peer.send(visit)

    def kill(self, serial: int) -> None:
        """Its processes fall to qe, which ends them when it sees the runner gone."""
        if hand := self._busy.get(serial):
            hand.due_ms = FOREVER_MS
            with contextlib.suppress(ProcessLookupError):
                os.kill(hand.pid, signal.SIGKILL)

    def serve(self, descriptor: int, now_ms: int) -> list[Result]:
        if (hand := self._by_descriptor.get(descriptor)) is None:
            return []
        results = []
        for payload in list(hand.peer.serve()):
            if hand.serial is not None and (result := self._hear(hand, _decode(payload), now_ms)):
                results.append(result)
        if not hand.peer.is_open and self._by_descriptor.get(descriptor) is hand:
            self._dismiss(hand)
        return results

    def tend(self, now_ms: int) -> Iterator[Result]:
        """Does what is due, and gives the results of the jobs whose runner died."""
        for hand in [hand for hand in self._by_descriptor.values() if hand.due_ms <= now_ms]:
            if hand.serial is None:
                self._dismiss(hand)
            elif hand.waiting:
                self._fail(hand, f"the node could not look up the account {hand.owner} in time")
            else:
                self.kill(hand.serial)
        self.due_ms = min((h.due_ms for h in self._by_descriptor.values()), default=FOREVER_MS)
        self._reap()
        if not self._unproven:
            return
        spared = {hand.pid for hand in self._by_descriptor.values()}
        if strays := processes.descendants(
            spared.union(self.quarters.janitors if self.quarters else ())
        ):
            processes.send_signal(strays, signal.SIGKILL)
            self.due_ms = now_ms + SWEEP_INTERVAL_MS
        # A stray may be stuck for long, and is not of an attempt that never started.
        proven = [each for each in self._unproven if not strays or each.outcome != Outcome.LOST]
        self._unproven = [each for each in self._unproven if each not in proven]
        for result in proven:
            serial, limit = result.serial, self.terms.max_output_bytes
            if self.quarters:
                yield replace(result, kept=self.quarters.sizes(serial, limit))
            else:
                yield replace(
                    result, kept=kept_output.collect_both(self._output_dir, serial, limit)
                )

    def disband(self) -> None:
        for hand in list(self._by_descriptor.values()):
            self._dismiss(hand)
        self._reap(until_none=True)

    def _hear(self, hand: _Hand, message: control.FromRunner, now_ms: int) -> Result | None:
        match message:
            case control.Ended(result) if result.serial == hand.serial:
                self._fences.take_down(result.serial, now_ms)
                self.uses.pop(result.serial, None)
                del self._busy[result.serial]
                hand.serial, hand.is_packing = None, False
                self._set_due(hand, min(now_ms + RETIRE_IDLE_AFTER_MS, hand.fresh_until_ms))
                self._idle.append(hand)
                return result
            case control.Using(use) if use.serial == hand.serial:
                self.uses[use.serial] = use
            case control.Stuck():
                self._fences.take_down(hand.serial or 0, now_ms)
                hand.fresh_until_ms = now_ms
            case control.Packing():
                hand.is_packing, hand.due_ms = True, FOREVER_MS
            case control.Admitted(uid) if hand.waiting:
                hand.uid = uid
                self._launch(hand, *hand.waiting, now_ms)
            case control.Rejected(reason) if hand.waiting:
                self._fail(hand, reason)
        return None

    def _launch(self, hand: _Hand, attempt: Attempt, template: Template, now_ms: int) -> None:
        serial, place = attempt.serial, (self._output_dir, b"")
        if (capacity := self._fences.capacity) and capacity.offline:
            self._dismiss(hand, Result(serial, Outcome.REFUSED, message=capacity.offline))
            return
        if not has_room(self._output_dir):  # It would fail at its first word.
            self.lacks_room = True
            self._dismiss(hand, Result(serial, Outcome.REFUSED, message=DISK_FULL))
            return
        try:
            if self.quarters and hand.uid is not None:
                wants_disk = bool(claim_of(attempt, template).get("disk"))
                place = self.quarters.lend(serial, hand.uid, template, wants_disk)
            bounds, descriptors = self._fences.put_up(attempt, template, now_ms)
        except OSError as error:
            self._fail(hand, f"the node cannot make its directories or cgroups: {error.strerror}")
            return
        if hand.prepared != (prepare := control.Prepare(template, self.terms)):
            hand.peer.send(prepare)
        hand.peer.send(control.Run(attempt, bounds, *place), descriptors)
        hand.prepared, hand.waiting, hand.due_ms = prepare, None, FOREVER_MS
        if hand.is_frozen:
            hand.peer.send(control.Freeze(frozen=True))

    def _idle_hand(self, owner: str | None, now_ms: int) -> _Hand | None:
        for hand in reversed(self._idle):
            if hand.owner == owner and now_ms < hand.fresh_until_ms:
                self._idle.remove(hand)
                return hand
        return None

    def _reap(self, *, until_none: bool = False) -> None:
        flags = os.WNOHANG * (not until_none) | os.WUNTRACED * bool(self.quarters)
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, flags))[0]:
                if os.WIFSTOPPED(child[1]):  # By its owner, whose job would then have no limits.
                    os.kill(child[0], signal.SIGKILL)
                elif self.quarters:
                    self.quarters.note_exit(child[0])

    def _set_due(self, hand: _Hand, due_ms: int) -> None:
        hand.due_ms, self.due_ms = due_ms, min(self.due_ms, due_ms)

    def _await_proof(self, result: Result) -> None:
        self._unproven.append(result)
        self.due_ms = 0

    def _fail(self, hand: _Hand, reason: str) -> None:
        self._dismiss(hand, Result(hand.serial or 0, Outcome.CANNOT_START, message=reason))

    def _dismiss(self, hand: _Hand, result: Result | None = None) -> None:
        hand.peer.close()
        del self._by_descriptor[hand.peer.descriptor]
        serial, hand.serial = hand.serial, None
        if serial is None:
            self._idle.remove(hand)
            return
        del self._busy[serial]
        self._fences.take_down(serial, boot_ms())
        lost = Result(serial, Outcome.LOST, message=_KILLED, started_at=int(time.time()))
        self._await_proof(result or lost)

    def _fork(self, owner: str | None) -> _Hand:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                pid = os.fork()
            except OSError:
                ours.close()
                raise
            if pid == 0:
                switch = (owner, self.quarters.charter) if owner and self.quarters else None
                become_runner(theirs, self._mark, switch)
        hand = self._by_descriptor[ours.fileno()] = _Hand(pid, Peer(ours, self._poller), owner)
        return hand
