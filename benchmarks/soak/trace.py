"""One file to which the jobs and the soak append lines. Their order is the order of events.

From a job, where a run is JOB NODE PID:
    begin RUN PARENT, alive RUN, end RUN
From the soak:
    clock SECONDS           about twice a second, which dates all other lines
    away NODE CAUSE         it may be without its manager, until
    back NODE CAUSE
    down NODE, up NODE      around the death of its qe
    runner PID QE           that runner was killed
    waited BATCH            qs wait has reported success
"""

import os
from pathlib import Path


class Trace:
    def __init__(self, path: Path) -> None:
        self.path, self.ends = path, 0
        self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT)
        self._counted = 0

    def write(self, *words: object) -> None:
        os.write(self._descriptor, f"{' '.join(map(str, words))}\n".encode())

    def count_ends(self) -> int:
        """How many runs have ended since the last call."""
        news = os.pread(self._descriptor, 1 << 24, self._counted)
        news = news[: news.rfind(b"\n") + 1]
        self._counted += len(news)
        self.ends += (count := (b"\n" + news).count(b"\nend "))
        return count

    def close(self) -> None:
        os.close(self._descriptor)
