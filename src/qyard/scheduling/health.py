"""Telling a node that fails every job from jobs that fail on every node.

A quick failure is left unacknowledged for a moment, so that it is not yet the job's outcome. If
the node fails several jobs in a row whose like do well elsewhere, it is set aside and they run
again for nothing. In every other case the failures stand.
"""

import math
from collections.abc import Callable
from itertools import islice
from typing import TypeVar

from qyard.model.attempts import Result
from qyard.model.orders import FOREVER_MS
from qyard.model.states import Outcome
from qyard.scheduling.effects import Effect, Log
from qyard.scheduling.lineup import Lane
from qyard.scheduling.matcher import Matcher, kin_of
from qyard.scheduling.node_view import NodeView, OpenAttempt
from qyard.scheduling.quotas import Quotas
from qyard.scheduling.roster import Roster

QUICK_MS = 10_000
SHORTEST_STREAK, LONGEST_STREAK = 5, 50
CHANCE_OF_WRONG_BLAME = 1e-6
DOUBT_MS, LONGEST_DOUBT_MS = 2_000, 16_000
REVIEW_EVERY_MS = 1_000
MAX_NODES_TRIED = 50
MAX_REMEMBERED = 10_000
MAX_WITNESSES = 200  # For one kind of job.

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_FAILURES = (
    Outcome.EXITED,
    Outcome.SIGNALLED,
    Outcome.CANNOT_START,
    Outcome.OUTPUT_FAILED,
    Outcome.INPUT_FAILED,
)


class _Kin:
    """How jobs that should fare alike have fared."""

    def __init__(self, key: object) -> None:
        self.key = key
        self.successes = self.own_failures = 0
        self.good_on: dict[NodeView, int] = {}  # And when that was last seen.
        self.fails_anywhere = False
        self.doubt_ms = DOUBT_MS

    def streak_to_blame(self) -> float:
        """Jobs that often fail by themselves can also do so several times in a row."""
        if not self.own_failures:
            return SHORTEST_STREAK
        share = self.own_failures / (self.own_failures + self.successes + 1)
        return max(SHORTEST_STREAK, math.log(CHANCE_OF_WRONG_BLAME) / math.log(share))


class _Streak:
    def __init__(self, began_ms: int) -> None:
        self.began_ms = self.due_ms = began_ms
        self.jobs: dict[tuple[int, int], _Kin] = {}
        self.lanes: dict[_Kin, Lane] = {}
        self.is_complete = False


