"""What one host is to do. These classes are also the file's schema: keys, bounds and defaults.

qd reads the file, and hands qe these as plain JSON. So root runs no parser of ours, and it is
msgspec that holds qd to the bounds.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field, structs

from qyard.model.limits import MAX_TIME_S

MAX_CPUS = 8_192
MAX_PATH_LENGTH = 4_095
DEVICE_NAME = r"(?>(?:[\w+:@-][\w.+:@-]*/)*)[\w+:@-][\w.+:@-]*"


def _text(form: str, wanted: str, example: str) -> Meta:
    pattern = rf"\A(?:{form})\Z"
    return Meta(pattern=pattern, max_length=MAX_PATH_LENGTH, description=wanted, examples=[example])


Placement = Literal["load_balanced", "load_packed", "job_balanced"]
Seconds = Annotated[float, Meta(ge=0, le=MAX_TIME_S)]
Size = Annotated[int, Meta(ge=0, lt=1 << 60)]
Percent = Annotated[float, Meta(ge=0, le=100)]
Cpus = tuple[Annotated[int, Meta(ge=0, lt=MAX_CPUS)], ...]
DeviceNumber = Annotated[int, Meta(ge=0, lt=10**7)] | Literal["*"]
_Access = Annotated[str, Meta(pattern=r"\Ar?w?m?\Z", min_length=1)]
_Factor = Annotated[float, Meta(ge=0.001, le=1_000)]
_Path = Annotated[str, _text(".*", "a path", "/usr/bin/nvidia-smi")]
_Mount = Annotated[str, _text("(/.*)?", "an absolute path", "/sys/fs/cgroup/cpuset")]
_Prefix = Annotated[str, _text(r"[^/.][^/]{0,199}", "a directory's name", "pbs_jobs")]


class NumberedDevices(Struct, frozen=True, array_like=True, tag="numbered", tag_field="by"):
    type: Annotated[str, Meta(pattern=r"\A[abc]\Z")]  # b for block, c for character, a for both.
    major: DeviceNumber
    minor: DeviceNumber
    access: _Access

    def __str__(self) -> str:
        return f"{self.type} {self.major}:{self.minor} {self.access}"


class NamedDevice(Struct, frozen=True, array_like=True, tag="named", tag_field="by"):
    name: Annotated[str, Meta(pattern=rf"\A{DEVICE_NAME}\Z")]  # Below /dev, where it may be absent.
    access: _Access
    minor: DeviceNumber | None = None  # None is the device's own.


DeviceRule = NumberedDevices | NamedDevice
DeviceRules = tuple[DeviceRule, ...]


class Controller(Struct, frozen=True):
    enabled: bool = False  # Never true while `Settings.enabled` is false.
    mount_path: _Mount = ""  # Empty: wherever the system has mounted it.


class Cpu(Controller, frozen=True):
    enforce_per_period_quota: bool = False
    cfs_period_us: Annotated[int, Meta(ge=1_000, le=1_000_000)] = 100_000
    cfs_quota_fudge_factor: _Factor = 1.03
    zero_cpus_shares_fraction: Annotated[float, Meta(ge=0, le=1_000)] = 0.002
    zero_cpus_quota_fraction: _Factor = 0.2


class Cpuset(Controller, frozen=True):
    exclude_cpus: Cpus = ()
    mem_fences: bool = True
    mem_hardwall: bool = False
    memory_spread_page: bool = False
    allow_zero_cpus: bool = True


class Devices(Controller, frozen=True):
    allow: DeviceRules = ()


class SizedController(Controller, frozen=True):
    """One that shares out bytes: of memory, of swap or of huge pages."""

    default_bytes: Size = field(default=0, name="default")
    enforce_default: bool = True
    exclhost_ignore_default: bool = False
    reserve_percent: Percent = 0
    reserve_bytes: Size = field(default=0, name="reserve_amount")
    vnode_hidden_mb: Annotated[int, Meta(ge=0, le=1 << 30)] = 1

    @property
    def hidden_bytes(self) -> int:
        return self.vnode_hidden_mb << 20


class Memory(SizedController, frozen=True):
    soft_limit: bool = False
    swappiness: Annotated[int, Meta(ge=0, le=200)] = 1


class Memsw(SizedController, frozen=True):
    """Its sizes are of swap alone, on top of `Memory`'s."""

    manage_cgswap: bool = False


class Controllers(Struct, frozen=True):
    cpu: Cpu = Cpu()
    cpuacct: Controller = Controller()
    cpuset: Cpuset = Cpuset()
    devices: Devices = Devices()
    hugetlb: SizedController = SizedController()
    memory: Memory = Memory()
    memsw: Memsw = Memsw()
    blkio: Controller = Controller()
    freezer: Controller = Controller()
    net_cls: Controller = Controller()
    net_prio: Controller = Controller()
    perf_event: Controller = Controller()
    pids: Controller = Controller()
    rdma: Controller = Controller()

    def in_use(self) -> dict[str, Controller]:
        """The enabled ones, by name."""
        return {name: each for name, each in structs.asdict(self).items() if each.enabled}


class Settings(Struct, frozen=True):
    enabled: bool = True
    cgroup_prefix: _Prefix = "pbs_jobs"
    cgroup_lock_file: _Path = ""
    periodic_resc_update: bool = False
    vnode_per_numa_node: bool = False
    placement_type: Placement = "load_balanced"
    use_hyperthreads: bool = False
    ncpus_are_cores: bool = False
    discover_gpus: bool = True  # Resolved to false where devices are not fenced.
    nvidia_smi: _Path = field(default="/usr/bin/nvidia-smi", name="nvidia-smi")
    manage_rlimit_as: bool = True
    propagate_vntype_to_server: bool = True
    online_offlined_nodes: bool = True
    online_nodes_min_delay_s: Seconds = field(default=30, name="online_nodes_min_delay")
    kill_timeout_s: Seconds = field(default=10, name="kill_timeout")
    server_timeout_s: Seconds = field(default=15, name="server_timeout")
    job_setup_timeout_s: Seconds = field(default=30, name="job_setup_timeout")
    cgroup: Controllers = Controllers()
