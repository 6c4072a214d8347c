"""The policy commands as attributes, cron schedules, and dates."""

import time
from datetime import datetime, timedelta
from itertools import product
from random import Random

import pytest

from qyard.classad import Ad, evaluate, parse_expr
from qyard.formats.submit_file import read_submit_file
from qyard.model import crontab
from qyard.model.errors import InputError
from qyard.model.moments import parse_moment
from tests.formats.oracle import condor_ads

FRIDAY = datetime(2030, 3, 1, 14, 30, 20)


def spec(tmp_path, lines):
    (tmp_path / "job.sub").write_text(f"executable = /bin/true\n{lines}\nqueue")
    return (
        read_submit_file(str(tmp_path / "job.sub"), [], cwd=str(tmp_path), environ={}).parts[0].job
    )


@pytest.mark.parametrize(
    ("lines", "attrs"),
    [
        ("max_retries = 3", {}),
        ("PeriodicRemove = A", {"PeriodicRemove": "A"}),
        ("+periodicremove = B\nperiodic_remove = A", {"periodicremove": "B"}),
        ("deferral_window = 1\ncron_window = 2", {"DeferralWindow": "2"}),
        ("kill_sig = 10\nhold_kill_sig = hup", {"KillSig": '"SIGUSR1"', "HoldKillSig": '"SIGHUP"'}),
        ("cron_minute = 0, 15-45/15", {"CronMinute": '"0,15-45/15"'}),
    ],
)
def test_commands_become_attributes(tmp_path, lines, attrs):
    assert spec(tmp_path, lines).attrs == attrs


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("periodic_hold = JobStatus ==", "not a ClassAd expression"),
        ("kill_sig = SIGNOPE", "is not a signal"),
        ("cron_hour = 24", "from 0 to 23"),
        ("cron_minute = */0", "from 0 to 59"),
        ("cron_day_of_month = 30\ncron_month = 2", "no day that exists"),
        ("max_idle = 0", "no job would ever run"),
        ("success_exit_code = yes", "whole number"),
    ],
)
def test_refusals(tmp_path, line, message):
    with pytest.raises(InputError, match=message) as refusal:
        spec(tmp_path, line)
    assert refusal.value.where.endswith("job.sub:2")


@pytest.mark.parametrize(
    "lines",
    [
        "retry_until = 3",
        "success_exit_code = 2; on_exit_hold = ExitCode > 2; on_exit_hold_subcode = 4",
        "max_retries = 1; on_exit_remove = ExitCode == 1 ? true : false",
        "max_retries = 3; retry_until = ExitCode > 2; success_exit_code = 1; on_exit_remove = A",
        'periodic_hold = A; periodic_hold_reason = "b"; periodic_hold_subcode = 1',
        "periodic_release = A; periodic_remove = B; periodic_vacate = C; leave_in_queue = true",
        "kill_sig = 10; remove_kill_sig = SIGHUP; hold_kill_sig = sigint; kill_sig_timeout = 3",
        "job_max_vacate_time = 9; next_job_start_delay = 4; allowed_job_duration = 2 * 60",
        "noop_job = true; noop_job_exit_code = 3; noop_job_exit_signal = 9",
        "deferral_time = time() + 9; deferral_window = 1; cron_window = 2; deferral_prep_time = 3",
        "cron_minute = 0,30; cron_hour = */2; cron_day_of_month = 1-9; cron_day_of_week = 1-5",
    ],
)
def test_the_attributes_are_those_of_condor_submit(tmp_path, lines):
    job = spec(tmp_path, lines.replace("; ", "\n"))
    (theirs,) = condor_ads(tmp_path / "job.sub")
    ours = {name.lower(): text for name, text in job.attrs.items()}
    assert ours and job.retries == int(theirs.get("jobmaxretries", 0))
    for name in ours.keys() - {"onexitremove"}:
        assert parse_expr(ours[name]) == parse_expr(theirs[name])
    for code, runs in product(range(5), range(1, 6)):
        facts = {"ExitCode": code, "NumJobCompletions": runs, "JobMaxRetries": job.retries}
        ad = Ad(facts | {"JobSuccessExitCode": int(theirs.get("jobsuccessexitcode", 0))})
        first, second = (evaluate(one.get("onexitremove", "true"), ad) for one in (ours, theirs))
        assert first == second


@pytest.mark.parametrize("seed", range(20))
def test_the_next_run_is_the_first_minute_that_fits(seed):
    rng = Random(seed)
    chosen = [rng.sample(range(low, high + 1), 4) for low, high in crontab.FIELDS.values()]
    chosen = [None if rng.random() < 0.4 else values for values in chosen]
    texts = tuple(",".join(map(str, values)) if values else "*" for values in chosen)
    after = int(FRIDAY.timestamp()) + rng.randrange(30_000_000)

    def fits(at):
        now = time.localtime(at)
        facts = ([now.tm_min], [now.tm_hour], [now.tm_mday], [now.tm_mon])
        facts += ([now.tm_wday + 1, (now.tm_wday + 1) % 7],)
        minute, hour, day, month, weekday = (
            not values or any(one in values for one in fact)
            for values, fact in zip(chosen, facts, strict=True)
        )
        is_day = (day or weekday) if chosen[2] and chosen[4] else (day and weekday)
        return minute and hour and month and is_day

    minutes = range(after - after % 60 + 60, after + 40_000_000, 60)
    assert crontab.next_run(texts, after) == next(filter(fits, minutes))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("+2h", FRIDAY + timedelta(hours=2)),
        ("now + 90s", FRIDAY + timedelta(seconds=90)),
        ("18:30", datetime(2030, 3, 1, 18, 30)),
        ("Noon", datetime(2030, 3, 2, 12)),
        ("tomorrow", datetime(2030, 3, 2)),
        ("2031-01-31 06:00", datetime(2031, 1, 31, 6)),
        ("2031-01-01T00:00Z", datetime.fromtimestamp(1_924_992_000)),
        ("@1924992000", datetime.fromtimestamp(1_924_992_000)),
    ],
)
def test_moments(text, expected):
    assert parse_moment(text, FRIDAY.timestamp()) == expected.timestamp()


@pytest.mark.parametrize("given", ["", "25:00", "2030-02-30", "9999-01-01", "+x", -1, float("nan")])
def test_what_is_no_moment(given):
    with pytest.raises(InputError):
        parse_moment(given, FRIDAY.timestamp())
