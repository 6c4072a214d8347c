"""The pilots of one source, from the intent to submit one until it is forgotten. A core: no I/O.

A pilot is recorded before it is submitted, and its errand is handed out until it is accounted for.
After that only a status call ends it, so whatever may be in the queue is counted.
"""

from collections.abc import Callable, Container, Iterable
from random import Random
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from qyard.grid.visits import Visits
from qyard.model.pilots import Account, Errand, Pilot, PilotRecord, Row, Source, SourceState
from qyard.model.units import format_seconds

FIRST_BACKOFF_S, LONGEST_BACKOFF_S = 10, 1_800
SURPLUS_FOR_S = 5  # A place in the queue is not given up between two steps of a workflow.
JOIN_WITHIN_S = 900
LONGEST_QUEUED_S = 14 * 86_400  # Then it is replaced, since its token must expire some day.
ENDED_KEPT = 20
MAX_MARKS_PER_ERRAND = 200

COMING = ("submitting", "doubtful", "queued", "starting")
NOT_NEEDED, REMOVED, TOO_OLD = "no longer needed", "removed", "queued for too long"


class Revoke(Struct, frozen=True):
    """Its token is void, and its node is to be sent nothing more."""

    pilot: Pilot


class Reap(Struct, frozen=True):
    """Its processes are gone, so its jobs need not wait out the lease."""

    pilot: Pilot


Effect = PilotRecord | Revoke | Reap


