"""A job's processes, from the start of the first until the last is reaped."""

import contextlib
import math
import os
import signal
import time
from collections.abc import Callable
from resource import struct_rusage

import psutil

from qyard.model.attempts import Result
from qyard.model.states import Outcome
from qyard.runner import inspection, processes
from qyard.runner.launch import Entrance, Launch, start

# SIGTSTP can be caught, which lets a launcher such as mpirun pass it on before it is stopped.
SIGSTOP_AFTER_S = 0.5
STOP_FORKED_AFTER_S = 0.05
STOP_AGAIN_AFTER_S = 10.0  # Its owner can send SIGCONT too.
FREEZE_AGAIN_AFTER_S = 1.0  # On v1 a process can miss the order, and the kernel does not repeat it.
LEAVE_TO_CGROUP_AFTER_S = 3.0


class Job:
    def __init__(
        self,
        serial: int,
        launch: Launch,
        streams: dict[int, int],
        entrance: Entrance,
        freezer: Callable[[bool], None] | None = None,
        *,
        starts: bool = True,
    ) -> None:
        """A member of a gang may start nothing of its own, and then has no `pid`."""
        self.serial, self.launch, self.entrance, self._freezer = serial, launch, entrance, freezer
        self.pid, self._container = start(launch, streams, entrance) if starts else (0, None)
        self.on_exit: Callable[[int, int], None] | None = None  # For its other children.
        self.status: int | None = None
        self.verdict: tuple[Outcome, str] | None = None  # Why we are ending it.
        self.kill_at = self.stop_at = math.inf
        self._started_at = int(time.time())
        self._began = time.monotonic()  # Each suspension moves it forward.
        self._frozen_at: float | None = None
        self._wall_s = self._user_s = self._system_s = 0.0
        self._peak_kib = 0

    @property
    def is_frozen(self) -> bool:
        return self._frozen_at is not None

    def deadline(self, limit_s: float | None) -> float:
        """When it will have run for that long, not counting its suspensions."""
        return self._began + limit_s if limit_s and self._frozen_at is None else math.inf

    def reap(self) -> bool:
        """Collects the processes that have ended, and says whether any are left."""
        try:
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                self._count(*ended)
        except ChildProcessError:
            return False
        if self._container and self.status is None and self._frozen_at is None:
            self._revive_apptainer()
        return True

    def signal_group(self, number: int) -> None:
        """As a shell signals a command."""
        (self._container or processes).signal_group(self.pid, number)

    def close(self) -> None:
        """Call when its processes are gone."""
        if container := self._container:
            self._container = None
            if not self.verdict and (cause := container.why_not_started(self.exit_code)):
                self.verdict, self.status = (Outcome.CANNOT_START, cause), None
            container.close()

    def freeze(self) -> None:
        if self._frozen_at is None and self.verdict is None:
            self._frozen_at = time.monotonic()
            self.stop_at = self._frozen_at + SIGSTOP_AFTER_S
            # A shell at a terminal would take it for a Ctrl-Z, and go on without its command.
            warned = (each for each in self._inhabitants() if not inspection.has_terminal(each))
            processes.send_signal(warned, signal.SIGTSTP)

    def stop_stragglers(self) -> None:
        if self._freezer:
            self._freezer(True)
            self.stop_at = time.monotonic() + FREEZE_AGAIN_AFTER_S
            return
        awake = [process for process in processes.descendants() if inspection.is_awake(process)]
        processes.send_signal(awake, signal.SIGSTOP)
        self.stop_at = time.monotonic() + (STOP_FORKED_AFTER_S if awake else STOP_AGAIN_AFTER_S)

    def thaw(self) -> None:
        if self._frozen_at is not None:
            self._began += time.monotonic() - self._frozen_at
            self._frozen_at, self.stop_at = None, math.inf
            if self._freezer:
                self._freezer(False)
            # Children first, so that no shell wakes to find its command stopped.
            processes.send_signal(reversed(processes.descendants()), signal.SIGCONT)

    def terminate(
        self, outcome: Outcome, reason: str, grace_s: float, warning: int = signal.SIGTERM
    ) -> None:
        if self.verdict is None:
            self.verdict, self.kill_at = (outcome, reason), time.monotonic() + grace_s
            self.thaw()
            for number in (warning, signal.SIGCONT):
                processes.send_signal(self._inhabitants(), number)

    def kill_all(self) -> bool:
        """False if some will not die. They run no more, and their cgroup keeps track of them."""
        processes.signal_group(self.pid, signal.SIGKILL)
        pause_s, give_up_at = 0.0005, time.monotonic() + LEAVE_TO_CGROUP_AFTER_S
        while self.reap():
            if self.entrance.doors and time.monotonic() >= give_up_at:
                return False
            if self._freezer:  # Or a fork bomb could outrun us.
                self._freezer(True)
            processes.send_signal(processes.descendants(), signal.SIGKILL)
            if self._freezer:
                self._freezer(False)
            time.sleep(pause_s := min(pause_s * 2, 0.5))  # One stuck in the kernel can take long.
        return True

    @property
    def exit_code(self) -> int | None:
        if self.status is None or not os.WIFEXITED(self.status):
            return None
        return os.WEXITSTATUS(self.status)

    def result(self) -> Result:
        """While it runs: its time so far, and what its ended processes have used."""
        code = os.waitstatus_to_exitcode(self.status or 0)
        outcome, message = self.verdict or (Outcome.SIGNALLED if code < 0 else Outcome.EXITED, "")
        times = (self._wall_s or self._age_s(), self._user_s, self._system_s)
        wall_ms, user_ms, system_ms = (int(seconds * 1000) for seconds in times)
        usage = (self._started_at, wall_ms, user_ms, system_ms, self._peak_kib)
        return Result(self.serial, outcome, abs(code), message, *usage)

    def _inhabitants(self) -> list[psutil.Process]:
        container = self._container
        return container.inhabitants(self.pid) if container else processes.descendants()

    def _revive_apptainer(self) -> None:
        """It stops itself at a Ctrl-Z that the command ignores, and would then never end."""
        with contextlib.suppress(OSError):
            if os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG):
                os.kill(self.pid, signal.SIGCONT)

    def _count(self, pid: int, status: int, usage: struct_rusage) -> None:
        self._user_s += usage.ru_utime
        self._system_s += usage.ru_stime
        self._peak_kib = max(self._peak_kib, usage.ru_maxrss)
        if pid == self.pid and self.status is None:
            self.status, self._wall_s = status, self._age_s()
        elif self.on_exit:
            self.on_exit(pid, status)

    def _age_s(self) -> float:
        return (self._frozen_at or time.monotonic()) - self._began
