"""Putting a job before its policy: its ad as the policy sees it, made cheaply, and the price."""

import contextlib
from random import Random
from typing import NamedTuple

from qyard.classad import Ad, parse_expr
from qyard.classad.inquiry import Inquiry, TooCostlyError
from qyard.model.attempts import Result, Use
from qyard.model.job_ad import STATUS, exit_attributes, live_attributes, varying_attributes
from qyard.model.limits import MAX_POLICY_STEPS, MAX_VARYING_POLICY_CHARS
from qyard.model.matching import ANY_NAME, overlap, reachable
from qyard.model.policy import READ, Hearing, Verdict, too_costly
from qyard.model.records import JobRecord
from qyard.model.resources import as_request
from qyard.model.states import STARTED, Outcome, State
from qyard.model.text import fill, variables
from qyard.scheduling.budget import US_PER_STEP
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.rules import Present

HEARING_US, AD_US, AD_US_PER_CHAR = 100, 100, 1
MAX_ADS_KEPT = 256

_SET_LATER = STATUS.union(
    ("currenttime", "servertime", "shadowbday", "jobcurrentstartexecutingdate"),
    ("committedsuspensiontime", "cpusprovisioned", "memoryprovisioned", "diskprovisioned"),
)
_USAGE = frozenset(map(str.lower, live_attributes(Use(0, 0, 0, 0, 0, 0)))) - {"remotewallclocktime"}
_CLOCK = parse_expr("time()")
_WALL_TIME = parse_expr("CumulativeRemoteWallClockTime + time() - JobCurrentStartDate")
_SUSPENDED = parse_expr("CommittedSuspensionTime + time() - EnteredCurrentStatus")


class _Submitted(NamedTuple):
    ad: Ad  # Of any one job of a part.
    varying: frozenset[str]  # What differs by job, of all that the policy can reach.


class Finding(NamedTuple):
    verdict: Verdict
    is_particular: bool  # It need not hold for the jobs that are like this one.
    reads_usage: bool