class Fleet:
    def __init__(
        self,
        source: Source,
        state: SourceState,
        pilots: Iterable[Pilot],
        emit: Callable[[Effect], None],
        rng: Random,
    ) -> None:
        self.source, self.state = source, state
        in_order = sorted(pilots, key=lambda pilot: (len(pilot.mark), pilot.mark))
        self.live = {pilot.mark: pilot for pilot in in_order if pilot.phase != "ended"}
        self.ended = {pilot.mark: pilot for pilot in in_order if pilot.phase == "ended"}
        self.words: dict[str, str] = {}  # The batch system's latest about each.
        self.visits = Visits()
        self.is_gone = False
        self._emit, self._rng = emit, rng
        self._wanted, self._has_work = 0, False
        self._surplus_since: float | None = None
        self._strays: dict[str, str] = {}  # From their ids to their marks.

    @property
    def coming(self) -> list[Pilot]:
        return [one for one in self.live.values() if one.phase in COMING and not one.dismissal]

    @property
    def retry_at(self) -> float:
        times = max(self.state.refusals, self.state.failures)
        pause_s = min(FIRST_BACKOFF_S << min(times - 1, 16), LONGEST_BACKOFF_S) if times else 0
        return self.state.failed_at + pause_s if times else 0

    def expires_at(self, pilot: Pilot) -> int:
        return int(pilot.created_at + LONGEST_QUEUED_S + JOIN_WITHIN_S + self.source.time_s)

    def room(self, now: float) -> int:
        """How many more may be submitted now. After pilots have failed, one is tried at a time."""
        if self.state.is_removed or now < self.retry_at:
            return 0
        room = self.source.most - len(self.live)
        if self.state.failures:
            return min(room, int(all(pilot.has_worked for pilot in self.live.values())))
        return room

    def steer(self, useful: int, more: int, now: float, *, has_work: bool = False) -> None:
        """Of those that are coming, that many would have work, and that many more are wanted."""
        self._wanted, self._has_work = more, has_work
        self._catch_up(now)
        coming = self.coming
        queued = [pilot for pilot in reversed(coming) if pilot.phase == "queued"]
        if not (surplus := queued[: max(0, len(coming) - useful)]):
            self._surplus_since = None
        elif self._surplus_since is None:
            self._surplus_since = now
        elif now - self._surplus_since >= SURPLUS_FOR_S:
            self._surplus_since = None
            for pilot in surplus:
                self._dismiss(pilot, NOT_NEEDED)
        for pilot in [one for one in self.live.values() if one.batch_id and not one.dismissal]:
            if self.state.is_removed:
                self._dismiss(pilot, REMOVED)
            elif pilot.phase == "queued" and now - pilot.created_at >= LONGEST_QUEUED_S:
                self._dismiss(pilot, TOO_OLD)
            elif pilot.phase == "starting" and now - pilot.since >= JOIN_WITHIN_S:
                self._give_up(pilot, f"it did not join in {format_seconds(JOIN_WITHIN_S)}", now)

    def see(self, mark: str, *, has_worked: bool, now: float) -> None:
        """Its node has joined."""
        pilot = self.live[mark]
        if not pilot.has_joined:
            phase = "running" if pilot.batch_id else pilot.phase
            pilot = self._change(pilot, has_joined=True, phase=phase, since=now)
        if has_worked and not pilot.has_worked:
            self._change(pilot, has_worked=True)
            self.note(failures=0, problem=self.state.problem * bool(self.state.refusals))

    def errand(self, now: float) -> Errand | None:
        """What the courier should do next. It does one at a time."""
        self.visits.catch_up(now)
        if pilot := next((one for one in self.live.values() if one.phase == "submitting"), None):
            return Errand("submit", (pilot.mark,))
        doomed = {one.batch_id: one.mark for one in self.live.values() if one.dismissal}
        if ids := self.visits.uncancelled(doomed | self._strays, now)[:MAX_MARKS_PER_ERRAND]:
            return Errand("cancel", tuple(map((doomed | self._strays).__getitem__, ids)), ids)
        is_overdue = bool(self.live) and self.visits.is_status_overdue(now)
        if self._wanted and self.room(now) > 0 and not is_overdue:
            return Errand("submit", (self._intend(now).mark,))
        if is_overdue or (self.live and now >= self.visits.status_at):
            return Errand("status", tuple(self.live))
        if self.state.is_removed and not self.live:
            return Errand("sweep", ())
        unswept = [pilot for pilot in self.ended.values() if not pilot.is_swept]
        if unswept and now >= self.visits.sweep_at:
            unswept = unswept[:MAX_MARKS_PER_ERRAND]
            marks, ids = (tuple(getattr(one, f) for one in unswept) for f in ("mark", "batch_id"))
            return Errand("sweep", marks, ids, kept=(*self.live, *self.ended))
        return None

    def hear(self, account: Account, now: float) -> None:
        errand = account.errand
        self.visits.note(account, now)
        if errand.kind == "submit":
            for pilot in filter(None, map(self.live.get, errand.marks)):
                if pilot.phase == "submitting":
                    self._submitted(pilot, account, now)
        elif errand.kind == "cancel":
            self._strays = {n: mark for n, mark in self._strays.items() if n not in errand.ids}
        elif errand.kind == "status" and not account.problem:
            self._listed(errand.marks, account.rows, now)
        elif errand.kind == "sweep" and not errand.marks:
            self.is_gone |= self.state.is_removed and not self.live
        elif errand.kind == "sweep" and not account.problem:
            for pilot in filter(None, map(self.ended.get, errand.marks)):
                log = account.logs.get(pilot.mark, "") if pilot.has_failed else ""
                self._change(pilot, is_swept=True, log=pilot.log or log)

    def remove(self, now: float, *, force: bool) -> None:
        self.note(is_removed=True)
        self.visits.try_afresh(now)
        self.steer(0, 0, now)
        if force:
            for pilot in list(self.live.values()):
                self._end(pilot, REMOVED, now)
            self.is_gone = True

    def tidy(self, nodes: Container[str]) -> bool:
        """Forgets old pilots whose nodes are forgotten. Returns whether nothing at all is left."""
        done = [one for one in self.ended.values() if one.is_swept or self.is_gone]
        for pilot in done[: None if self.is_gone else -ENDED_KEPT]:
            if pilot.mark not in nodes:
                del self.ended[pilot.mark]
                self._emit(PilotRecord(pilot.mark))
        if is_over := self.is_gone and not self.ended:
            self._emit(PilotRecord(self.source.prefix))
            self._emit(PilotRecord(self.source.id))
        return is_over

    def note(self, **changes: Any) -> None:
        if (state := replace(self.state, **changes)) != self.state:
            self.state = state
            self._emit(PilotRecord(self.source.prefix, state=state))

    def _catch_up(self, now: float) -> None:
        """If the date has been set back, a wait that seems yet to begin begins now."""
        if self.state.failed_at > now:
            self.note(failed_at=now)
        for pilot in [one for one in self.live.values() if max(one.created_at, one.since) > now]:
            self._change(pilot, created_at=min(pilot.created_at, now), since=min(pilot.since, now))
        if self._surplus_since is not None:
            self._surplus_since = min(self._surplus_since, now)

    def _intend(self, now: float) -> Pilot:
        self._wanted -= 1
        self.note(numbered=self.state.numbered + 1)
        mark = self.source.mark(self.state.numbered)
        return self._change(Pilot(mark, self.source.id, self._rng.randbytes(8), now), since=now)

    def _submitted(self, pilot: Pilot, account: Account, now: float) -> None:
        if account.batch_id:
            self._accepted(pilot, account.batch_id, now)
            return
        problem = account.problem or "the submit command printed no id"
        self._change(pilot, phase="doubtful", outcome=problem)
        self.note(refusals=self.state.refusals + 1, failed_at=now, problem=problem)

    def _accepted(self, pilot: Pilot, batch_id: str, now: float) -> Pilot:
        self.note(refusals=0, problem=self.state.problem * bool(self.state.failures))
        phase = "running" if pilot.has_joined else "queued"
        return self._change(pilot, phase=phase, since=now, batch_id=batch_id, outcome="")

    def _listed(self, marks: Iterable[str], rows: Iterable[Row], now: float) -> None:
        found: dict[str, Row] = {}
        for row in rows:
            pilot = self.live.get(row.mark)
            if pilot and pilot.batch_id in ("", row.id) and row.mark not in found:
                found[row.mark] = row
            elif row.mark.startswith(f"{self.source.prefix}-") and not _is_over(row):
                self._strays[row.id] = row.mark  # It came after it was given up for lost.
        for pilot in filter(None, map(self.live.get, marks)):
            if pilot.phase != "submitting":
                self._follow(pilot, found.get(pilot.mark), now)

    def _follow(self, pilot: Pilot, row: Row | None, now: float) -> None:
        if row and pilot.phase == "doubtful":
            pilot = self._accepted(pilot, row.id, now)
        if row is None or _is_over(row):
            self._conclude(pilot, f" ({row.words})" if row else "", now)
            if row and row.standing == "reaped" and self.source.is_reaping:
                self._emit(Reap(pilot))
            return
        self.words[pilot.mark] = row.words
        if row.standing == "stuck" and not pilot.dismissal:
            self._give_up(pilot, row.words, now)
        elif row.standing == "running" and pilot.phase == "queued":
            self._change(pilot, phase="starting", since=now)
        elif row.standing == "queued" and pilot.phase == "starting":
            self._change(pilot, phase="queued", since=now)

    def _conclude(self, pilot: Pilot, words: str, now: float) -> None:
        if pilot.dismissal or pilot.has_worked:
            outcome = pilot.dismissal or f"it has left{words}"
        elif not pilot.has_joined and pilot.phase == "doubtful":
            outcome, pilot = pilot.outcome, replace(pilot, has_failed=True)
        elif not pilot.has_joined:
            pilot = self._blame(pilot, outcome := f"it ended without joining{words}", now)
        else:
            outcome = f"it left without having run a job{words}"
            pilot = self._blame(pilot, outcome, now) if self._has_work else pilot
        self._end(pilot, outcome, now)

    def _give_up(self, pilot: Pilot, reason: str, now: float) -> None:
        self._dismiss(self._blame(pilot, reason, now), reason)

    def _blame(self, pilot: Pilot, reason: str, now: float) -> Pilot:
        """Those that were submitted together count as one failure."""
        is_news = pilot.created_at >= self.state.failed_at or not self.state.failures
        problem = f"{pilot.mark}: {reason}"
        self.note(failures=self.state.failures + is_news, failed_at=now, problem=problem)
        return replace(pilot, has_failed=True)

    def _dismiss(self, pilot: Pilot, reason: str) -> None:
        self._change(pilot, dismissal=reason)
        if not pilot.has_joined:  # One that has joined needs its token to hand its jobs back.
            self._emit(Revoke(pilot))

    def _end(self, pilot: Pilot, outcome: str, now: float) -> None:
        del self.live[pilot.mark]
        self.words.pop(pilot.mark, None)
        self._emit(Revoke(pilot))
        self._change(pilot, phase="ended", since=now, outcome=outcome)

    def _change(self, pilot: Pilot, **changes: Any) -> Pilot:
        pilot = replace(pilot, **changes)
        (self.ended if pilot.phase == "ended" else self.live)[pilot.mark] = pilot
        self._emit(PilotRecord(pilot.mark, pilot=pilot))
        return pilot


def _is_over(row: Row) -> bool:
    return row.standing in ("ended", "reaped")
