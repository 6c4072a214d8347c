"""What one entry says in the terms of qyard's own directory: CPUs, MiB, seconds, disk in KiB."""

import re
from collections.abc import Callable

from qyard.grid.glue.kinds import CLUSTER, GLUE1, GLUE2, NORDUGRID, QUEUE, SITE, SUBCLUSTER
from qyard.grid.glue.values import Row

UNKNOWN = 999_999_999
# What providers write for a number that they do not know, or for no limit.
PLACEHOLDERS = frozenset({444_444, UNKNOWN, 2**31 - 1, 2**32 - 1, 999_999_999_999_999_999})
KIB_PER_GB, KIB_PER_MB = 1 << 20, 1 << 10  # Providers count in powers of two.
_ARCHES = {"amd64": "X86_64", "x86_64": "X86_64", "arm64": "aarch64", "unknown": None}


class _Reader:
    """Of the attributes that begin alike."""

    def __init__(self, values: Row, prefix: str) -> None:
        self._values, self._prefix = values, prefix

    def get(self, name: str) -> str:
        return str(self._values.get(self._prefix + name, ""))

    def list(self, name: str) -> list[str] | None:
        found = [one for one in self._values.get(self._prefix + name, ()) if one not in ("", "0")]
        return found or None  # ARC writes 0 where it has nothing to say.

    def count(self, *names: str, unit: int = 1) -> int | None:
        """The first of these that is known."""
        for name in names:
            value = self._values.get(self._prefix + name)
            if value is not None and value >= 0 and value not in PLACEHOLDERS:
                return min(int(value) * unit, 2**63 - 1)
        return None

    def size(self, *names: str, unit: int = 1) -> int | None:
        """For what cannot be 0, so that 0 means unknown or unlimited."""
        return next(filter(None, (self.count(name, unit=unit) for name in names)), None)

    def total(self, *names: str) -> int | None:
        known = [count for name in names if (count := self.count(name)) is not None]
        return sum(known) if known else None

    def widest(self, name: str) -> int | None:
        """From CPUS:NODES, as in 2cpu:4 16cpu:1."""
        pairs = re.findall(r"\b([0-9]{1,9})(?:cpu)?:([0-9]{1,9})\b", self.get(name))
        return max((int(cpus) for cpus, nodes in pairs if int(nodes)), default=None)

    def arch(self, name: str) -> str | None:
        return _ARCHES.get(self.get(name).lower(), self.get(name)) or None

    def equals(self, name: str, word: str) -> bool | None:
        return self.get(name).lower() == word if self.get(name) else None


def figures_of(schema: str, kind: str, values: Row) -> Row:
    read = _READERS.get((schema, kind))
    return {name: v for name, v in read(values).items() if v is not None} if read else {}


def lifetime_of(values: Row) -> tuple[int | None, int | None]:
    """When the entry was made, and when it expires."""
    if (made := values.get("glue2entitycreationtime")) is None:
        return values.get("mds_validfrom"), values.get("mds_validto")
    validity = _Reader(values, "glue2entity").count("validity")
    return made, None if validity is None else made + validity


def _rest(total: int | None, used: int | None) -> int | None:
    return None if total is None or used is None else max(0, total - used)


def _service(values: Row) -> Row:
    own = _Reader(values, "glue2computingservice")
    waiting = own.total("waitingjobs", "prelrmswaitingjobs")
    return {"RunningJobs": own.count("runningjobs"), "WaitingJobs": waiting}


def _manager(values: Row) -> Row:
    own = _Reader(values, "glue2computingmanager")
    cpus = own.count("totalslots", "totallogicalcpus")
    return {
        "Cpus": cpus,
        "FreeCpus": _rest(cpus, own.total("slotsusedbylocaljobs", "slotsusedbygridjobs")),
        "MaxNodeCpus": own.widest("logicalcpudistribution"),
        "FreeDisk": own.count("workingareafree", unit=KIB_PER_GB),
    }


