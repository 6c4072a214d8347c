"""The jobs that a command's ids and filters name."""

import re
from collections.abc import Iterable, Iterator, Sequence

from qyard.cli.program import say
from qyard.client.connection import Json
from qyard.client.queue import ALL_STATES, LIVE_STATES, Queue
from qyard.client.slurm_ids import find_job, index_of
from qyard.compat.slurm import ads, folding
from qyard.compat.slurm.calling import listed
from qyard.formats.items import parse_array
from qyard.formats.scripts import placing
from qyard.formats.scripts.getopt import Given
from qyard.model.errors import InputError, RefusedError

# Without ids, ended jobs are looked for only so far, since Parsl gives sacct ten seconds.
RECENT_SUBMISSIONS = 2_000
MAX_ENDED_OF_ONE = 10_000
NO_SUCH_JOB = "Invalid job id specified"  # Scripts look for these words.

_ID = r"([0-9]{1,18})(?:_([0-9]{1,18})|_\[([^\]%]+)(?:%[0-9]+)?\]|_\*)?(?:\.(?:batch|extern))?"


def split_ids(texts: Iterable[str]) -> list[str]:
    return [one for text in texts for one in re.findall(r"(?:[^,\s\[]|\[[^\]]*\]?)+", text)]


def our_ids(queue: Queue, slurm_id: str) -> list[str]:
    """Raises `RefusedError` if there is no such job."""
    if not (match := re.fullmatch(_ID, slurm_id)):
        fix = "write 12, 12_3 or 12_[1-5]; single steps cannot be named"
        raise InputError(f"{slurm_id[:100]!r} is not a job's id", fix=fix)
    cluster, index, several = match.groups()
    if not several:
        found = find_job(queue, f"{cluster}_{index}" if index else cluster)
        if len(found.partition(".")[0]) > 15:
            raise RefusedError(f"there is no job {slurm_id}")
        return [found]
    ranges = [range(*bounds) for bounds in parse_array(several)]
    jobs = folding.unfolded(queue.jobs([cluster], fold=True))
    chosen = (ad for ad in jobs if any((index_of(ad) or 0) in r for r in ranges))
    return [f"{cluster}.{ad['ProcId']}" for ad in chosen]


def named(queue: Queue, slurm_ids: Sequence[str]) -> list[str]:
    """Our ids for those of them that exist."""
    found: list[str] = []
    for slurm_id in slurm_ids:
        try:
            if ids := our_ids(queue, slurm_id):
                queue.counts(ids)
            found += ids
        except RefusedError as error:
            if not error.cause.startswith("there is no job"):
                raise
    return found


def recent(queue: Queue, options: Sequence[Given], since: float, *, fold: bool) -> Iterator[Json]:
    """The live jobs, and those that have ended since then."""
    names, live = _names(options), {one["ClusterId"] for one in queue.submissions()}
    try:
        latest = next(queue.jobs(["last.0"]))["ClusterId"]
    except RefusedError:
        latest = 0
    first, whole = max(0, latest - RECENT_SUBMISSIONS), []
    for one in queue.submissions(ALL_STATES, first):
        if names and one["JobBatchName"] not in (*names, None):
            continue
        if sum(n for s, n in one["Counts"].items() if s not in LIVE_STATES) > MAX_ENDED_OF_ONE:
            if one["QDate"] >= since:
                say(f"the ended jobs of {one['ClusterId']} are so many that only -j lists them")
        else:
            whole.append(one["ClusterId"])
    whole += (cluster for cluster in live if cluster < first)
    if rest := live - set(whole):
        yield from queue.jobs([*map(str, sorted(rest))], LIVE_STATES, fold=fold)
    ended = f"((JobCurrentStartDate + RemoteWallClockTime) ?: QDate) >= {int(since)}"
    if whole:
        yield from queue.jobs(
            [*map(str, whole)], where=f"!member(JobStatus, {{3, 4}}) || {ended}", fold=fold
        )


def filtered(found: Iterable[Json], options: Sequence[Given]) -> Iterator[Json]:
    users = owners(options)
    partitions, accounts = listed(options, "partition"), listed(options, "account", "accounts")
    nodes = placing.expand_hosts(",".join(listed(options, "nodelist")))
    states = ads.states_named(listed(options, "state", "states"))
    names = _names(options)
    for ad in found:
        if (
            (not users or ad["Owner"] in users)
            and (not partitions or set(ads.partition(ad).split(",")) & set(partitions))
            and (not accounts or ad.get("Account") in accounts)
            and (not nodes or any(one in nodes for one in ads.nodes(ad).split(",")))
            and (not states or ads.state(ad) in states)
            and (not names or ads.name(ad) in names)
        ):
            yield ad


def owners(options: Sequence[Given]) -> list[str]:
    return [*map(_user, listed(options, "user", "uid"))]


def _names(options: Sequence[Given]) -> set[str]:
    """A name may have commas of its own."""
    return {*listed(options, "name"), *(one.value for one in options if one.name == "name")}


def _user(word: str) -> str:
    import pwd

    try:
        return pwd.getpwuid(int(word)).pw_name
    except (KeyError, ValueError, OverflowError):
        return word
