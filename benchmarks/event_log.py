"""What a job event log costs."""

from functools import partial

from benchmarks.rig import QS, Pool, race, timed

LARGE = 100_000


def logged_arrays(pool: Pool) -> None:
    """1,000 short jobs with and without a log, and 100,000 with one, held and then cancelled"""
    array = ("submit", "--wait", "--array", "1-1000", "--stdout", "none", "--stderr", "none")
    options = {"no log": (), "one log": ("--log", "short"), "a log each": ("--log", "short{}")}
    runs = {name: partial(pool.qs, *array, *more, "--", "true") for name, more in options.items()}
    runs["one job, no log"] = partial(pool.qs, "submit", "--hold", "--", "true")
    runs["one job, a log"] = partial(pool.qs, "submit", "--hold", "--log", "one", "--", "true")
    race({name: timed(run) for name, run in runs.items()}, rounds=5)

    def cancel() -> None:
        pool.qs("cancel", "last")
        pool.run("sh", "-c", f"{QS} wait last; test $? = 1")

    held = ("submit", "--hold", "--array", f"1-{LARGE}", "--log", "large", "--", "true")
    steps = {"submit, held": partial(pool.qs, *held), "cancel and wait": cancel}
    before = pool.daemons["qm"].memory_info().rss
    race({name: timed(step) for name, step in steps.items()}, rounds=3)
    events = (pool.directory / "large").read_bytes().count(b"\n...\n")
    grown_mb = (pool.daemons["qm"].memory_info().rss - before) / 1e6
    print(f"  {events:,} events of {4 * 2 * LARGE:,}; qm has grown by {grown_mb:.1f} MB")
