"""The jobs that a command's ids and filters name."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from qyard.cli.program import say
from qyard.client.connection import Json
from qyard.client.queue import ALL_STATES, LIVE_STATES, Queue
from qyard.client.scripts import find_job, index_of
from qyard.compat.slurm import ads
from qyard.compat.slurm.calling import listed
from qyard.formats.items import parse_array
from qyard.formats.scripts import placing, values
from qyard.formats.scripts.getopt import Given
from qyard.model.errors import InputError, RefusedError

# Without ids, ended jobs are looked for only so far, since Parsl gives sacct ten seconds.
RECENT_SUBMISSIONS = 2_000
MAX_ENDED_OF_ONE = 10_000
LONG_RUN = 2_000

_PENDING = ("idle", "waiting", "held")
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
    chosen = (ad for ad in queue.jobs([cluster]) if any((index_of(ad) or 0) in r for r in ranges))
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


def live_with_long_runs_folded(queue: Queue) -> Iterator[Json]:
    """The live jobs, without fetching each of a large array's pending ones if they are in a row."""
    for is_large, group in groupby(queue.submissions(), lambda one: _pending(one) > LONG_RUN):
        if not is_large:
            yield from queue.jobs([str(one["ClusterId"]) for one in group], LIVE_STATES)
            continue
        for one in group:
            run = _as_one_run(queue, one)
            states = [state for state in LIVE_STATES if not run or state != run["JobState"]]
            yield from queue.jobs([str(one["ClusterId"])], states)
            yield from [run] if run else ()


def _pending(submission: Json) -> int:
    return int(max(submission["Counts"].get(state, 0) for state in _PENDING))


def _as_one_run(queue: Queue, submission: Json) -> Json | None:
    cluster, size = submission["ClusterId"], sum(submission["Counts"].values())
    state = max(_PENDING, key=lambda state: submission["Counts"].get(state, 0))
    first, last = (
        next(queue.jobs([str(cluster)], [state]), None),
        next(queue.jobs([f"{cluster}.{size - 1}"])),
    )
    if first is None or last["JobState"] != state:
        return None
    low, high, count = index_of(first) or 0, index_of(last) or 0, size - first["ProcId"]
    is_whole = high - low + 1 == count <= _pending(submission)  # Some may have started since.
    return first | {"Folded": f"{low}-{high}"} if is_whole else None


def recent(queue: Queue, options: Sequence[Given], since: float) -> Iterator[Json]:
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
        yield from queue.jobs([*map(str, sorted(rest))], LIVE_STATES)
    ended = f"((JobCurrentStartDate + RemoteWallClockTime) ?: QDate) >= {int(since)}"
    if whole:
        yield from queue.jobs([*map(str, whole)], where=f"!member(JobStatus, {{3, 4}}) || {ended}")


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
            and (not nodes or ads.node(ad) in nodes)
            and (not states or ads.state(ad) in states)
            and (not names or ads.name(ad) in names)
        ):
            yield ad


def folded(found: Iterable[Json]) -> Iterator[Json]:
    """With the pending jobs of an array as one, if they wait for the same reason."""
    for _, jobs in groupby(found, lambda ad: ad["ClusterId"]):
        pending: dict[str, tuple[Json, list[int]]] = {}
        for ad in jobs:
            if (
                ads.state(ad) == "PENDING"
                and "Folded" not in ad
                and (index := index_of(ad)) is not None
            ):
                pending.setdefault(ads.reason(ad), (ad, []))[1].append(index)
            else:
                yield ad
        for ad, indexes in pending.values():
            runs = values.as_ranges(sorted(indexes))
            text = ",".join(f"{a}-{b - 1}" if b - a > 1 else str(a) for a, b, _ in runs)
            yield ad | {"Folded": text} if indexes[1:] else ad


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
