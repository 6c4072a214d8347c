"""Makes and removes the groups of one node's jobs. No call waits."""

import errno
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from qyard.cgroups.kernel import leaf
from qyard.cgroups.kernel.controls import make_group
from qyard.cgroups.kernel.gauge import Gauge, Group
from qyard.cgroups.kernel.gpus import Device, Gpus
from qyard.cgroups.kernel.hierarchies import find_hierarchies
from qyard.cgroups.kernel.parents import Parents
from qyard.cgroups.kernel.placement import Seat, Seating
from qyard.cgroups.kernel.regime import Regime
from qyard.cgroups.kernel.sweeper import Sweeper
from qyard.cgroups.kernel.tree import Plan
from qyard.cgroups.settings import Settings
from qyard.model.orders import FOREVER_MS, Capacity

log = logging.getLogger(__name__)
_RECHECK_MS = 30_000  # How often a host that cannot obey the file is looked at again.
_GAUGED = ("cpuacct", "memory", "hugetlb", "freezer")


@dataclass(eq=False)
class Fence:
    name: str
    seat: Seat
    lifts_rlimit_as: bool
    gauge: Gauge = field(default_factory=Gauge)
    doors: list[int] = field(default_factory=list)  # A process joins by writing b"0" to each.
    ways_back: list[int] = field(default_factory=list)  # One for each door, or none.
    freezer: int | None = None  # For `Gauge.freeze`.
    groups: list[str] = field(default_factory=list)


