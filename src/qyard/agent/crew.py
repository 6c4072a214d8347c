"""qe's runners: forking them, reusing them, and cleaning up after one that dies."""

import contextlib
import os
import select
import signal
import socket
import time
from collections.abc import Iterator
from functools import partial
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
from qyard.runner import control, processes
from qyard.runner.kept_output import collect_both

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


class _Runner:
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
        self._by_descriptor: dict[int, _Runner] = {}
        self._busy: dict[int, _Runner] = {}
        self._idle: list[_Runner] = []
        self._unproven: list[Result] = []  # Not to be told until their processes are gone.

    def start(self, attempt: Attempt, template: Template, now_ms: int) -> None:
        owner = template.owner if self.quarters else None
        try:
            runner = self._idle_runner(owner, now_ms) or self._fork(owner)
        except OSError as error:
            message = f"the node cannot make a process: {error.strerror}"
            self._await_proof(Result(attempt.serial, Outcome.REFUSED, message=message))
            return
        runner.serial, runner.waiting, runner.is_frozen = attempt.serial, (attempt, template), False
        self._busy[attempt.serial] = runner
        if owner and runner.uid is None:
            self._set_due(runner, now_ms + ADMIT_WITHIN_MS)
        else:
            self._launch(runner, attempt, template, now_ms)

    def terminate(self, serial: int, fate: State | None, now_ms: int) -> None:
        if (runner := self._busy.get(serial)) and runner.waiting:
            self._dismiss(runner, Result(serial, Outcome.RETURNED))
        elif runner and not runner.is_packing:
            runner.peer.send(control.End(fate))
            self._set_due(runner, now_ms + int(self.terms.kill_grace_s * 1000) + OBEY_WITHIN_MS)

    def freeze(self, serial: int, frozen: bool) -> None:
        if runner := self._busy.get(serial):
            runner.is_frozen = frozen
            runner.peer.send(control.Freeze(frozen))

    def visit(self, visit: Visit) -> None:
        if (runner := self._busy.get(visit.serial)) and not runner.waiting:
            runner.peer.send(visit)

    def kill(self, serial: int) -> None:
        """Its processes fall to qe, which ends them when it sees the runner gone."""
        if runner := self._busy.get(serial):
            runner.due_ms = FOREVER_MS
            with contextlib.suppress(ProcessLookupError):
                os.kill(runner.pid, signal.SIGKILL)

    def serve(self, descriptor: int, now_ms: int) -> list[Result]:
        if (runner := self._by_descriptor.get(descriptor)) is None:
            return []
        results = []
        for payload in list(runner.peer.serve()):
            if runner.serial is not None and (
                result := self._hear(runner, _decode(payload), now_ms)
            ):
                results.append(result)
        if not runner.peer.is_open and self._by_descriptor.get(descriptor) is runner:
            self._dismiss(runner)
        return results

    def tend(self, now_ms: int) -> Iterator[Result]:
        """Does what is due, and gives the results of the jobs whose runner died."""
        for runner in [
            runner for runner in self._by_descriptor.values() if runner.due_ms <= now_ms
        ]:
            if runner.serial is None:
                self._dismiss(runner)
            elif runner.waiting:
                self._fail(runner, f"the node could not look up the account {runner.owner} in time")
            else:
                self.kill(runner.serial)
        self.due_ms = min((r.due_ms for r in self._by_descriptor.values()), default=FOREVER_MS)
        self._reap()
        if not self._unproven:
            return
        spared = {runner.pid for runner in self._by_descriptor.values()}
        spared.update(self.quarters.janitors if self.quarters else ())
        if strays := processes.descendants(spared):
            processes.send_signal(strays, signal.SIGKILL)
            self.due_ms = now_ms + SWEEP_INTERVAL_MS
        # A stray may be stuck for long, and is not of an attempt that never started.
        proven = [each for each in self._unproven if not strays or each.outcome != Outcome.LOST]
        self._unproven = [each for each in self._unproven if each not in proven]
        # On a shared node root must not open what the job has written.
        kept = self.quarters.sizes if self.quarters else partial(collect_both, self._output_dir)
        for result in proven:
            yield replace(result, kept=kept(result.serial, self.terms.max_output_bytes))

    def disband(self) -> None:
        for runner in list(self._by_descriptor.values()):
            self._dismiss(runner)
        self._reap(until_none=True)

    def _hear(self, runner: _Runner, message: control.FromRunner, now_ms: int) -> Result | None:
        match message:
            case control.Ended(result) if result.serial == runner.serial:
                self._fences.take_down(result.serial, now_ms)
                self.uses.pop(result.serial, None)
                del self._busy[result.serial]
                runner.serial, runner.is_packing = None, False
                self._set_due(runner, min(now_ms + RETIRE_IDLE_AFTER_MS, runner.fresh_until_ms))
                self._idle.append(runner)
                return result
            case control.Using(use) if use.serial == runner.serial:
                self.uses[use.serial] = use
            case control.Stuck():
                self._fences.take_down(runner.serial or 0, now_ms)
                runner.fresh_until_ms = now_ms
            case control.Packing():
                runner.is_packing, runner.due_ms = True, FOREVER_MS
            case control.Admitted(uid) if runner.waiting:
                runner.uid = uid
                self._launch(runner, *runner.waiting, now_ms)
            case control.Rejected(reason) if runner.waiting:
                self._fail(runner, reason)
        return None

    def _launch(self, runner: _Runner, attempt: Attempt, template: Template, now_ms: int) -> None:
        serial, place = attempt.serial, (self._output_dir, b"")
        if (capacity := self._fences.capacity) and capacity.offline:
            self._dismiss(runner, Result(serial, Outcome.REFUSED, message=capacity.offline))
            return
        if not has_room(self._output_dir):  # It would fail at its first word.
            self.lacks_room = True
            self._dismiss(runner, Result(serial, Outcome.REFUSED, message=DISK_FULL))
            return
        try:
            if self.quarters and runner.uid is not None:
                wants_disk = bool(claim_of(attempt, template).get("disk"))
                place = self.quarters.lend(serial, runner.uid, template, wants_disk)
            bounds, descriptors = self._fences.put_up(attempt, template, now_ms)
        except OSError as error:
            self._fail(runner, f"the node cannot make its directories or cgroups: {error.strerror}")
            return
        if runner.prepared != (prepare := control.Prepare(template, self.terms)):
            runner.peer.send(prepare)
        runner.peer.send(control.Run(attempt, bounds, *place), descriptors)
        runner.prepared, runner.waiting, runner.due_ms = prepare, None, FOREVER_MS
        if runner.is_frozen:
            runner.peer.send(control.Freeze(frozen=True))

    def _idle_runner(self, owner: str | None, now_ms: int) -> _Runner | None:
        for runner in reversed(self._idle):
            if runner.owner == owner and now_ms < runner.fresh_until_ms:
                self._idle.remove(runner)
                return runner
        return None

    def _reap(self, *, until_none: bool = False) -> None:
        flags = os.WNOHANG * (not until_none) | os.WUNTRACED * bool(self.quarters)
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, flags))[0]:
                if os.WIFSTOPPED(child[1]):  # By its owner, whose job would then have no limits.
                    os.kill(child[0], signal.SIGKILL)
                elif self.quarters:
                    self.quarters.note_exit(child[0])

    def _set_due(self, runner: _Runner, due_ms: int) -> None:
        runner.due_ms, self.due_ms = due_ms, min(self.due_ms, due_ms)

    def _await_proof(self, result: Result) -> None:
        self._unproven.append(result)
        self.due_ms = 0

    def _fail(self, runner: _Runner, reason: str) -> None:
        self._dismiss(runner, Result(runner.serial or 0, Outcome.CANNOT_START, message=reason))

    def _dismiss(self, runner: _Runner, result: Result | None = None) -> None:
        runner.peer.close()
        del self._by_descriptor[runner.peer.descriptor]
        serial, runner.serial = runner.serial, None
        if serial is None:
            self._idle.remove(runner)
            return
        del self._busy[serial]
        self._fences.take_down(serial, boot_ms())
        lost = Result(serial, Outcome.LOST, message=_KILLED, started_at=int(time.time()))
        self._await_proof(result or lost)

    def _fork(self, owner: str | None) -> _Runner:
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
        runner = self._by_descriptor[ours.fileno()] = _Runner(pid, Peer(ours, self._poller), owner)
        return runner
