"""Asks the pool for its workflows' steps, has them done side by side, and tells how they went."""

import contextlib
import fcntl
import logging
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from qyard.client.connection import Connection
from qyard.client.personal import home_directory
from qyard.courier.threads import REST_S, start_vital
from qyard.courier.understudy import Understudy
from qyard.courier.workflows.lanes import Lanes
from qyard.host import daemon, layout
from qyard.model.errors import QyardError
from qyard.model.steps import Context, Step, StepResult, StepsAsked, StepsGiven
from qyard.model.workflow import REMOVED

if TYPE_CHECKING:
    from qyard.client.queue import Queue
    from qyard.courier.workflows.slips import Key, Slip

POLL_S = 3
MAX_CONTEXTS = 1_000
MAX_SCRIPTS = 256  # Of one workflow at once, whatever it allows itself.
# Each of these takes a connection, and a pool limits those.
MAX_SUBMITS, MAX_REPORTS = 128, 8

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Held:
    slip: "Slip | None"
    is_withdrawn: bool = False


class _Workflow:
    def __init__(self, context: Context) -> None:
        self.context, self.submits, self.scripts = context, Lanes(), Lanes(MAX_SCRIPTS, MAX_SCRIPTS)


class Steward:
    """One thread keeps a poll open. The thread that has done a step tells of it by another."""

    def __init__(self, connection: Connection, understudy: Understudy) -> None:
        self._connection, self._understudy = connection, understudy
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._submitting = threading.Semaphore(MAX_SUBMITS)
        self._reporting = threading.Semaphore(MAX_REPORTS)
        self._held: dict[Key, _Held] = {}
        self._workflows: dict[int, _Workflow] = {}
        # For each poll on its way, the steps let go since it left, which its answer may still name.
        self._overtaken: dict[object, set[Key]] = {}
        self._directory = ""  # Of slips, once there is a workflow.
        self._office: BinaryIO | None = None

    @property
    def is_at_work(self) -> bool:
        return bool(self._held)

    @cached_property
    def _queue(self) -> "Queue":
        from qyard.client.queue import Queue

        return Queue(self._connection)

    def __enter__(self) -> None:
        start_vital("do workflows' steps", self._run)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._stop.set()
            self._understudy.dismiss("workflows")
            if self._office:
                self._office.close()

    def _run(self) -> None:
        timeout_s = 0
        while not self._stop.is_set():
            try:
                self._poll(timeout_s)
                timeout_s = POLL_S
            except QyardError:
                self._stop.wait(REST_S)

    def _poll(self, timeout_s: float, results: tuple[StepResult, ...] = ()) -> None:
        with self._lock:
            if len(self._workflows) > MAX_CONTEXTS:
                at_work = {number for number, _ in self._held}
                self._workflows = {n: one for n, one in self._workflows.items() if n in at_work}
            known = self._workflows.copy()
            asked = StepsAsked(timeout_s, results, tuple(self._held), tuple(known))
            overtaken = self._overtaken[mark := object()] = set()
        try:
            given = self._connection.call("steps", msgspec.to_builtins(asked), POLL_S)
            given["steps"] = [*map(_readable, given.get("steps", ()))]
            answer = msgspec.convert(given, StepsGiven, str_keys=True)
            if not self._directory:
                return self._take_office(answer)
            with self._lock:
                if not self._stop.is_set():
                    self._hear(answer, known, overtaken)
        finally:
            with self._lock:
                del self._overtaken[mark]
        return None

    def _take_office(self, answer: StepsGiven) -> None:
        """A user can have two couriers for a pool, by two tokens. Only one of them does steps."""
        name = f"{self._connection.courier.host}-{answer.account}"
        directory = os.path.join(home_directory(), layout.SCRIPTS, name)
        if not (answer.has_workflows or os.path.isdir(directory)):
            return None
        from qyard.courier.workflows.slips import Slip, slips_in

        daemon.lift_open_files()
        os.makedirs(directory, 0o700, exist_ok=True)
        office = open(os.path.join(directory, "lock"), "ab")  # noqa: SIM115
        fcntl.flock(office, fcntl.LOCK_EX)
        with self._lock:
            if self._stop.is_set():
                return office.close()
            self._directory, self._office = directory, office
            for key in slips_in(directory):  # The last courier's.
                held = self._held[key] = _Held(slip := Slip(directory, key))
                self._in_thread(key, held, partial(_awaited, key, slip))
        return None

    def _hear(self, answer: StepsGiven, known: dict[int, _Workflow], overtaken: "set[Key]") -> None:
        if answer.has_workflows:
            self._understudy.engage("workflows")
        elif not self._held:
            self._understudy.dismiss("workflows")
        for number, context in answer.contexts.items():
            self._workflows.setdefault(number, _Workflow(context))
        for step in answer.steps:
            if (key := (step.workflow, step.ticket)) not in self._held and key not in overtaken:
                self._begin(step, self._workflows.get(step.workflow) or known[step.workflow])
        for key in answer.withdrawn:
            if key not in self._held and key not in overtaken:  # It never began.
                self._held[key] = _Held(None)
            if (held := self._held.get(key)) and not held.is_withdrawn:
                held.is_withdrawn = True
                if held.slip:
                    held.slip.withdraw()
                else:  # It cannot be broken off, but the pool will refuse its submission.
                    self._in_thread(key, held, partial(StepResult, *key, REMOVED))

    def _begin(self, step: Step, workflow: _Workflow) -> None:
        from qyard.courier.workflows import errands
        from qyard.courier.workflows.slips import Slip

        key, is_script = (step.workflow, step.ticket), step.kind in ("pre", "post", "hold")
        held = self._held[key] = _Held(Slip(self._directory, key) if is_script else None)

        def perform() -> StepResult | None:
            if held.is_withdrawn and not is_script:
                return StepResult(*key, REMOVED)
            if step.kind == "unknown":
                return StepResult(*key, 1, "the courier cannot read this step; upgrade qyard")
            try:
                with contextlib.nullcontext() if is_script else self._submitting:
                    return errands.perform(self._queue, step, workflow.context, held.slip)
            except Exception as error:  # It would fail again, and keep all other steps waiting.
                log.exception("a step of the workflow %d has failed", step.workflow)
                return errands.failure(step, f"a fault in qyard: {error!r}")

        lanes = workflow.scripts if is_script else workflow.submits
        lanes.add(partial(self._see_to, key, held, perform))

    def _in_thread(self, key: "Key", held: _Held, work: Callable[[], StepResult | None]) -> None:
        threading.Thread(target=self._see_to, args=(key, held, work), daemon=True).start()

    def _see_to(self, key: "Key", held: _Held, work: Callable[[], StepResult | None]) -> None:
        result = work()
        while result and self._held.get(key) is held:
            if self._stop.is_set():
                return
            try:
                with self._reporting:
                    self._poll(0, (result,))
                break
            except QyardError:
                self._stop.wait(REST_S)
        with self._lock:
            if held.slip and not self._stop.is_set():  # Otherwise it is the next steward's.
                with contextlib.suppress(OSError):
                    held.slip.discard()
            if self._held.get(key) is held:
                del self._held[key]
                for overtaken in self._overtaken.values():
                    overtaken.add(key)


def _readable(step: dict[str, object]) -> object:
    try:
        return msgspec.convert(step, Step)
    except msgspec.ValidationError:
        return {"workflow": step["workflow"], "ticket": step["ticket"], "kind": "unknown"}


def _awaited(key: "Key", slip: "Slip") -> StepResult | None:
    end = slip.see_through(None)
    return end and StepResult(*key, *end)
