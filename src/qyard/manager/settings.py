"""qm.toml."""

import math
import re

from msgspec import Struct
from msgspec.structs import replace

from qyard.host.config_file import seconds, size
from qyard.manager.care.settings import RetentionSettings
from qyard.manager.gazetteer.settings import DirectorySettings
from qyard.manager.site.upstream_settings import UpstreamSettings
from qyard.model import concurrency
from qyard.model.errors import InputError, suggestion
from qyard.model.job_ad import CHECKSUM_PREFIX, CHECKSUMS
from qyard.model.limits import MAX_REQUEST
from qyard.model.resources import GPU_REQUESTS, LOCAL_JOBS
from qyard.model.units import MIB
from qyard.model.validation import check_attribute_name
from qyard.scheduling.rules import EVERYONE, Rules, Terms
from qyard.wire.addresses import DEFAULT_PORT, parse_address

ALL_INTERFACES = f"0.0.0.0:{DEFAULT_PORT}"
BY_CONTENT = (CHECKSUM_PREFIX + "sha256",)
LEAST_WEIGHT, MOST_WEIGHT = 1e-6, 1e9

TEMPLATE = """\
# UDP and TCP. Port 0 takes a free port and keeps to it.
listen = "{listen}"

# The addresses that tokens give out. By default they follow from `listen`.
# advertise = ["head.example.org:{port}"]

# On PostgreSQL: how long this manager may be silent before a standby takes over.
# takeover_after = "5s"

# How long a silent node keeps its jobs.
# lease = "10m"
# The same for a pilot, if that is shorter: they often end without a word.
# pilot_lease = "2m"

# How long a silent site keeps its jobs, and how long a job may at first wait there.
# site_lease = "1d"
# site_patience = "30s"

# True if every node sees every submit directory under the same path.
# shared_file_system = false

# True to run every job in a sandbox unless it says otherwise.
# sandbox = false

# A pbs_cgroups file for every node that has none of its own.
# cgroups = "pbs_cgroups.json"

# Fair share: how fast past usage fades, and how many CPUs a GPU counts as.
# half_life = "1d"
# gpu_weight = 8

# How long a node that fails every job gets none. 0 turns that off.
# set_aside = "10m"

# Beside root: who sees and controls all jobs, and who may not come in. "@NAME" is a Unix group.
# [access]
# admins = ["USER", "@GROUP"]
# banned = []
# True lets every user bring pilots, which run only that user's jobs.
# pilots = false

# Weights and limits. "*" gives the defaults for every user.
# [users."*"]
# max_running = 1000
# max_queued = 1000000
# [groups.physics]
# weight = 2
# members = ["USER"]

# Counted across the pool, and asked for with --resource NAME=N or concurrency_limits.
# [resources]
# matlab = 10

# Take jobs from another pool, with a file from its `qm token DIR --site NAME`.
# [upstream]
# token = "upstream.token"
# policy = "RequestCpus <= 8"
# max_cpus = 100
# users = {{ "USER" = "ACCOUNT", "cms-*" = "ACCOUNT" }}

# What qs sites shows of this pool, here and above: files of ads, and attributes of its own entry.
# [directory]
# publish = ["ads/*"]
# attrs = {{ Country = '"CH"' }}

# How long ended jobs stay, and the output that the pool keeps of them; or "forever".
# [retention]
# history = "90d"
# output = "30d"

# [spool]
# quota = "100G"
"""


def _quota_bytes(quota: str | int | None) -> int | None:
    return None if quota is None else size(quota, unit=MIB) * MIB


class Limits(Struct, frozen=True):
    """What one user may take of the manager itself."""

    max_queued: int | None = None
    max_connections: int = 512
    quota_bytes: int | None = None


class _ShareSettings(Struct, frozen=True):
    weight: float | None = None
    max_running: int | None = None
    max_cpus: int | None = None
    max_gpus: float | None = None

    def terms(self, name: str, defaults: "_ShareSettings | None" = None) -> Terms:
        values = {}
        for key in _ShareSettings.__struct_fields__:
            value = getattr(self, key)
            if (value := getattr(defaults, key, None) if value is None else value) is not None:
                low, high = (LEAST_WEIGHT, MOST_WEIGHT) if key == "weight" else (0, MAX_REQUEST)
                _check_within(value, low, high, f"the {key} of {name}")
                values[key] = value
        return Terms(**values)


class UserSettings(_ShareSettings, frozen=True):
    max_queued: int | None = None
    max_connections: int | None = None
    quota: str | int | None = None

    def __post_init__(self) -> None:
        _check_within(self.max_queued or 0, 0, MAX_REQUEST, "it")
        if self.max_connections is not None:
            _check_within(self.max_connections, 1, MAX_REQUEST, "it")
        _ = self.limits

    @property
    def limits(self) -> dict[str, int]:
        given = {"max_queued": self.max_queued, "max_connections": self.max_connections}
        given["quota_bytes"] = _quota_bytes(self.quota)
        return {key: value for key, value in given.items() if value is not None}


class GroupSettings(_ShareSettings, frozen=True):
    members: tuple[str, ...] = ()


class AccessSettings(Struct, frozen=True):
    admins: tuple[str, ...] = ()
    banned: tuple[str, ...] = ()
    local_users: bool | None = None  # By default, if root started qm and it has dropped root.
    passwords: bool = True
    pilots: bool = False  # Whether those who are no admins may bring pilots, for their own jobs.
    login_lasts: str | float = "30d"

    def __post_init__(self) -> None:
        for entry in (*self.admins, *self.banned):
            if entry.removeprefix("@") in ("", EVERYONE) or entry != entry.strip() or "," in entry:
                raise InputError(f"{entry!r} names nobody", fix='write ["USER", "@GROUP"]')
        _ = self.login_lasts_s

    @property
    def login_lasts_s(self) -> float:
        return seconds(self.login_lasts, at_least=1)


