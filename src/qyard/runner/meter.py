"""What a running job uses, from its cgroup or else from /proc, and whether it ran out of memory."""

import math
import signal
import time
from collections.abc import Callable, Collection
from resource import RUSAGE_SELF, getrusage

from msgspec.structs import replace

from qyard.model.attempts import Result, Use
from qyard.model.units import KIB, format_size
from qyard.runner import inspection, processes
from qyard.runner.control import Bounds

# Looks and reports grow rarer as a job grows older.
SOONEST_POLL_S, LATEST_LOOK_S = 0.02, 1.0
SOONEST_REPORT_S, LATEST_REPORT_S = 1.0, 30.0
NOTABLE_GROWTH = 1.1
MOST_TIME_SPENT_COUNTING = 0.02
EXCUSE_FINAL_AFTER_S = 3.0  # If a job fails sooner after a kill, the victim was its own.
OWN_SIZE_SLACK_KIB = 1_024  # The kernel's count of a process's pages is not exact.


class Meter:
    def __init__(self, bounds: Bounds) -> None:
        self._gauge, self._polled_limit = bounds.gauge, bounds.polled_limit_bytes
        self._huge_limit = self._gauge.hugetlb_limit_bytes if self._gauge else None
        is_gauged = bool(self._gauge and self._gauge.watches_memory) or self._huge_limit is not None
        self.can_judge = bool(self._polled_limit) or is_gauged
        # Those of `qs exec` that have lived since the last look. Their commands give way first.
        self.ask_for_visitors: Callable[[], Collection[int]] = tuple
        self._excused_kills, self._excused_at = 0, -math.inf
        self.excess = ""  # How it ran out of memory, once it has.
        self._began = self._reported_at = self._exact_after = time.monotonic()
        self.due_at = self._began + (SOONEST_POLL_S if self._polled_limit else LATEST_LOOK_S)
        self._now_bytes = self._peak_bytes = self._reported_bytes = 0
        self._high_water: int | None = None  # The kernel's, which includes the page cache.
        self._cpu_ms: tuple[int, int] | None = None
        self._was_killed = self._lacked_huge_pages = False

    def look(self) -> None:
        visitors = self.ask_for_visitors()
        self._read_gauge(is_excused=bool(visitors))
        if not (self._gauge and self._gauge.watches_memory):
            self._poll(visitors)
        now = time.monotonic()
        pause_s = (now - self._began) / 20 if self._polled_limit else LATEST_LOOK_S
        self.due_at = now + min(max(pause_s, SOONEST_POLL_S), LATEST_LOOK_S)

    def news(self, so_far: Result) -> Use | None:
        """`so_far` counts the processes that have ended."""
        now = time.monotonic()
        has_grown = self._peak_bytes > self._reported_bytes * NOTABLE_GROWTH
        pause_s = 0 if has_grown else min((now - self._began) / 4, LATEST_REPORT_S)
        if now - self._reported_at < max(pause_s, SOONEST_REPORT_S):
            return None
        self._reported_at, self._reported_bytes = now, self._peak_bytes
        cpu_ms = self._cpu_ms
        if cpu_ms is None:
            user_ms, system_ms = inspection.cpu_ms(inspection.descendant_pids())
            cpu_ms = user_ms + so_far.user_ms, system_ms + so_far.system_ms
        sizes = (self._peak_bytes // KIB, self._now_bytes // KIB)
        return Use(so_far.serial, so_far.wall_ms, *cpu_ms, *sizes)

    def finish(self, exit_code: int | None) -> None:
        if exit_code != 0 and time.monotonic() - self._excused_at < EXCUSE_FINAL_AFTER_S:
            self._excused_kills = 0
        self._read_gauge(is_excused=exit_code == 0 and bool(self.ask_for_visitors()))
        # A program that is refused huge pages may do without them.
        if self._lacked_huge_pages and exit_code != 0 and not self.excess:
            self.excess = f"it ran out of huge pages (limit {format_size(self._huge_limit or 0)})"

    def correct(self, result: Result) -> Result:
        """The kernel's account of a process knows only the largest one, and starts at our size."""
        peak_kib = max(result.peak_kib, self._peak_bytes // KIB)
        if self._high_water is not None:
            peak_kib = min(peak_kib, self._high_water // KIB)
            peak_kib = self._high_water // KIB if self._was_killed else peak_kib
        elif result.peak_kib <= getrusage(RUSAGE_SELF).ru_maxrss + OWN_SIZE_SLACK_KIB:
            peak_kib = self._peak_bytes // KIB  # 0 if it has ended before the first look.
        user_ms, system_ms = max(
            self._cpu_ms or (0, 0), (result.user_ms, result.system_ms), key=sum
        )
        return replace(result, user_ms=user_ms, system_ms=system_ms, peak_kib=peak_kib)

    @property
    def notice(self) -> bytes:
        """For the job's stderr."""
        title = "Memory limit exceeded" if self._polled_limit else "Cgroup limit exceeded"
        return f"qyard: {title}: {self.excess}\n".encode()

    def count_kills(self) -> int:
        return self._gauge.read().oom_kills if self._gauge else 0

    def explain_visit(self, status: int, earlier_kills: int) -> str:
        """Whether a command of `qs exec` that has ended so had to give way, in words."""
        if status and self._gauge and self.count_kills() > earlier_kills:
            limit = self._gauge.limit_bytes
            return "the job ran out of memory" + (f" (limit {format_size(limit)})" if limit else "")
        if status == 128 + signal.SIGKILL and self._polled_limit:
            limit_text = format_size(self._polled_limit)
            return f"it was killed, perhaps since the job ran out of memory (limit {limit_text})"
        return ""

    def _read_gauge(self, *, is_excused: bool) -> None:
        if self._gauge is None:
            return
        usage = self._gauge.read()
        if usage.user_ms is not None and usage.system_ms is not None:
            self._cpu_ms = usage.user_ms, usage.system_ms
        self._note(usage.used_bytes or 0)
        self._high_water, limit = usage.peak_bytes, self._gauge.limit_bytes
        if is_excused and usage.oom_kills > self._excused_kills and not self.excess:
            self._excused_kills, self._excused_at = usage.oom_kills, time.monotonic()
        self._was_killed |= usage.oom_kills > self._excused_kills
        self._lacked_huge_pages |= usage.hugetlb_failures > 0
        if self._was_killed and usage.hit_limit and limit is not None:
            self._exceed(limit, usage.peak_bytes or limit)
        elif self._was_killed:
            peak = format_size(usage.peak_bytes or self._peak_bytes)
            self.excess = f"its node ran out of memory (the job's peak was {peak})"

    def _poll(self, visitors: Collection[int]) -> None:
        pids = [pid for pid in inspection.descendant_pids() if pid not in visitors]
        used = inspection.memory_bytes(pids)
        if len(pids) > 1 and used > self._peak_bytes:  # Forks share pages, which count once.
            began = time.monotonic()
            if began < self._exact_after:
                return
            used = inspection.memory_bytes(pids, exactly=True)
            self._exact_after = began + (time.monotonic() - began) / MOST_TIME_SPENT_COUNTING
        self._note(used)
        if self._polled_limit and used > self._polled_limit:
            if commands := inspection.below_children(visitors):
                processes.send_signal(commands, signal.SIGKILL)
            else:
                self._exceed(self._polled_limit, used)

    def _note(self, used_bytes: int) -> None:
        self._now_bytes, self._peak_bytes = used_bytes, max(self._peak_bytes, used_bytes)

    def _exceed(self, limit: int, peak: int) -> None:
        self.excess = f"it ran out of memory (limit {format_size(limit)}, peak {format_size(peak)})"
