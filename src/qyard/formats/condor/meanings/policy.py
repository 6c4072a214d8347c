"""The policy commands. As in HTCondor they become attributes, which the manager enforces."""

import re
from collections.abc import Mapping
from typing import Any

from qyard.formats.decoding import shown
from qyard.model import crontab
from qyard.model.errors import InputError
from qyard.model.signals import signal_named
from qyard.model.text import Text

DEFAULT_RETRIES = 2  # Where another command asks for retries, and max_retries is not given.

# By how the value is read, and by attribute. Where a file has several, the first one here wins.
_COMMANDS = {
    "policy expression": {
        "PeriodicHold": "periodic_hold",
        "PeriodicHoldReason": "periodic_hold_reason",
        "PeriodicHoldSubCode": "periodic_hold_subcode",
        "PeriodicRelease": "periodic_release",
        "PeriodicRemove": "periodic_remove",
        "PeriodicVacate": "periodic_vacate",
        "OnExitHold": "on_exit_hold",
        "OnExitHoldReason": "on_exit_hold_reason",
        "OnExitHoldSubCode": "on_exit_hold_subcode",
        "OnExitRemove": "on_exit_remove",
        "RetryUntil": "retry_until",
        "AllowedJobDuration": "allowed_job_duration",
        "DeferralTime": "deferral_time",
        "DeferralWindow": "cron_window cronwindow deferral_window",
        "DeferralPrepTime": "cron_prep_time cronpreptime deferral_prep_time",
        "NextJobStartDelay": "next_job_start_delay",
        "IsNoopJob": "noop_job",
        "NoopJobExitCode": "noop_job_exit_code",
        "NoopJobExitSignal": "noop_job_exit_signal",
        "LeaveJobInQueue": "leave_in_queue",
    },
    "policy number": {
        "JobSuccessExitCode": "success_exit_code",
        "AllowedExecuteDuration": "my.allowedexecuteduration allowed_execute_duration",
        "JobMaxVacateTime": "job_max_vacate_time",
        "KillSigTimeout": "kill_sig_timeout",
        "JobMaterializeLimit": "max_materialize",
        "JobMaterializeMaxIdle": "max_idle materialize_max_idle",
    },
    "policy word": {
        "KillSig": "kill_sig",
        "RemoveKillSig": "remove_kill_sig",
        "HoldKillSig": "hold_kill_sig",
        "CronMinute": "cron_minute",
        "CronHour": "cron_hour",
        "CronDayOfMonth": "cron_day_of_month",
        "CronMonth": "cron_month",
        "CronDayOfWeek": "cron_day_of_week",
    },
}
SPELLINGS = {
    key: (field, name)
    for field, commands in _COMMANDS.items()
    for name, keys in commands.items()
    for key in (*keys.split(), name.lower())
}


def read_word(name: str, text: str) -> str:
    """A signal or a cron field, as a ClassAd string."""
    text = text.strip('"')
    if name in crontab.FIELDS:
        crontab.read_field(name, text)
        return f'"{"".join(text.split())}"'
    if (found := signal_named(text)) is None:
        raise InputError(f"{shown(text)} is not a signal", fix="write, for example, SIGUSR1")
    return f'"{found.name}"'


def settle_policy(
    given: Mapping[str, tuple[Text, str]], fields: dict[str, Any], attrs: dict[str, Text]
) -> None:
    """Adds the commands, each a text and its place, to a spec's fields and attributes."""
    texts = {name: text for name, (text, _) in given.items()}
    if limit_s := texts.pop("AllowedExecuteDuration", None):
        fields |= {"time_limit_s": max(1, int(str(limit_s))), "holds_at_time_limit": True}
    _settle_retries(texts, fields)
    if cron := [name for name in crontab.FIELDS if name in texts]:
        try:
            crontab.next_run(tuple(str(texts.get(n, "*")).strip('"') for n in crontab.FIELDS), 0)
        except InputError as error:
            raise error.at(given[cron[0]][1]) from None
    if texts.get("JobMaterializeMaxIdle") == "0":
        cause, where = "with max_idle = 0 no job would ever run", given["JobMaterializeMaxIdle"][1]
        raise InputError(cause, fix="to keep them back, write hold = true", where=where)
    own = set(map(str.lower, attrs))  # +PeriodicHold wins over periodic_hold.
    attrs |= {name: text for name, text in texts.items() if name.lower() not in own}


def _settle_retries(texts: dict[str, Text], fields: dict[str, Any]) -> None:
    """max_retries alone needs no policy. With more, a job ends when any of them says so."""
    until, own = texts.pop("RetryUntil", None), texts.get("OnExitRemove")
    if not (until or "JobSuccessExitCode" in texts or (own and "retries" in fields)):
        return
    fields.setdefault("retries", DEFAULT_RETRIES)
    success = "JobSuccessExitCode" if "JobSuccessExitCode" in texts else "0"
    if isinstance(until, str) and re.fullmatch(r"[-+0-9\s()*]+", until):
        until = f"ExitCode =?= {until}"
    pieces = [f"NumJobCompletions > JobMaxRetries || ExitCode =?= {success}"]
    for clause in filter(None, (until, own)):
        first, *rest = (clause,) if isinstance(clause, str) else clause
        pieces[-1] += f" || ({first}"
        pieces += rest
        pieces[-1] += ")"
    texts["OnExitRemove"] = tuple(pieces) if len(pieces) > 1 else pieces[0]
