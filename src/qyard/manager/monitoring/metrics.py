"""`/v1/metrics`. Any user may ask: it says no more of others than `qs shares` does."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Iterator
from itertools import chain

import psutil
from aiohttp import web

from qyard import __version__
from qyard.manager.catalog import Caller
from qyard.manager.engine import Engine
from qyard.manager.monitoring.census import Census
from qyard.manager.monitoring.exposition import CONTENT_TYPE, Histogram, family
from qyard.manager.monitoring.health import status_of
from qyard.manager.overview.ration import Ration
from qyard.manager.pilots.yard import PilotYard
from qyard.manager.usage.ledger import Ledger
from qyard.model.attempts import Result
from qyard.model.states import FAILURE_CAUSES, Outcome
from qyard.model.units import MIB

MAX_USERS = 1_000  # Those with the most jobs.
RUN_BOUNDS_S = (0.1, 1, 10, 60, 600, 3_600, 14_400, 86_400, 604_800)
COMMIT_BOUNDS_S = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)

_INTERRUPTED = (Outcome.STOPPED, Outcome.EVICTED, Outcome.CHECKPOINTED)
_ENDINGS = {**FAILURE_CAUSES, **{outcome: outcome.name.lower() for outcome in _INTERRUPTED}}
_RESOURCES = {"Cpus": ("cpus", 1), "Memory": ("memory_bytes", MIB), "GPUs": ("gpus", 1)}


class Metrics:
    def __init__(self, engine: Engine, ledger: Ledger, yard: PilotYard, directory: str) -> None:
        self._engine, self._yard, self._directory = engine, yard, directory
        self._ration, self._census = Ration(self._count), Census()
        self._started_at = time.time()
        self._runs = dict.fromkeys(("success", *_ENDINGS.values()), 0)
        self._run_times = Histogram("qyard_run_seconds", "How long runs took.", RUN_BOUNDS_S)
        about = "How long the store took for a commit."
        self._commit_times = Histogram("qyard_commit_seconds", about, COMMIT_BOUNDS_S)
        ledger.on_run, engine.journal.on_written = self._note_run, self._commit_times.add

    async def tell(self, request: web.BaseRequest, caller: Caller) -> web.Response:
        """It waits for no commit, since it is wanted most when those hang."""
        await self._ration.refresh()
        lines = chain(self._of_jobs(), self._of_nodes(), self._of_manager())
        body = "".join(lines).encode(errors="replace")
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    def _note_run(self, result: Result) -> None:
        self._runs["success" if result.succeeded else _ENDINGS.get(result.outcome, "lost")] += 1
        if result.started_at:
            self._run_times.add(result.wall_ms / 1000)

    def _count(self) -> Iterator[None]:
        yield from (census := Census()).take(self._engine)
        self._census = census

    def _of_jobs(self) -> Iterator[str]:
        census = self._census
        by_state = {state.value: count for state, count in census.jobs.items()}
        yield from family("qyard_jobs", "Jobs that have not ended.", by_state, "state")
        yield from family("qyard_submissions", "Live submissions of jobs.", census.submissions)
        yield from family("qyard_workflows", "Live workflows.", census.workflows)
        age_s = max(0, int(time.time() - (census.oldest_idle_at or time.time())))
        about = "The age of the oldest submission that has an idle job."
        yield from family("qyard_oldest_idle_seconds", about, age_s)
        users = [user for user, _ in (census.running_of + census.idle_of).most_common(MAX_USERS)]
        for state, counts in (("running", census.running_of), ("idle", census.idle_of)):
            name, own = f"qyard_user_{state}_jobs", {user: counts[user] for user in users}
            yield from family(name, f"The {state} jobs of each user.", own, "user")
        yield from family("qyard_runs_total", "Runs that have ended.", self._runs, "outcome")
        yield from self._run_times.lines()

    def _of_nodes(self) -> Iterator[str]:
        census = self._census
        yield from family("qyard_nodes", "Nodes, of which a site is one.", census.nodes, "state")
        yield from family("qyard_sites", "Sites that are linked to this pool.", census.sites)
        for kind, (name, unit) in _RESOURCES.items():
            about = "What the nodes offer. One that takes no jobs offers only what is in use."
            yield from family(f"qyard_{name}", about, census.has[kind] * unit)
            about = "How much of that has been given to jobs."
            yield from family(f"qyard_allocated_{name}", about, census.allocated[kind] * unit)
        fleets = [berth.fleet for berth in self._yard.berths.values()]
        pilots = Counter[str](pilot.phase for fleet in fleets for pilot in fleet.live.values())
        yield from family("qyard_pilots", "Pilots that have not ended.", pilots, "state")

    def _of_manager(self) -> Iterator[str]:
        is_healthy = status_of(self._engine.journal) == "ok"
        yield from family("qyard_build_info", "The release.", {__version__: 1}, "version")
        yield from family("qyard_healthy", "1 if /v1/health says ok.", int(is_healthy))
        yield from self._commit_times.lines()
        with contextlib.suppress(OSError):
            disk = os.statvfs(self._directory)
            about = "What is free on the disk of the pool's directory."
            yield from family("qyard_disk_free_bytes", about, disk.f_bavail * disk.f_frsize)
        yield from family("process_start_time_seconds", "When qm began to serve.", self._started_at)
        yield from family("process_cpu_seconds_total", "Its CPU time.", time.process_time())
        with contextlib.suppress(OSError, psutil.Error):
            resident = psutil.Process().memory_info().rss
            yield from family("process_resident_memory_bytes", "Its memory.", resident)
