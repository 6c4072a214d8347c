"""The load average, and how much of it is not the node's own work.

The kernel does not say whose load it is, so it is shared out as CPU time was.
"""

import contextlib
import math
import os
import time

import psutil

from qyard.node.workload import Workload

AVERAGED_OVER_S = 60  # As the kernel's figure is.


class Load:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._sample: tuple[float, float, float] | None = None
        self._jobs_s = 0.0
        self._has_runners = True
        self._own_cpus = self._busy_cpus = 0.0

    def measure(self) -> dict[str, object]:
        total = os.getloadavg()[0]
        before, sample = self._sample, (time.monotonic(), self._own_s(), _busy_s())
        self._sample = sample
        if before is None:  # Jobs that outlived the last qd are taken to use what they asked for.
            self._own_cpus, self._busy_cpus = min(total, self._workload.claimed("cpus")), total
        elif (span_s := sample[0] - before[0]) > 0:
            weight = 1 - math.exp(-span_s / AVERAGED_OVER_S)
            self._own_cpus += weight * ((sample[1] - before[1]) / span_s - self._own_cpus)
            self._busy_cpus += weight * ((sample[2] - before[2]) / span_s - self._busy_cpus)
        share = min(1, max(0, self._own_cpus) / self._busy_cpus) if self._busy_cpus > 0 else 0
        return {"LoadAvg": round(total * (1 - share), 2), "TotalLoadAvg": round(total, 2)}

    def _own_s(self) -> float:
        # Finding qe's descendants reads all of /proc, which an idle node is spared.
        if self._workload.take_news() or self._has_runners:
            with contextlib.suppress(psutil.Error):
                agent = psutil.Process(self._workload.agent_pid)
                below = agent.children(recursive=True)
                self._jobs_s, self._has_runners = sum(map(_cpu_s, [agent, *below])), bool(below)
        return self._jobs_s + time.process_time()


def _cpu_s(process: psutil.Process) -> float:
    """With that of the children that it has reaped."""
    try:
        used = process.cpu_times()
    except psutil.Error:
        return 0
    return used.user + used.system + used.children_user + used.children_system


def _busy_s() -> float:
    used = psutil.cpu_times()
    return used.user + used.nice + used.system
