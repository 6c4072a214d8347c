"""Ads as GLUE 2 entries beneath o=glue, each after its parent."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from qyard.grid.glue import extras, rendering
from qyard.grid.glue.extras import as_text
from qyard.grid.glue.figures import KIB_PER_GB, PLACEHOLDERS, UNKNOWN
from qyard.grid.glue.kinds import CLUSTER, QUEUE, SITE, SUBCLUSTER
from qyard.grid.glue.rendering import is_storable, word
from qyard.grid.glue.values import Row

ROOT = "o=glue"
ROOT_ENTRY = rendering.entry(ROOT, [("objectClass", "organization"), ("o", "glue")])
VALID_FOR_S = 900
NO_SITE = "UNDEFINEDVALUE"  # GLUE's word for text that is not known.
_APPLICATION = "ApplicationEnvironment"
_LOAD = ("Cpus", "FreeCpus", "RunningJobs", "WaitingJobs")

_Attributes = dict[str, object]


class _Place(NamedTuple):
    id: str
    dn: str


class _Cluster(NamedTuple):
    service: _Place
    manager: _Place
    software: set[str]


class Writer:
    """A site must come before its clusters, and those before the rest. Missing ones are made up.

    In a pool's own directory a site is its one cluster and queue, and other kinds are free-form.
    """

    def __init__(self, now_s: float, *, is_of_pool: bool) -> None:
        self._now_s, self._is_of_pool, self._ids = now_s, is_of_pool, rendering.Ids()
        self._domains: dict[tuple[str, str], _Place] = {}
        self._clusters: dict[tuple[str, str, str], _Cluster] = {}
        self._placed_by = ("Site",) if is_of_pool else ("Schema", "Site", "Cluster", "DN")
        self._written: list[str] = []

    def ldif(self, ad: Row) -> str:
        kind, rest = ad["Kind"], dict(ad)
        if kind == SITE:
            self._site(rest)
        elif kind == "node" or (kind == SUBCLUSTER and not self._is_of_pool):
            self._environment(rest)
        elif kind == CLUSTER and not self._is_of_pool:
            self._cluster(rest)
        elif kind == QUEUE and not self._is_of_pool:
            self._share(rest)
        else:
            self._service(rest)
        text, self._written = "".join(self._written), []
        return text

    def _site(self, ad: Row) -> None:
        load = {name: ad[name] for name in _LOAD if _is_count(ad.get(name))}
        if not (self._is_of_pool or "Cluster" in ad):
            ad.pop("Software", None)  # Its clusters have that.
            self._domain(ad)
            return
        if load.get("FreeCpus", 0) > load.get("Cpus", -1):
            load.pop("FreeCpus", None)
        self._domain({name: value for name, value in ad.items() if name not in load})
        stamps = self._placing(ad) | _stamps(ad) | {"Name": ad["Name"]}
        self._cluster(stamps | load | {n: ad[n] for n in ("FreeDisk", "Software") if n in ad})
        if self._is_of_pool:
            self._share(stamps | {n: load[n] for n in _LOAD[1:] if n in load} | _accepting(ad))

    def _domain(self, ad: Row) -> _Place:
        site = as_text(ad.get("Site", NO_SITE))
        place = _Place(name := self._ids.new(word(site)), f"GLUE2DomainID={name},{ROOT}")
        self._domains[self._key(ad)[:2]] = place
        more = extras.packed({"Site": ad.get("Site", site)} if name != site else {})
        self._write(place, "Domain", "AdminDomain", SITE, ad, {}, more)
        return place

    def _cluster(self, ad: Row) -> _Cluster:
        domain, stamps = self._domain_of(ad), _stamps(ad)
        service = self._child(domain, "Service", CLUSTER, ad)
        manager = self._child(service, "Manager", "manager", ad)
        cpus, free, disk = (ad.get(name) for name in ("Cpus", "FreeCpus", "FreeDisk"))
        of_manager: _Attributes = {
            "ManagerProductName": "qyard" if self._is_of_pool else NO_SITE,
            "ManagerServiceForeignKey": service.id,
            "ComputingManagerComputingServiceForeignKey": service.id,
            "ComputingManagerTotalSlots": _take(ad, "Cpus"),
            "ComputingManagerWorkingAreaFree": disk // KIB_PER_GB if type(disk) is int else None,
        }
        if type(cpus) is int and type(free) is int and 0 <= free <= cpus and _is_count(cpus - free):
            of_manager["ComputingManagerSlotsUsedByGridJobs"] = cpus - ad.pop("FreeCpus")
        own = _as_service(domain, "qyard" if self._is_of_pool else NO_SITE)
        own |= {f"ComputingService{name}": _take(ad, name) for name in _LOAD[2:]}
        software = _take_software(ad)
        self._write(service, "Service", "ComputingService", CLUSTER, ad, own)
        self._write(manager, "Manager", "ComputingManager", "manager", stamps, of_manager)
        found = self._clusters[self._key(ad)] = _Cluster(service, manager, set())
        self._software(found, software, stamps)
        return found

    def _software(self, cluster: _Cluster, names: list[str], stamps: Row) -> None:
        for name in sorted(set(names) - cluster.software):
            cluster.software.add(name)
            place = self._child(cluster.manager, _APPLICATION, "software", {"Name": name})
            own = {"AppName": name, "ComputingManagerForeignKey": cluster.manager.id}
            named: _Attributes = {_APPLICATION + key: value for key, value in own.items()}
            self._write(place, _APPLICATION, None, "software", stamps, named)

    def _share(self, ad: Row) -> None:
        service = (cluster := self._cluster_of(ad)).service
        self._software(cluster, _take_software(ad), _stamps(ad))
        is_open = ad.pop("Accepting", True)
        own: _Attributes = {
            "ShareServiceForeignKey": service.id,
            "ComputingShareComputingServiceForeignKey": service.id,
            "ComputingShareServingState": "production" if is_open else "closed",
            "ComputingShareFreeSlots": _take(ad, "FreeCpus"),
        }
        own |= {f"ComputingShare{name}": _take(ad, name) for name in (*_LOAD[2:], "MaxWallTime")}
        place = self._child(service, "Share", QUEUE, ad)
        self._write(place, "Share", "ComputingShare", QUEUE, ad, own)

    def _environment(self, ad: Row) -> None:
        manager, is_node = (cluster := self._cluster_of(ad)).manager, ad["Kind"] == "node"
        cpus, memory = ("Cpus", "Memory") if is_node else ("MaxNodeCpus", "MaxNodeMemory")
        arch, system = (as_text(ad.get(name, "")).lower() for name in ("Arch", "OpSys"))
        if not is_node:
            self._software(cluster, _take_software(ad), _stamps(ad))
        size = _take(ad, memory)
        own: _Attributes = {
            "Platform": "amd64" if arch == "x86_64" else _storable(arch) or "unknown",
            "OSFamily": _storable(system) or NO_SITE,
            "OSName": _storable(as_text(ad.get("OpSysName", "")).lower()),
            "CPUModel": _storable(as_text(ad.get("CpuModel", ""))),
            "TotalInstances": 1 if is_node else None,
            "LogicalCPUs": _take(ad, cpus),
            "MainMemorySize": UNKNOWN if size is None else size,
            "ConnectivityIn": "undefined",
            "ConnectivityOut": "undefined",
            "ComputingManagerForeignKey": manager.id,
        }
        own = {f"ExecutionEnvironment{name}": value for name, value in own.items()}
        own["ResourceManagerForeignKey"] = manager.id
        place = self._child(manager, "Resource", ad["Kind"], ad)
        self._write(place, "Resource", "ExecutionEnvironment", SUBCLUSTER, ad, own)

    def _service(self, ad: Row) -> None:
        domain, is_storage = self._domain_of(ad), ad["Kind"] == "storage"
        place = self._child(domain, "Service", ad["Kind"], ad)
        own = _as_service(domain, f"qyard.{word(ad['Kind'])}" if self._is_of_pool else NO_SITE)
        subclass, read_as = ("StorageService", "storage") if is_storage else (None, "service")
        self._write(place, "Service", subclass, read_as, ad, own)

    def _domain_of(self, ad: Row) -> _Place:
        known = self._domains.get(self._key(ad)[:2])
        return known or self._domain(self._placing(ad) | {"Name": ad.get("Site", NO_SITE)})

    def _cluster_of(self, ad: Row) -> _Cluster:
        _, site, cluster = key = self._key(ad)
        return self._clusters.get(key) or self._cluster(
            self._placing(ad) | {"Name": cluster or site}
        )

    def _placing(self, ad: Row) -> Row:
        return {name: ad[name] for name in self._placed_by if name in ad}

    def _key(self, ad: Row) -> tuple[str, str, str]:
        """One source may describe a site in two schemas, and their figures must not add up."""
        place = self._placing(ad)
        return str(place.get("Schema")), place.get("Site", NO_SITE), str(place.get("Cluster", ""))

    def _child(self, parent: _Place, base: str, kind: str, ad: Row) -> _Place:
        domain = parent.dn.rpartition("GLUE2DomainID=")[2].partition(",")[0]
        name = self._ids.new(f"urn:qyard:{domain}:{word(kind)[:24]}:{word(as_text(ad['Name']))}")
        return _Place(name, f"GLUE2{base}ID={name},{parent.dn}")

    def _write(
        self,
        place: _Place,
        base: str,
        subclass: str | None,
        read_as: str,
        ad: Row,
        own: _Attributes,
        more: list[str] | None = None,
    ) -> None:
        name = _storable(as_text(ad.get("Name", "")))
        implied = ["Age", "Silent", *self._placed_by]
        implied += ["Name"] * bool(name) + ["Kind"] * (ad.get("Kind") == read_as)
        other = extras.packed({key: value for key, value in ad.items() if key not in implied})
        attributes = {f"{base}ID": place.id, "EntityName": name, **dict(self._lifetime(ad)), **own}
        attributes["EntityOtherInfo"] = other + (more or [])
        classes = [("objectClass", f"GLUE2{one}") for one in (base, subclass) if one]
        pairs = [(f"GLUE2{key}", value) for key, value in attributes.items()]
        self._written.append(rendering.entry(place.dn, [*classes, *pairs]))

    def _lifetime(self, ad: Row) -> Iterator[tuple[str, object]]:
        if isinstance(age := ad.get("Age"), int | float) and 0 <= age < self._now_s:
            made = time.gmtime(self._now_s - age)
            yield "EntityCreationTime", time.strftime("%Y-%m-%dT%H:%M:%SZ", made)
            yield "EntityValidity", 0 if ad.get("Silent") else int(age) + VALID_FOR_S


def _as_service(domain: _Place, kind: str) -> _Attributes:
    own = {"Type": kind, "QualityLevel": "production", "AdminDomainForeignKey": domain.id}
    return {f"Service{name}": value for name, value in own.items()}


def _stamps(ad: Row) -> Row:
    return {name: ad[name] for name in ("Age", "Silent") if name in ad}


def _accepting(ad: Row) -> Row:
    return {"Accepting": not ad.get("Silent")}


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0 and value not in PLACEHOLDERS


def _take(ad: Row, name: str) -> int | None:
    """A figure that GLUE cannot hold stays in the ad, to travel with the rest."""
    return ad.pop(name) if _is_count(ad.get(name)) else None


def _take_software(ad: Row) -> list[str]:
    names = ad.get("Software")
    is_plain = isinstance(names, list) and all(is_storable(n) and as_text(n) == n for n in names)
    return ad.pop("Software") if is_plain else []


def _storable(text: str) -> str | None:
    return text if is_storable(text) else None