class SpoolSettings(Struct, frozen=True):
    calculate: tuple[str, ...] = ("sha256",)
    compare: tuple[str, ...] = BY_CONTENT
    quota: str | int | None = None
    keep_unused: str | float = "5m"
    keep_outputs: str | float = "1h"
    keep_failed: str | float = "7d"

    def __post_init__(self) -> None:
        for name in self.checksums:
            if name not in CHECKSUMS:
                fix = suggestion(name, CHECKSUMS) or f"choose among {', '.join(CHECKSUMS)}"
                raise InputError(f"qs cannot calculate {name}", fix=fix)
        for name in self.compare:
            check_attribute_name(name)
            if name.lower() in CHECKSUMS:
                fix = f"write {CHECKSUM_PREFIX}{name.lower()}"
                raise InputError(f"compare takes the names of attributes, not {name}", fix=fix)
        _ = self.quota_bytes, self.keep_unused_s, self.keep_outputs_s, self.keep_failed_s

    @property
    def checksums(self) -> list[str]:
        return [name.lower().removeprefix(CHECKSUM_PREFIX) for name in self.calculate]

    @property
    def quota_bytes(self) -> int | None:
        return _quota_bytes(self.quota)

    @property
    def keep_unused_s(self) -> float:
        return seconds(self.keep_unused, at_least=0)

    @property
    def keep_outputs_s(self) -> float:
        return seconds(self.keep_outputs, at_least=0)

    @property
    def keep_failed_s(self) -> float:
        return seconds(self.keep_failed, at_least=0)


class ManagerSettings(Struct, frozen=True):
    listen: str = ALL_INTERFACES
    advertise: tuple[str, ...] = ()
    takeover_after: str | float = "5s"
    lease: str | float = "10m"
    pilot_lease: str | float = "2m"
    site_lease: str | float = "1d"
    site_patience: str | float = "30s"
    shared_file_system: bool = False
    sandbox: bool = False
    cgroups: str = ""
    half_life: str | float = "1d"
    gpu_weight: float = 8
    set_aside: str | float = "10m"
    users: dict[str, UserSettings] = {}
    groups: dict[str, GroupSettings] = {}
    resources: dict[str, int] = {}
    spool: SpoolSettings = SpoolSettings()
    retention: RetentionSettings = RetentionSettings()
    access: AccessSettings = AccessSettings()
    directory: DirectorySettings = DirectorySettings()
    upstream: UpstreamSettings = UpstreamSettings()

    def __post_init__(self) -> None:
        _ = self.rules, [parse_address(text) for text in (self.listen, *self.advertise)]
        _ = self.trust_ms

    @property
    def trust_ms(self) -> int:
        return int(seconds(self.takeover_after, at_least=1) * 1000)

    @property
    def rules(self) -> Rules:
        _check_within(self.gpu_weight, 0, MOST_WEIGHT, "it")
        defaults, memberships = self.users.get(EVERYONE), self._memberships()
        return Rules(
            lease_ms=int(seconds(self.lease, at_least=1) * 1000),
            pilot_lease_ms=int(seconds(self.pilot_lease, at_least=1) * 1000),
            shared_files=self.shared_file_system,
            half_life_ms=int(seconds(self.half_life, at_least=1) * 1000),
            gpu_weight=self.gpu_weight,
            set_aside_ms=math.ceil(seconds(self.set_aside, at_least=0) * 1000),
            users={name: user.terms(name, defaults) for name, user in self.users.items()},
            groups={name: group.terms(name) for name, group in self.groups.items()},
            group_of={user: groups[0] for user, groups in memberships.items()},
            other_groups_of={user: tuple(own[1:]) for user, own in memberships.items() if own[1:]},
            resources=self._resources(),
            site_lease_ms=int(seconds(self.site_lease, at_least=1) * 1000),
            site_patience_ms=int(seconds(self.site_patience, at_least=1) * 1000),
            guests=self.upstream.limits,
            each_guest=self.upstream.limits_per_user,
        )

    def limits_of(self, user: str) -> Limits:
        limits = Limits(quota_bytes=self.spool.quota_bytes)
        for name in (EVERYONE, user):
            limits = replace(limits, **self.users[name].limits) if name in self.users else limits
        return limits

    def _memberships(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name, group in self.groups.items():
            if EVERYONE in (name, *group.members):
                fix = 'name each group and member; [users."*"] gives defaults for users'
                raise InputError('"*" does not stand for all groups or members', fix=fix)
            for user in dict.fromkeys(group.members):
                found.setdefault(user, []).append(name)
        return found

    def _resources(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for name, count in self.resources.items():
            if not re.fullmatch(rf"\*|\w+\.\*|{concurrency.NAME}", name.lower(), re.ASCII):
                check_attribute_name(name)
            if name.lower() in found:
                raise InputError(f"{name} is given twice", fix="capitals make no difference")
            found[name.lower()] = count
            _check_within(count, 0, MAX_REQUEST, name)
            if name.lower() in ("cpus", "memory", "disk", LOCAL_JOBS, *GPU_REQUESTS):
                fix = "max_cpus and max_gpus limit a user or a group"
                raise InputError(f"{name} belongs to each node, and not to the pool", fix=fix)
        return found


def _check_within(value: float, low: float, high: float, what: str) -> None:
    if not low <= value <= high:
        raise InputError(f"{what} must be from {low:g} to {high:g}, not {value:g}")