def _share(values: Row) -> Row:
    own = _Reader(values, "glue2computingshare")
    return {
        "FreeCpus": own.count("freeslots"),
        "RunningJobs": own.count("runningjobs"),
        "WaitingJobs": own.total("waitingjobs", "prelrmswaitingjobs"),
        "MaxWallTime": own.size("maxwalltime"),
        "Accepting": own.equals("servingstate", "production"),
    }


def _environment(values: Row) -> Row:
    own = _Reader(values, "glue2executionenvironment")
    each, nodes = own.count("logicalcpus"), own.size("totalinstances")
    memory = own.count("mainmemorysize")
    return {
        "Cpus": None if each is None or nodes is None else each * nodes,
        "Memory": None if memory is None or nodes is None else memory * nodes,
        "MaxNodeCpus": each or None,
        "MaxNodeMemory": memory or None,
        "Arch": own.arch("platform"),
    }


def _application(values: Row) -> Row:
    own = _Reader(values, "glue2applicationenvironment")
    name = "-".join(filter(None, (own.get("appname"), own.get("appversion"))))
    return {"Software": [name] if name else None}  # As the other two schemas write it.


def _element(values: Row) -> Row:
    own = _Reader(values, "gluece")
    return {
        "Cpus": own.size("policyassignedjobslots", "infototalcpus"),
        "FreeCpus": own.count("statefreejobslots", "statefreecpus"),
        "RunningJobs": own.count("staterunningjobs"),
        "WaitingJobs": own.count("statewaitingjobs"),
        "MaxWallTime": own.size("policymaxwallclocktime", unit=60),
        "Accepting": own.equals("statestatus", "production"),
    }


def _subcluster(values: Row) -> Row:
    own = _Reader(values, "glue")
    return {
        "Cpus": own.size("subclusterlogicalcpus"),
        "MaxNodeCpus": own.size("hostarchitecturesmpsize"),
        "MaxNodeMemory": own.size("hostmainmemoryramsize"),
        "Arch": own.arch("hostarchitectureplatformtype"),
        "Software": own.list("hostapplicationsoftwareruntimeenvironment"),
    }


def _cluster(values: Row) -> Row:
    own = _Reader(values, "nordugrid_cluster_")
    return {
        "Cpus": own.count("totalcpus"),
        "FreeCpus": _rest(own.count("totalcpus"), own.count("usedcpus")),
        "MaxNodeCpus": own.widest("cpudistribution"),
        "MaxNodeMemory": own.size("nodememory"),
        "FreeDisk": own.count("sessiondir_free", unit=KIB_PER_MB),
        "Arch": own.arch("architecture"),
        "Software": own.list("runtimeenvironment"),
    }


def _queue(values: Row) -> Row:
    own = _Reader(values, "nordugrid_queue_")
    # The older `queued` counts both of the others.
    queued = ("gridqueued", "localqueued") if own.count("queued") is None else ("queued",)
    return {
        "Cpus": own.count("totalcpus"),
        "FreeCpus": _rest(own.count("totalcpus"), own.count("running")),
        "RunningJobs": own.count("running"),
        "WaitingJobs": own.total(*queued, "prelrmsqueued"),
        "MaxWallTime": own.size("maxwalltime", unit=60),
        "MaxNodeMemory": own.size("nodememory"),
        "Arch": own.arch("architecture"),
        "Accepting": own.equals("status", "active"),
    }


_READERS: dict[tuple[str, str], Callable[[Row], Row]] = {
    (GLUE2, CLUSTER): _service,
    (GLUE2, "manager"): _manager,
    (GLUE2, QUEUE): _share,
    (GLUE2, SUBCLUSTER): _environment,
    (GLUE2, "software"): _application,
    (GLUE1, QUEUE): _element,
    (GLUE1, "view"): _element,
    (GLUE1, SUBCLUSTER): _subcluster,
    (NORDUGRID, SITE): _cluster,
    (NORDUGRID, QUEUE): _queue,
}