class Warden:
    def __init__(self, mark: str, state_dir: str) -> None:
        """Kills, and thaws, whatever an earlier qe with this mark left in its groups."""
        self._parents = Parents(mark, state_dir, find_hierarchies())
        self._sweeper, self._seating = Sweeper(), Seating()
        self._fences: dict[str, Fence] = {}
        self._regime: Regime | None = None
        self._always = self._is_prepared = self._has_loose_bounds = False
        self._recheck_ms = FOREVER_MS
        self.capacity = Capacity()
        self._sweeper.adopt_orphans(self._parents.paths)
        self._parents.remove_empty()

    @property
    def due_ms(self) -> int:
        return min(self._sweeper.due_ms, self._recheck_ms)

    def configure(
        self, settings: Settings | None, gpus: dict[str, Device], *, always: bool
    ) -> None:
        """Running jobs keep the limits that they have."""
        self._always = always
        self._sweeper.configure(settings)
        self._apply(settings, Gpus(gpus))

    def _apply(self, settings: Settings | None, gpus: Gpus) -> None:
        for tree in self._regime.trees if self._regime else ():
            tree.close()
        self._regime = regime = Regime(settings, gpus, self._parents)
        self._is_prepared = False
        if regime.settings and not regime.fault:
            self._prepare(regime)
        self._recheck_ms = 0 if regime.fault else FOREVER_MS
        self._retire_parents()
        self._advertise()

    def _prepare(self, regime: Regime) -> None:
        self._parents.add(tree.parent for tree in regime.trees)
        for tree in regime.trees.copy():
            try:
                tree.prepare(regime.budget.sizes, is_busy=bool(self._fences))
            except OSError as error:
                if regime.settings:
                    regime.fault = f"cannot set up cgroups: {_describe(error)}"
                    self._recheck_ms = 0
                else:
                    log.warning("doing without %s: %s", tree.hierarchy.mount, _describe(error))
                    regime.trees.remove(tree)
                    tree.close()
        self._is_prepared, self._has_loose_bounds = True, bool(self._fences)
        self._advertise()

    def fence(
        self, name: str, claim: Mapping[str, int], *, exclusive: bool, now_ms: int
    ) -> Fence | None:
        """None if the job needs no group, or none can be had and no file demands one."""
        if (regime := self._regime) is None:
            return None
        if not (regime.settings or self._always or regime.gpus or claim.get("memory")):
            return None
        if not name or name[0] == "." or "/" in name or not name.isprintable():
            raise OSError(errno.EINVAL, f"{name!r} cannot be the name of a cgroup")
        if not regime.fault and (
            not self._is_prepared or (self._has_loose_bounds and not self._fences)
        ):
            self._prepare(regime)
        while name in self._fences or self._sweeper.holds(name):
            name += "+"
        try:
            try:
                return self._build(regime, name, claim, exclusive, now_ms)
            except FileNotFoundError:  # Someone has tidied our empty parents away.
                self._prepare(regime)
                return self._build(regime, name, claim, exclusive, now_ms)
        except OSError as error:
            raise OSError(error.errno, _describe(error)) from None

    def _build(
        self, regime: Regime, name: str, claim: Mapping[str, int], exclusive: bool, now_ms: int
    ) -> Fence | None:
        if regime.fault:
            raise OSError(errno.ENOTSUP, regime.fault)
        if not regime.trees:
            return None
        settings, seat = regime.settings, Seat((), {})
        if settings and (wish := regime.wish(claim, exclusive)):
            seat = self._seating.find(
                regime.budget.vnodes,
                wish,
                settings.placement_type,
                leaving=self._sweeper.leaving,
                stuck=self._sweeper.stuck,
            )
        self._fences[name] = fence = Fence(name, seat, bool(settings and settings.manage_rlimit_as))
        self._seating.take(seat)
        try:
            _make_groups(fence, regime, regime.plan(claim, exclusive, seat))
        except OSError:
            self.release(fence, now_ms)
            raise
        return fence

    def release(self, fence: Fence, now_ms: int) -> None:
        """Kills what is left. Groups that do not go at once are left to `tend`."""
        if self._fences.get(fence.name) is not fence:
            return
        del self._fences[fence.name]
        for descriptor in filter(None, (*fence.doors, *fence.ways_back, fence.freezer)):
            os.close(descriptor)
        self._seating.leave(fence.seat)
        self._sweeper.discard(fence.groups, fence.seat.threads, now_ms)
        if not self._fences:
            self._retire_parents()

    def tend(self, now_ms: int) -> None:
        if now_ms < self.due_ms:
            return
        self._sweeper.tend(now_ms)
        if self._regime and self._recheck_ms <= now_ms:
            if self._recheck_ms:  # 0 is a fault just found, by a call that had no clock.
                self._apply(self._regime.settings, self._regime.gpus)
            self._recheck_ms = now_ms + _RECHECK_MS if self._regime.fault else FOREVER_MS
        self._retire_parents()
        self._advertise()

    def close(self) -> None:
        """Groups that are still in use are left, for the next qe to remove."""
        self._sweeper.close()
        self._parents.remove_empty()
        self._is_prepared = False
        for tree in self._regime.trees if self._regime else ():
            tree.close()
        for hierarchy in find_hierarchies():
            if hierarchy.version == 2:
                leaf.move_back(hierarchy.home)

    def _retire_parents(self) -> None:
        """Those of an earlier qe or of earlier settings."""
        trees = self._regime.trees if self._regime else []
        self._parents.remove_empty(but={tree.parent for tree in trees})

    def _advertise(self) -> None:
        if (regime := self._regime) is None:
            self.capacity = Capacity(offline=self._sweeper.offline)
            return
        withheld = 0
        if stuck := self._sweeper.stuck:
            cpus = (cpu for vnode in regime.budget.vnodes for core in vnode.cores for cpu in core)
            withheld = sum(not stuck.isdisjoint(cpu) for cpu in cpus)
        offline = regime.fault or self._sweeper.offline
        self.capacity = Capacity(regime.budget.resources(withheld), regime.attributes(), offline)


def _make_groups(fence: Fence, regime: Regime, plan: Plan) -> None:
    gauged = {}
    for tree in regime.trees:
        fence.groups.append(group := f"{tree.parent}/{fence.name}")
        make_group(group)
        tree.furnish(group, plan)
        fence.doors.append(os.open(f"{group}/{tree.door}", os.O_WRONLY))
        if "freezer" in tree.functions:
            fence.freezer = os.open(f"{group}/{tree.freezer}", os.O_WRONLY)
        for function in tree.functions.intersection(_GAUGED):
            gauged[function] = Group(group, tree.hierarchy.version)
    ways_back = [tree.way_back for tree in regime.trees if tree.way_back is not None]
    if len(ways_back) == len(fence.doors):
        fence.ways_back += map(os.dup, ways_back)
    sizes = plan.limits.sizes
    fence.gauge = Gauge(gauged, sizes.memory if "memory" in gauged else None, sizes.hugetlb)


def _describe(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