class Health:
    def __init__(
        self, roster: Roster, matcher: Matcher, quotas: Quotas, emit: Callable[[Effect], None]
    ) -> None:
        self._roster, self._matcher, self._quotas, self._emit = roster, matcher, quotas, emit
        self._present = matcher.present
        self.wake_at_ms = FOREVER_MS
        self.settled: list[tuple[NodeView, OpenAttempt, bool]] = []  # And whether it is excused.
        self._kins: dict[object, _Kin] = {}
        self._streaks: dict[NodeView, _Streak] = {}
        self._blamed_on: dict[tuple[int, int], NodeView] = {}
        self._aside_until_ms: dict[tuple[NodeView, str], int] = {}  # For one owner, or "" for all.

    def doubts(self, node: NodeView, opened: OpenAttempt, result: Result) -> bool:
        """Takes note of a result, and says whether it must wait in `opened.doubted`."""
        is_alone = len(self._roster.sessions) < 2 and not self._streaks
        if is_alone or not self._present.rules.set_aside_ms or result.outcome not in _FAILURES:
            return False
        lane, job = opened.lane, (opened.lane.cluster.id, opened.proc)
        kin, now_ms = self._kin(lane), self._present.now_ms
        if result.succeeded or result.wall_ms >= QUICK_MS:
            kin.successes, kin.fails_anywhere = kin.successes + 1, False
            kin.good_on.pop(node, None)
            _remember(kin.good_on, node, now_ms, MAX_WITNESSES)
            self._blamed_on.pop(job, None)
            if node in self._streaks:
                kin.own_failures += list(self._streaks[node].jobs.values()).count(kin)
                self._end_streak(node, excused=False)
            return False
        if job in self._blamed_on and node in kin.good_on:
            kin.own_failures += 1
            self.restore(self._blamed_on.pop(job))
            return False
        if kin.fails_anywhere or kin.streak_to_blame() > LONGEST_STREAK:
            return False
        streak = self._streaks.get(node) or _Streak(now_ms)
        if kin not in streak.lanes and not self._could_run_elsewhere(node, lane):
            return False
        self._streaks[node], streak.jobs[job], streak.lanes[kin] = streak, kin, lane
        node.is_suspect = False
        if not streak.is_complete:
            streak.due_ms = now_ms + DOUBT_MS + 2 * result.wall_ms
        return lane.template.job.rerun

    def review(self) -> None:
        self.wake_at_ms, now_ms = FOREVER_MS, self._present.now_ms
        for node, streak in list(self._streaks.items()):
            if node.is_suspect and now_ms - streak.due_ms > self._present.rules.set_aside_ms:
                self._end_streak(node, excused=False)
            elif node in self._streaks and not node.is_suspect:
                self._review(node, streak)
        for (node, owner), until_ms in list(self._aside_until_ms.items()):
            if now_ms >= until_ms:
                self._readmit(node, owner)
            else:
                self.wake_at_ms = min(self.wake_at_ms, until_ms)

    def restore(self, node: NodeView) -> None:
        for aside in [aside for aside in self._aside_until_ms if aside[0] is node]:
            self._readmit(*aside)

    def _review(self, node: NodeView, streak: _Streak) -> None:
        now_ms = self._present.now_ms
        for kin, lane in streak.lanes.items():
            if self._witnesses(node, kin, lane) or self._on_trial(lane):
                continue
            failing = [other for other, its in self._streaks.items() if kin in its.lanes]
            if failing[1:]:
                kin.fails_anywhere = True
                for other in failing:
                    self._end_streak(other, excused=False)
                return
        if len(streak.jobs) >= min(kin.streak_to_blame() for kin in streak.lanes):
            self._weigh(node, streak)
        elif now_ms >= streak.due_ms or not self._is_more_coming(node, streak):
            self._settle(node, excused=False)
            node.is_suspect = True
        else:
            self.wake_at_ms = min(self.wake_at_ms, streak.due_ms)

    def _weigh(self, node: NodeView, streak: _Streak) -> None:
        """The streak is long enough, and what remains is to see such jobs do well elsewhere."""
        now_ms, lanes = self._present.now_ms, streak.lanes
        if any(self._witnesses(node, kin, lane) for kin, lane in lanes.items()):
            self._set_aside(node, streak)
            return
        if not streak.is_complete:
            streak.is_complete = True
            streak.due_ms = now_ms + max(kin.doubt_ms for kin in lanes)
        node.barred.update(kin.key for kin in lanes)
        on_trial = any(map(self._on_trial, lanes.values()))
        is_awaited = now_ms < streak.due_ms + LONGEST_DOUBT_MS * on_trial
        if is_awaited and self._is_more_coming(node, streak):
            self.wake_at_ms = min(self.wake_at_ms, now_ms + REVIEW_EVERY_MS)
            return
        for kin in lanes:  # So that on a busy pool a broken node at least fails them slowly.
            kin.doubt_ms = min(2 * kin.doubt_ms, LONGEST_DOUBT_MS)
        self._end_streak(node, excused=False)

    def _set_aside(self, node: NodeView, streak: _Streak) -> None:
        now_ms = self._present.now_ms
        owners = {lane.template.owner for lane in streak.lanes.values()}
        serves_others = any(
            opened.lane.template.owner not in owners and self._has_lasted(opened)
            for opened in node.occupants()
        )
        reason = f"it failed {len(streak.jobs)} jobs in a row whose like do well elsewhere"
        for owner in sorted(owners) if serves_others else [""]:
            self._aside_until_ms[node, owner] = now_ms + self._present.rules.set_aside_ms
            text = f"node {node.name} is set aside{owner and ' for '}{owner}: {reason}"
            self._emit(Log(text, node.name, "set_aside"))
        if serves_others:
            node.barred |= owners
        else:
            node.set_aside = reason
        for job, kin in streak.jobs.items():
            kin.good_on.pop(node, None)
            _remember(self._blamed_on, job, node)
        self._end_streak(node, excused=True)

    def excuses(self, node: NodeView, opened: OpenAttempt, result: Result) -> bool:
        """Whether this is one more quick failure of a node that has been set aside already."""
        lane = opened.lane
        if not (node.set_aside or lane.template.owner in node.barred):
            return False
        is_failure = result.outcome in _FAILURES and not result.succeeded
        return is_failure and result.wall_ms < QUICK_MS and lane.template.job.rerun

    def _readmit(self, node: NodeView, owner: str) -> None:
        del self._aside_until_ms[node, owner]
        node.barred.discard(owner)
        node.set_aside = node.set_aside if owner else ""
        self._roster.changed[node] = None
        text = f"node {node.name} gets jobs again{owner and ' of '}{owner}"
        self._emit(Log(text, node.name, "readmitted"))

    def _end_streak(self, node: NodeView, *, excused: bool) -> None:
        node.barred.difference_update(kin.key for kin in self._streaks.pop(node).lanes)
        node.is_suspect = False
        self._roster.changed[node] = None
        self._settle(node, excused=excused)

    def _settle(self, node: NodeView, *, excused: bool) -> None:
        self.settled += ((node, one, excused) for one in node.attempts.values() if one.doubted)

    def _witnesses(self, node: NodeView, kin: _Kin, lane: Lane) -> bool:
        """Whether such jobs do well on some sound node."""
        # Separate submissions may differ in ways that matter, so only a fresh success counts.
        since_ms = self._streaks[node].began_ms if lane.cluster.size == 1 else -math.inf
        good = (other for other, at_ms in kin.good_on.items() if at_ms >= since_ms)
        if any(other.serves and other not in self._streaks for other in good):
            return True
        return any(map(self._has_lasted, self._on_trial(lane)))

    def _on_trial(self, lane: Lane) -> list[OpenAttempt]:
        """Some of the submission's attempts on nodes that are under no suspicion."""
        nodes = self._roster.nodes
        placements = (job.placement for job in lane.cluster.jobs.values() if job.placement)
        sound = (one for one in placements if not one.gang and nodes[one.node] not in self._streaks)
        return [nodes[one.node].attempts[one.serial] for one in islice(sound, MAX_NODES_TRIED)]

    def _has_lasted(self, opened: OpenAttempt) -> bool:
        started_ms = opened.started_ms
        return started_ms is not None and self._present.now_ms - started_ms >= QUICK_MS

    def _is_more_coming(self, node: NodeView, streak: _Streak) -> bool:
        """Whether waiting could bring evidence."""
        doubted = sum(opened.doubted is not None for opened in node.attempts.values())
        for lane in streak.lanes.values() if node.serves else ():
            pairing = node.pairings.get(lane.shape.id)
            has_room = not pairing or self._quotas.room(lane, pairing.draws) > 0
            may_start = lane.line.heads and has_room and (lane.available() or not lane.waiting)
            if may_start or lane.line.account.open_attempts > doubted:
                return True
        return False

    def _could_run_elsewhere(self, node: NodeView, lane: Lane) -> bool:
        others = (one for one in self._roster.sessions.values() if one.serves and one is not node)
        return any(self._matcher.would_take(one, lane) for one in islice(others, MAX_NODES_TRIED))

    def _kin(self, lane: Lane) -> _Kin:
        key = kin_of(lane)
        if key not in self._kins:
            _remember(self._kins, key, _Kin(key))
        return self._kins[key]


def _remember(
    table: dict[_Key, _Value], key: _Key, value: _Value, most: int = MAX_REMEMBERED
) -> None:
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]
