"""The commands that `qs exec` runs inside a job. Each has a fork of the runner to itself."""

import contextlib
import gc
import os
import signal
import socket
import sys
import time
import traceback
from typing import NoReturn

from qyard.host.daemon import adopt_orphans, close_all_but
from qyard.model.messages import Visit
from qyard.model.orders import Terms
from qyard.model.text import native
from qyard.runner import inspection, processes
from qyard.runner.foreground import Foreground
from qyard.runner.job import Job
from qyard.runner.launch import CANNOT_START, CannotStartError, shell_status
from qyard.runner.meter import Meter
from qyard.wire import duplex

MAX_AT_ONCE = 32
MAX_PER_ATTEMPT = 100_000
# A command that makes the job end, as `kill` does, is about to end by itself.
LAST_CHANCE_S = 0.2
REPORT_WITHIN_S = 1.0
FIRST_TO_GO = "1000"  # When memory runs out.


class Visits:
    """Those of one attempt. Since qe runs an attempt once, no order is ever obeyed twice."""

    def __init__(self, job: Job, meter: Meter, terms: Terms) -> None:
        self._job, self._meter, self._terms = job, meter, terms
        self._obeyed: set[int] = set()
        self._visitors: dict[int, socket.socket] = {}  # By pid. Either end sees the other close.
        self._recent: set[int] = set()

    def receive(self, visit: Visit) -> None:
        """qs asks until it is called back, so an order that must wait can be dropped."""
        self._forget_ended(0)
        name = hash(visit.callback.secret)
        if not visit.argv and visit.serial == self._job.serial and name not in self._obeyed:
            self._obeyed.add(name)
            for link in self._visitors.values():
                link.shutdown(socket.SHUT_WR)
        is_full = len(self._visitors) >= MAX_AT_ONCE or len(self._obeyed) >= MAX_PER_ATTEMPT
        if visit.serial != self._job.serial or name in self._obeyed or is_full:
            return
        with contextlib.suppress(OSError), contextlib.ExitStack() as unless_forked:
            ours, theirs = socket.socketpair()
            unless_forked.enter_context(ours)
            with theirs:
                if (pid := os.fork()) == 0:
                    _begin(visit, self._job, self._meter, self._terms, theirs.fileno())
            unless_forked.pop_all()
            self._obeyed.add(name)
            self._visitors[pid] = ours
            self._recent.add(pid)

    def recent(self) -> set[int]:
        """The visitors that have lived since the last call."""
        self._forget_ended(0)
        recent, self._recent = self._recent, set(self._visitors)
        return recent

    def end(self) -> None:
        """Gives them a moment to tell qs. The caller then kills whatever is left."""
        for link in self._visitors.values():
            link.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + REPORT_WITHIN_S
        while self._visitors and (left_s := deadline - time.monotonic()) > 0:
            self._forget_ended(left_s)
        while self._visitors:
            self._visitors.popitem()[1].close()

    def _forget_ended(self, timeout_s: float) -> None:
        ended = processes.readable((link.fileno() for link in self._visitors.values()), timeout_s)
        for pid in [pid for pid, link in self._visitors.items() if link.fileno() in ended]:
            self._visitors.pop(pid).close()


def _begin(visit: Visit, host: Job, meter: Meter, terms: Terms, link: int) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        gc.freeze()  # What the runner has left must not close descriptors that are ours by then.
        close_all_but(link, sys.stderr.fileno(), *host.entrance.doors)
        adopt_orphans()
        with contextlib.suppress(CannotStartError):  # qs has gone.
            _Visitor(visit, terms, link).serve(host, meter)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


class _Visitor:
    def __init__(self, visit: Visit, terms: Terms, link: int) -> None:
        self._visit, self._link = visit, link
        # The warning before a job's end is for the command, whose end is still to be reported.
        warnings = {signal.SIGTERM, terms.warning_signal} - {signal.SIGKILL, signal.SIGSTOP}
        self._woken, waker = processes.wake_on_signals(signal.SIGCHLD, signal.SIGPIPE, *warnings)
        meeting = (visit.callback, visit.meeting, visit.serial, terms)
        self._foreground = Foreground(*meeting, on_gone=lambda: duplex.write_all(waker, b"\0"))

    def serve(self, host: Job, meter: Meter) -> None:
        visit, foreground = self._visit, self._foreground
        own = {b"TERM": native(visit.term)} if visit.term else {}
        launch = host.launch._replace(
            argv=[*map(native, visit.argv)], environment=host.launch.environment | own
        )
        streams, earlier_kills = foreground.open_streams(range(3)), meter.count_kills()
        try:
            entrance = host.entrance._replace(terminal=foreground.terminal, ways_back=())
            command: Job | str = Job(visit.serial, launch, streams, entrance)
        except CannotStartError as error:
            command = str(error)
        for descriptor in streams.values():
            os.close(descriptor)
        status, message = (
            self._watch(command) if isinstance(command, Job) else (CANNOT_START, command)
        )
        message = message or meter.explain_visit(status, earlier_kills)
        foreground.finish(f"{status} {message}".encode())

    def _watch(self, command: Job) -> tuple[int, str]:
        """Its exit status as a shell would give it, and anything that needs saying."""
        self._foreground.follow(command.signal_group)
        for pid in (command.pid, *inspection.descendant_pids()):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "w") as score:
                score.write(FIRST_TO_GO)
        sources, deadline = [self._woken, self._link], None
        while command.reap() and command.status is None and not self._foreground.is_gone:
            left_s = None if deadline is None else max(0, deadline - time.monotonic())
            if not (ready := processes.readable(sources, left_s)):
                break
            if self._woken in ready:
                os.read(self._woken, 4096)
            if self._link in ready:
                sources, deadline = [self._woken], time.monotonic() + LAST_CHANCE_S
        was_cut_short = command.status is None
        command.kill_all()
        command.close()
        if command.verdict:
            return CANNOT_START, command.verdict[1]
        status = shell_status(command.status or signal.SIGKILL * was_cut_short)
        return status, "the job has ended, or access to it" * was_cut_short
