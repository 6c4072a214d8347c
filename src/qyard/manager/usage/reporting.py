"""`/v1/usage`."""

import heapq
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct

from qyard.host.clock import boot_ms
from qyard.manager.catalog import Caller, Catalog
from qyard.manager.engine import Engine
from qyard.manager.pacing import Turns
from qyard.manager.store import Store, reports
from qyard.manager.store.database import Row
from qyard.manager.usage import advice
from qyard.manager.usage.ledger import DAY_MS, Days, Sums, spread
from qyard.model.errors import InputError
from qyard.model.limits import MAX_NAME_CHARS

USUAL_DAYS = 30
MAX_ROWS = 100_000
MAX_SUGGESTIONS = 10

_EPOCH = date(1970, 1, 1)


class UsageQuery(Struct, frozen=True):
    since: date | None = None  # In UTC. By default 30 days are shown.
    until: date | None = None  # It is included. By default today.
    by: Literal["day", "week", "month", "year"] | None = None
    user: Annotated[str, Meta(max_length=MAX_NAME_CHARS)] | None = None


class UsageRow(Struct, frozen=True):
    user: str
    period: date  # Its first day that is counted.
    runs: int
    failed: int
    cpu_hours: float  # Requested, whether or not they were used.
    used_cpu_hours: float
    gpu_hours: float
    memory_gib_hours: float


class UsageReport(Struct, frozen=True):
    since: date
    until: date
    usage: list[UsageRow]
    suggestions: list[advice.Suggestion]


class Reporting:
    def __init__(self, engine: Engine, catalog: Catalog) -> None:
        self._engine, self._catalog = engine, catalog

    async def tell(self, query: UsageQuery, caller: Caller) -> UsageReport:
        if query.user not in (None, caller.name):
            caller.require_admin("see another user's usage")
        owner = query.user if caller.is_admin else caller.name
        until = query.until or _date(int(time.time() * 1000) // DAY_MS)
        since = query.since or _date(max(0, _day(until) - USUAL_DAYS + 1))
        if since > until:
            raise InputError(f"the period would begin on {since}, and end before that, on {until}")
        running = Days(Sums)
        await Turns().finish(self._add_running(running, owner))
        report = partial(_report, UsageQuery(since, until, query.by, owner), since, until, running)
        return await self._catalog.look(report)

    def _add_running(self, days: Days, owner: str | None) -> Iterator[None]:
        now_ms, boot_now_ms = int(time.time() * 1000), boot_ms()
        for node in [*self._engine.core.roster.nodes.values()]:
            for opened in node.attempts.values():
                is_theirs = owner in (None, opened.lane.cluster.record.owner)
                if is_theirs and opened.started_ms is not None:
                    wall_ms, use = boot_now_ms - opened.started_ms, opened.use
                    wall_ms = max(wall_ms, use.wall_ms) if use else wall_ms  # After a restart.
                    used_ms = use.user_ms + use.system_ms if use else 0
                    spread(days, opened, wall_ms, used_ms, now_ms)
            yield


def _report(
    query: UsageQuery, since: date, until: date, running: Days, store: Store
) -> UsageReport:
    first, last = _day(since), _day(until)
    ended, appetites = reports.usage(first, last, query.user, store)
    live = [
        (day, who, *sums.figures()) for (who, day), sums in running.items() if first <= day <= last
    ]
    usage = _by_period([*ended, *live], query.by, since)
    kinds = (advice.Appetite(who, name, *map(int, figures)) for who, name, *figures in appetites)
    wasteful = heapq.nlargest(MAX_SUGGESTIONS, filter(advice.suggest, kinds), key=advice.weight)
    return UsageReport(since, until, usage, [*filter(None, map(advice.suggest, wasteful))])


def _by_period(rows: Iterable[Row], by: str | None, since: date) -> list[UsageRow]:
    totals = defaultdict[tuple[date, str], list[int]](lambda: [0] * 6)
    for day, owner, *figures in rows:
        sums = totals[max(since, _beginning(_date(day), by)), owner]
        sums[:] = map(sum, zip(sums, figures, strict=True))
    if len(totals) > MAX_ROWS:
        fix = "ask for a shorter time, longer periods or one user"
        raise InputError(f"that is more than the limit of {MAX_ROWS:,} rows", fix=fix)
    usage = []
    for (period, owner), (runs, failed, *held_ms, mib_s) in totals.items():
        cpu, used_cpu, gpu = (_hours(ms / 1000) for ms in held_ms)
        usage.append(
            UsageRow(owner, period, runs, failed, cpu, used_cpu, gpu, _hours(mib_s / 1024))
        )
    return sorted(usage, key=lambda row: (row.period, -row.cpu_hours, row.user))


def _beginning(day: date, period: str | None) -> date:
    match period:
        case "day":
            return day
        case "week":
            return day - timedelta(day.weekday())
        case "month":
            return day.replace(day=1)
        case "year":
            return day.replace(month=1, day=1)
    return date.min


def _hours(seconds: float) -> float:
    return round(seconds / 3_600, 6)


def _day(day: date) -> int:
    return (day - _EPOCH).days


def _date(day: int) -> date:
    return _EPOCH + timedelta(day)
