"""A job's ad as matching sees it: what was submitted, and what its earlier attempts showed."""

from functools import lru_cache

from qyard.classad import Ad, parse_ad, parse_expr
from qyard.model.job_ad import STATUS
from qyard.model.matching import WITHHELD, overlap, reachable
from qyard.model.records import Origin
from qyard.model.spec import JobSpec
from qyard.model.states import State
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.fitting import PLAIN, extras_of

# HTCondor's own default requests read these. It gives no job less than 128 MiB.
_ESTIMATES = {
    "ImageSize": parse_expr("max({131072, MY.ResidentSetSize ?: 0})"),
    "DiskUsage": parse_expr("1024 * (1 + (MY.TransferInputSizeMB ?: 0))"),
}
_STATUS = STATUS.union(map(str.lower, _ESTIMATES))
_NOT_FROM_UPSTREAM = ("owner", "upstreamjob", "upstreamowner", "upstreampools", WITHHELD.lower())


@lru_cache(maxsize=32)
def offered_ad(shape_ad: str) -> Ad:
    """Each guest is a submission of its own, so a stream of them brings the same text again."""
    return parse_ad(shape_ad)


def _as_offered(origin: Origin) -> dict[str, object]:
    """A guest is matched with the numbers and the past that it has upstream."""
    ad = offered_ad(origin.shape_ad)
    offered = {name: ad[name] for name in ad if name.lower() not in _NOT_FROM_UPSTREAM}
    return offered | {"ClusterId": origin.cluster, "ProcId": origin.proc}


def reads_history(job: JobSpec, submitted: dict[str, object]) -> bool:
    extras = extras_of(job)
    if extras is PLAIN and (job.requirements, job.rank) == ("true", "0"):
        return False
    read = reachable(submitted, {"requirements", "rank"} | extras.roots())
    return overlap(read, _STATUS.difference(map(str.lower, submitted)))


def with_history(cluster: Cluster, proc: int, *, first: bool = False) -> dict[str, object]:
    """`first` gives the ad that it had before it ever ran."""
    if origin := cluster.record.origin:
        return cluster.submitted(proc) | _as_offered(origin)
    job = None if first else cluster.jobs.get(proc)
    return _ESTIMATES | cluster.submitted(proc) | cluster.status(proc, State.IDLE, job)
