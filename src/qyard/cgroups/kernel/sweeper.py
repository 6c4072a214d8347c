"""Groups that outlive their jobs, and the node's going offline for them and coming back."""

import logging
import os
from collections.abc import Iterable

from qyard.cgroups.kernel.controls import parse_list, read, subgroups
from qyard.cgroups.kernel.removal import Remains, clear
from qyard.cgroups.settings import Settings
from qyard.model.orders import FOREVER_MS

log = logging.getLogger(__name__)
_STUCK_AFTER_MS = 1_000


class Sweeper:
    def __init__(self) -> None:
        self.offline = ""
        self.leaving: set[int] = set()  # The threads of groups that were killed just now,
        self.stuck: set[int] = set()  # and of those that should have gone by now.
        self.due_ms = FOREVER_MS
        self._settings = Settings()
        self._remains: list[Remains] = []
        self._offline_since_ms = 0

    def configure(self, settings: Settings | None) -> None:
        self._settings = settings or Settings()
        if not self._remains and not self._settings.online_offlined_nodes:
            self.offline = ""
        if self.offline:
            self.due_ms = 0

    def holds(self, name: str) -> bool:
        return any(os.path.basename(each.groups[0]) == name for each in self._remains)

    def adopt_orphans(self, parents: Iterable[str]) -> None:
        by_job: dict[str, list[str]] = {}
        for parent in parents:
            for group in subgroups(parent):
                by_job.setdefault(os.path.basename(group), []).append(group)
        for name, groups in by_job.items():
            log.info("removing the cgroup %s, which an earlier qe left", name)
            threads = [n for group in groups for n in parse_list(read(f"{group}/cpuset.cpus"))]
            self.discard(groups, tuple(threads), None)

    def discard(self, groups: list[str], threads: tuple[int, ...], now_ms: int | None) -> None:
        if left := clear(groups):
            self._remains.append(remains := Remains(left, threads))
            if now_ms is not None:
                remains.postpone(now_ms)
            self.leaving.update(threads)
            self.due_ms = min(self.due_ms, remains.due_ms)

    def tend(self, now_ms: int) -> None:
        for each in self._remains:
            if each.due_ms <= now_ms:
                each.groups = clear(each.groups)
                each.postpone(now_ms)
        self._remains = [each for each in self._remains if each.groups]
        self.leaving, self.stuck = set(), set()
        for each in self._remains:
            is_stuck = each.age_ms(now_ms) >= _STUCK_AFTER_MS
            (self.stuck if is_stuck else self.leaving).update(each.threads)
        self.due_ms = min((each.due_ms for each in self._remains), default=FOREVER_MS)
        self._judge(now_ms)

    def _judge(self, now_ms: int) -> None:
        settings = self._settings
        timeout_ms = settings.kill_timeout_s * 1_000
        if late := [each for each in self._remains if each.age_ms(now_ms) >= timeout_ms]:
            fault = f"the cgroup {late[0].groups[0]} cannot be removed"
            if not self.offline:
                self._offline_since_ms = now_ms
                log.warning("taking no jobs: %s", fault)
            self.offline = f"{fault}; free its processes, which may wait for a dead mount or device"
        elif self.offline and not settings.online_offlined_nodes:
            fix = "online_offlined_nodes is false, so restart qd"
            self.offline = f"a cgroup could not be removed in time, and has now gone; {fix}"
        elif self.offline:
            back_ms = self._offline_since_ms + int(settings.online_nodes_min_delay_s * 1_000)
            if now_ms >= back_ms:
                self.offline = ""
                log.info("taking jobs again: every cgroup has been removed")
            else:
                self.offline = "a stuck cgroup has gone; waiting for online_nodes_min_delay"
                self.due_ms = min(self.due_ms, back_ms)

    def close(self) -> None:
        for each in self._remains:
            each.groups = clear(each.groups)
        self._remains = [each for each in self._remains if each.groups]
