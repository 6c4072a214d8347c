"""What an ad's expressions depend on."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Set

from qyard.classad import Ad, Expr
from qyard.model.pilot_terms import OTHER_DOMAINS

# How often a verdict that depends on the clock is asked for again.
CLOCK_RECHECK_MS = 5_000
# In a shape: the lower-case names of attributes that its jobs have and that it leaves out, since
# they differ by job. A verdict that read one is void, and the manager then splits the shape.
WITHHELD = "WithheldAttributes"
# In a node's ad: what it evaluates against each running job. Nothing that they mention is withheld.
RUNNING_POLICY = ("suspend", "continue", "evict")
RUN_TIME, SUSPEND_TIME = "TotalJobRunTime", "TotalJobSuspendTime"  # Which those can also read.
# A job's condition on each GPU that it is given, and a node's list of its GPUs' ads.
REQUIRE_GPUS, AVAILABLE_GPUS = "RequireGPUs", "AvailableGPUs"
ACCOUNTING_GROUP, NICE_GROUP = "AccountingGroup", "nice-user"
# In the ads of a site's nodes: its name, and a list of that and the names of the sites above it.
SITE, SITES = "Site", "Sites"
OWN_CPUS = "OwnCpus"  # Among a site's readings: how many of its CPUs its own users have.
# Of a guest, which is a job that a site has from its upstream.
UPSTREAM_JOB, UPSTREAM_OWNER, UPSTREAM_POOLS = "UpstreamJob", "UpstreamOwner", "UpstreamPools"
ANY_NAME = "*"  # Stands for every attribute, where a name is computed as in TARGET[key].


def _expressions(value: object) -> Iterator[Expr]:
    if isinstance(value, Expr):
        yield value
    elif isinstance(value, (list, tuple)):
        for inner in value:
            yield from _expressions(inner)
    elif type(value) is Ad:  # isinstance is slow for a Mapping.
        yield from _expressions([*value.values()])


def reachable(
    ad: Ad | Mapping[str, object], roots: Iterable[str] = ("requirements", "rank")
) -> set[str]:
    """The lower-case names that evaluating `roots` may read, in this ad or in the other."""
    if type(ad) is not Ad:  # Much cheaper than making one.
        ad = dict(zip(map(str.lower, ad), ad.values(), strict=True))
    found, todo = set(roots), list(roots)
    while todo:
        for expression in _expressions(ad.get(todo.pop())):
            names = set(expression.references)
            if expression.reads_whole_ad and ANY_NAME not in found:
                names |= {ANY_NAME, *map(str.lower, ad)}
            todo += names - found
            found |= names
    if ANY_NAME in found:
        found.update(map(str.lower, ad))
    return found


def domains_of(node: Ad) -> list[object]:
    """The hosts whose files it sees."""
    others = node.get(OTHER_DOMAINS)
    return [node.get("FileSystemDomain"), *(others if isinstance(others, list | tuple) else ())]


def overlap(read: Set[str], names: Collection[str]) -> bool:
    return bool(names) and (ANY_NAME in read or not read.isdisjoint(names))
