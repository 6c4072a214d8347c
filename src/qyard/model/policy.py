"""What a job's own attributes say should become of it, in HTCondor's order."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from qyard.classad import UNDEFINED, Ad, is_true, unparse
from qyard.classad.inquiry import Inquiry, TooCostlyError
from qyard.model import crontab
from qyard.model.attempts import Result
from qyard.model.errors import InputError
from qyard.model.history import Cause, HoldCode
from qyard.model.limits import MAX_NAME_CHARS, MAX_POLICY_STEPS
from qyard.model.moments import LAST_MOMENT, format_moment
from qyard.model.states import STARTED, Outcome, State
from qyard.model.text import Text
from qyard.model.units import format_seconds

RECHECK_S = 60  # For what swings with the clock. It is HTCondor's interval for everything.
MAX_FORECAST_STEPS = 50_000
MAX_CHANGES_FORESEEN = 20
DEFAULT_PREP_S, LEAST_PREP_S = 300, 5
LONGEST_START_DELAY_S = 600
RUNS_PER_SECOND_OF_REST, LONGEST_REST_S = 10, 60

_CRON = tuple(map(str.lower, crontab.FIELDS))
WHILE_RUNNING = frozenset(
    {"periodichold", "periodicremove", "periodicvacate", "allowedjobduration"}
)
AT_EXIT = WHILE_RUNNING - {"periodicvacate"} | {"onexithold", "onexitremove", "jobsuccessexitcode"}
# An attribute of these gives a job a policy. The others only refine one.
TRIGGERS = WHILE_RUNNING | AT_EXIT | {*_CRON, "deferraltime", "begintime", "nextjobstartdelay"}
TRIGGERS |= {"periodicrelease", "isnoopjob"}
READ = TRIGGERS | {"deferralwindow", "deferralpreptime", "noopjobexitcode", "noopjobexitsignal"}
READ |= {f"{when}hold{what}" for when in ("periodic", "onexit") for what in ("reason", "subcode")}


class Step(Enum):
    HOLD = auto()
    RELEASE = auto()
    REMOVE = auto()
    VACATE = auto()
    SKIP = auto()
    RERUN = auto()
    END = auto()


@dataclass(slots=True)
class Verdict:
    step: Step | None = None
    cause: Cause | None = None
    due_at: int | None = None  # When to ask again, if nothing happens to the job.
    starts_at: int = 0  # Of an idle job that must not start yet, and why.
    waits_for: str = ""
    spacing_s: int = 0  # Between the starts of its submission's jobs.
    released_at: int | None = None  # Of a held job. 0: it may be, at a time that is not known.
    succeeded: bool = False  # Of a job that has exited.


def triggers(attrs: Mapping[str, Text]) -> set[str]:
    """Those among the attributes, but for the ones that only spell out a default."""
    if TRIGGERS.isdisjoint(map(str.lower, attrs)):
        return set()
    return {
        key
        for name, text in attrs.items()
        if (key := name.lower()) in TRIGGERS
        and str(text).lower() not in ("undefined", "true" if key == "onexitremove" else "false")
    }


def rest_s(count: int) -> int:
    """A policy that keeps releasing or rerunning a job does so ever more slowly."""
    return min(count // RUNS_PER_SECOND_OF_REST, LONGEST_REST_S)


class Hearing:
    """One look at one job's ad. Afterwards `inquiry` says what was read, and at what cost."""

    def __init__(
        self, ad: Ad, now: int, varying: Collection[str], draw: Callable[[], float]
    ) -> None:
        self.inquiry = Inquiry(ad, MAX_POLICY_STEPS, draw)
        self._ad, self._now, self._varying = ad, now, varying

    def periodic(self, state: State) -> Verdict:
        if state is State.HELD and self._ad["HoldReasonCode"] == HoldCode.BAD_POLICY:
            return Verdict()
        try:
            verdict = self._when_held() if state is State.HELD else self._when_queued(state)
        except TooCostlyError:
            return Verdict() if state is State.HELD else too_costly()
        except InputError as error:
            return _hold(error.cause, HoldCode.BAD_POLICY)
        if verdict.step is None:
            self._forecast(state, verdict)
        return verdict

    def at_exit(self, result: Result) -> Verdict:
        """No step: the job's retries decide."""
        try:
            verdict = self._overrun() or self._policy_hold("PeriodicHold")
            if not verdict and self._holds("PeriodicRemove"):
                verdict = Verdict(Step.END)
            verdict = verdict or self._policy_hold("OnExitHold") or self._on_exit_remove()
            success = self._number("JobSuccessExitCode") or 0
        except TooCostlyError:
            return too_costly()
        verdict.succeeded = result.outcome is Outcome.EXITED and result.code == success
        return verdict

    def _when_queued(self, state: State) -> Verdict:
        verdict = None
        if state in STARTED:
            verdict = self._overrun() or self._fired("PeriodicVacate", Step.VACATE)
        verdict = verdict or self._policy_hold("PeriodicHold")
        verdict = verdict or self._fired("PeriodicRemove", Step.REMOVE)
        if verdict is None and state is State.IDLE:
            verdict = self._skip() or self._start()
        return verdict or Verdict()

    def _when_held(self) -> Verdict:
        if self._may_release and (verdict := self._fired("PeriodicRelease", Step.RELEASE)):
            at = self._ad["EnteredCurrentStatus"] + 1 + rest_s(self._ad["NumHolds"])
            return verdict if at <= self._now else Verdict(due_at=at, released_at=at)
        return self._fired("PeriodicRemove", Step.REMOVE) or Verdict()

    @property
    def _may_release(self) -> bool:
        return "PeriodicRelease" in self._ad and self._ad["HoldReasonCode"] != HoldCode.BY_OWNER

    def _overrun(self) -> Verdict | None:
        allowed_s = self._number("AllowedJobDuration")
        if allowed_s is None or self._now - self._ad.get("JobCurrentStartDate", 0) <= allowed_s:
            return None
        reason = f"it ran past its allowed_job_duration of {format_seconds(allowed_s)}"
        return _hold(reason, HoldCode.JOB_DURATION)

    def _policy_hold(self, name: str) -> Verdict | None:
        if not self._holds(name):
            return None
        reason = self._value(f"{name}Reason")
        reason = reason if reason and isinstance(reason, str) else self._reason(name)
        return _hold(reason, HoldCode.POLICY, self._number(f"{name}SubCode") or 0)

    def _on_exit_remove(self) -> Verdict:
        if "OnExitRemove" not in self._ad or self._ad["OnExitRemove"] is True:
            return Verdict()
        if self._number("OnExitRemove") != 0:  # Also when it is undefined.
            return Verdict(Step.END)
        return Verdict(Step.RERUN, Cause(self._reason("OnExitRemove", "false")))

    def _skip(self) -> Verdict | None:
        if not self._holds("IsNoopJob"):
            return None
        code, number = self._number("NoopJobExitCode"), self._number("NoopJobExitSignal")
        result = Result(0, Outcome.EXITED, code or 0)
        if code is None and number:
            result = Result(0, Outcome.SIGNALLED, number)
        return Verdict(Step.SKIP, Cause("it is a noop_job, so it never ran", result=result))

    def _start(self) -> Verdict:
        ad, since = self._ad, self._ad["EnteredCurrentStatus"]
        waits = [(ad.get("BeginTime", 0), "the time that it is to begin at")]
        if "OnExitRemove" in ad or "PeriodicVacate" in ad:
            rested_at = min(since, ad.get("JobCurrentStartDate", 0)) + rest_s(ad["NumJobStarts"])
            waits.append((rested_at, f"a rest after {ad['NumJobStarts']:,} runs"))
        missed_at = None
        if deferral := self._deferral(since):
            waits.append(deferral)
            latest = deferral[0] + max(0, self._number("DeferralWindow") or 0)
            # HTCondor has this long to find a node beforehand. We look for one afterwards.
            prep_s = self._number("DeferralPrepTime")
            missed_at = latest + max(LEAST_PREP_S, DEFAULT_PREP_S if prep_s is None else prep_s)
            if since > latest or self._now >= missed_at:
                reason = f"it missed its start at {format_moment(deferral[0])}"
                return _hold(reason, HoldCode.MISSED_START)
        spacing_s = min(self._number("NextJobStartDelay") or 0, LONGEST_START_DELAY_S)
        at, what = max(waits)
        if at > self._now:
            return Verdict(due_at=at, starts_at=at, waits_for=what)
        return Verdict(due_at=missed_at, spacing_s=max(0, spacing_s))

    def _deferral(self, since: int) -> tuple[int, str] | None:
        fields = tuple(map(self._value, _CRON))
        if any(isinstance(field, str | int) for field in fields):
            texts = tuple(str(one) if isinstance(one, str | int) else "*" for one in fields)
            return crontab.next_run(texts, since), "its cron schedule"
        # As of when it became idle, or time() + 60 would never come.
        if (at := self.inquiry.value("deferraltime", since)) is UNDEFINED:
            return None
        if not (isinstance(at, int | float) and 0 <= at < LAST_MOMENT):
            raise InputError(f"its DeferralTime is {unparse(at)[:100]}, which is not a date")
        return int(at), "its deferral_time"

    def _forecast(self, state: State, verdict: Verdict) -> None:
        names = ["periodicremove"]
        if state is State.HELD:
            names += ["periodicrelease"] * self._may_release
        else:
            names += ["periodichold", "periodicvacate" if state in STARTED else "isnoopjob"]
        self.inquiry.max_steps += MAX_FORECAST_STEPS
        dates, is_certain = [verdict.due_at], False
        try:
            if state in STARTED and (allowed_s := self._number("AllowedJobDuration")) is not None:
                dates.append(self._ad["JobCurrentStartDate"] + allowed_s + 1)
            change_at, is_certain = self._next_change(names, self._now)
            dates.append(change_at)
            if "periodicrelease" in names and verdict.released_at is None:
                verdict.released_at = self._release_date()
        except TooCostlyError:
            is_certain = False
        if not is_certain:
            dates.append((self._now // RECHECK_S + 1) * RECHECK_S)
        verdict.due_at = min(filter(None, dates), default=None)

    def _release_date(self) -> int | None:
        at = self._now
        for _ in range(MAX_CHANGES_FORESEEN):
            release_at, is_certain = self._next_change(["periodicrelease"], at)
            if not is_certain:
                return 0
            if release_at is None:
                return None
            at = min(release_at, self._next_change(["periodicremove"], at)[0] or release_at)
            if self._holds("PeriodicRelease", at):
                return at
            if self._holds("PeriodicRemove", at):
                return None
        return 0

    def _next_change(self, names: list[str], at: int) -> tuple[int | None, bool]:
        found = [self.inquiry.next_change(n, at, self._varying) for n in names if n in self._ad]
        first = min((date for date, _ in found if date), default=None)
        return first, all(is_certain for _, is_certain in found)

    def _fired(self, name: str, step: Step) -> Verdict | None:
        return Verdict(step, Cause(self._reason(name))) if self._holds(name) else None

    def _reason(self, name: str, value: str = "true") -> str:
        return f"its {name} is {value}: {unparse(self._ad[name])}"[:MAX_NAME_CHARS]

    def _holds(self, name: str, at: int | None = None) -> bool:
        return is_true(self._value(name, at))

    def _number(self, name: str) -> int | None:
        value = self._value(name)
        if isinstance(value, int | float) and math.isfinite(value):
            return max(-LAST_MOMENT, min(int(value), LAST_MOMENT))
        return None

    def _value(self, name: str, at: int | None = None) -> object:
        return self.inquiry.value(name.lower(), at or self._now) if name in self._ad else None


def too_costly() -> Verdict:
    return _hold("its policy takes more work to evaluate than the limit", HoldCode.BAD_POLICY)


def _hold(reason: str, code: HoldCode, subcode: int = 0) -> Verdict:
    # A ClassAd's text can hold any bytes, and the store's cannot.
    reason = reason[:MAX_NAME_CHARS].encode(errors="replace").decode()
    return Verdict(Step.HOLD, Cause(reason, code.value, subcode))
