"""The policy commands as attributes, cron schedules, and dates."""

import time
from datetime import datetime, timedelta
from random import Random

import pytest

from qyard.formats.submit_file import read_submit_file
from qyard.model import crontab
from qyard.model.errors import InputError
from qyard.model.moments import parse_moment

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