class Hearings:
    def __init__(self, present: Present) -> None:
        self.work_us = 0.0  # It only rises.
        self._present, self._draw = present, Random(0).random
        self._kept: dict[tuple[int, int, str], _Submitted] = {}

    def periodic(self, cluster: Cluster, proc: int, state: State, use: Use | None) -> Finding:
        job = cluster.jobs.get(proc)
        status = _status(cluster, proc, state, job, use)
        if (hearing := self._open(cluster, proc, status)) is None:
            return Finding(Verdict() if state is State.HELD else too_costly(), False, False)
        verdict = hearing.periodic(state)
        self._charge(hearing)
        reads, varying = hearing.inquiry.reads, self._submitted(cluster, proc).varying
        return Finding(verdict, overlap(reads, varying), overlap(reads, _USAGE))

    def at_exit(self, cluster: Cluster, job: JobRecord, result: Result) -> Verdict:
        """The job already has the result as its last. To the policy it is still running."""
        status = _status(cluster, job.proc, State.RUNNING, job, None)
        date = int(self._present.wall_s)
        started_at = date - result.wall_ms // 1000  # The node's clock may be wrong.
        status |= {"JobCurrentStartDate": started_at, "EnteredCurrentStatus": started_at}
        status |= {"JobCurrentStartExecutingDate": started_at, "CompletionDate": date}
        if (hearing := self._open(cluster, job.proc, status)) is None:
            return too_costly()
        verdict = hearing.at_exit(result)
        self._charge(hearing)
        return verdict

    def requests(self, cluster: Cluster, job: JobRecord, memory: int) -> dict[str, int]:
        """What its expressions come to after a run with that memory, where they read of the run."""
        status = _status(cluster, job.proc, State.IDLE, job, None) | {"MemoryProvisioned": memory}
        if job.last and job.last.outcome is Outcome.OUT_OF_MEMORY:
            status["MemoryUsage"] = memory  # The peak that was seen can be on either side of it.
        news = {name.lower() for name in status}
        formulas = cluster.locate(job.proc)[0].job.formulas
        found: dict[str, int] = {}
        with contextlib.suppress(TooCostlyError):
            for resource, text in formulas.items():
                if not news.isdisjoint((formula := parse_expr(text)).references):
                    ad = Ad(cluster.submitted(job.proc) | status | {"Asked": formula})
                    inquiry = Inquiry(ad, MAX_POLICY_STEPS // len(formulas), self._draw)
                    value = inquiry.value("asked", int(self._present.wall_s))
                    if "target" not in inquiry.reads:
                        found |= as_request(resource, value) or {}
        return found

    def _open(self, cluster: Cluster, proc: int, status: dict[str, object]) -> Hearing | None:
        ad, varying = self._submitted(cluster, proc)
        if varying == {"procid"}:
            status["ProcId"] = proc
        elif varying:
            if (chars := _varying_chars(cluster, proc)) > MAX_VARYING_POLICY_CHARS:
                return None
            self.work_us += AD_US + AD_US_PER_CHAR * chars
            ad = Ad(cluster.submitted(proc))
        return Hearing(ad.overlay(status), int(self._present.wall_s), varying, self._draw)

    def _charge(self, hearing: Hearing) -> None:
        steps = hearing.inquiry.steps + hearing.inquiry.unbilled
        self.work_us += HEARING_US + US_PER_STEP * (steps + len(hearing.inquiry.ad))

    def _submitted(self, cluster: Cluster, proc: int) -> _Submitted:
        key = (cluster.id, cluster.part_number(proc), cluster.edit_of(proc))
        if key not in self._kept:
            if len(self._kept) >= MAX_ADS_KEPT:
                del self._kept[next(iter(self._kept))]
            self.work_us += 2 * AD_US + AD_US_PER_CHAR * cluster.weight(proc)
            ad = Ad(cluster.submitted(proc))
            varying = varying_attributes(cluster.locate(proc)[0], cluster.spec(proc))
            reached = reachable(ad, READ)
            varying = varying if ANY_NAME in reached else varying & reached
            self._kept[key] = _Submitted(ad, frozenset(varying))
        return self._kept[key]


def unknown_to_policy(cluster: Cluster, proc: int) -> list[str]:
    """The lower-case names that its policy reads, and that it will never have."""
    if not cluster.policy:
        return []
    ad = Ad(cluster.submitted(proc))
    return sorted(reachable(ad, READ).difference(READ, _SET_LATER, map(str.lower, ad), ANY_NAME))


def _varying_chars(cluster: Cluster, proc: int) -> int:
    (part, index), job = cluster.locate(proc), cluster.spec(proc)
    values = variables(cluster.id, proc, *part.row(index))
    texts = (job.requirements, job.rank, *job.attrs.values())
    return sum(len(fill(text, values)) for text in texts if isinstance(text, tuple))


def _status(
    cluster: Cluster, proc: int, state: State, job: JobRecord | None, use: Use | None
) -> dict[str, object]:
    """Unlike `qs jobs`, and like HTCondor, it keeps the last exit and adds up all runs' time."""
    status = cluster.status(proc, state, job)
    status |= {"ServerTime": _CLOCK, "RemoteWallClockTime": job.wall_ms / 1000 if job else 0.0}
    if job and job.last:
        status |= exit_attributes(job.last)
    if job and job.placement and state in STARTED:
        status |= live_attributes(use) if use else {}
        started_at = job.placement.started_at
        status |= {"JobCurrentStartExecutingDate": started_at, "ShadowBday": started_at}
        status["RemoteWallClockTime"] = _WALL_TIME
    if state is State.SUSPENDED:
        history = cluster.history(proc, job)
        status["CommittedSuspensionTime"] = history.suspended_s
        status["CumulativeSuspensionTime"] = _SUSPENDED
    return status
