"""What one host is to do. These classes are also the file's schema: keys, kinds and defaults."""

from typing import Annotated, Literal, get_args

from msgspec import Struct, field, structs

from qyard.cgroups import kinds
from qyard.cgroups.devices import DEVICE_RULES, DeviceRule

Placement = Literal["load_balanced", "load_packed", "job_balanced"]

_Flag = Annotated[bool, kinds.FLAG]
_Seconds = Annotated[float, kinds.SECONDS]
_Size = Annotated[int, kinds.SIZE]
_Factor = Annotated[float, kinds.number(0.001, 1_000)]
_Path = Annotated[str, kinds.text(".*", "a path", "/usr/bin/nvidia-smi")]
_Mount = Annotated[str, kinds.text("(/.*)?", "an absolute path", "/sys/fs/cgroup/cpuset")]
_Prefix = Annotated[str, kinds.text(r"[^/.][^/]{0,199}", "a directory's name", "pbs_jobs")]


class Controller(Struct, frozen=True):
    enabled: _Flag = False  # Never true while `Settings.enabled` is false.
    mount_path: _Mount = ""  # Empty: wherever the system has mounted it.


class Cpu(Controller, frozen=True):
    enforce_per_period_quota: _Flag = False
    cfs_period_us: Annotated[int, kinds.number(1_000, 1_000_000, is_whole=True)] = 100_000
    cfs_quota_fudge_factor: _Factor = 1.03
    zero_cpus_shares_fraction: Annotated[float, kinds.number(0, 1_000)] = 0.002
    zero_cpus_quota_fraction: _Factor = 0.2


class Cpuset(Controller, frozen=True):
    exclude_cpus: Annotated[tuple[int, ...], kinds.CPUS] = ()
    mem_fences: _Flag = True
    mem_hardwall: _Flag = False
    memory_spread_page: _Flag = False
    allow_zero_cpus: _Flag = True


class Devices(Controller, frozen=True):
    allow: Annotated[tuple[DeviceRule, ...], DEVICE_RULES] = ()


class SizedController(Controller, frozen=True):
    """One that shares out bytes: of memory, of swap or of huge pages."""

    default_bytes: _Size = field(default=0, name="default")
    enforce_default: _Flag = True
    exclhost_ignore_default: _Flag = False
    reserve_percent: Annotated[float, kinds.PERCENT] = 0
    reserve_bytes: _Size = field(default=0, name="reserve_amount")
    vnode_hidden_mb: Annotated[int, kinds.number(0, 1 << 30, is_whole=True)] = 1

    @property
    def hidden_bytes(self) -> int:
        return self.vnode_hidden_mb << 20


class Memory(SizedController, frozen=True):
    soft_limit: _Flag = False
    swappiness: Annotated[int, kinds.number(0, 200, is_whole=True)] = 1


class Memsw(SizedController, frozen=True):
    """Its sizes are of swap alone, on top of `Memory`'s."""

    manage_cgswap: _Flag = False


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
    enabled: _Flag = True
    cgroup_prefix: _Prefix = "pbs_jobs"
    cgroup_lock_file: _Path = ""
    periodic_resc_update: _Flag = False
    vnode_per_numa_node: _Flag = False
    placement_type: Annotated[Placement, kinds.one_of(get_args(Placement))] = "load_balanced"
    use_hyperthreads: _Flag = False
    ncpus_are_cores: _Flag = False
    discover_gpus: _Flag = True  # Resolved to false where devices are not fenced.
    nvidia_smi: _Path = field(default="/usr/bin/nvidia-smi", name="nvidia-smi")
    manage_rlimit_as: _Flag = True
    propagate_vntype_to_server: _Flag = True
    online_offlined_nodes: _Flag = True
    online_nodes_min_delay_s: _Seconds = field(default=30, name="online_nodes_min_delay")
    kill_timeout_s: _Seconds = field(default=10, name="kill_timeout")
    server_timeout_s: _Seconds = field(default=15, name="server_timeout")
    job_setup_timeout_s: _Seconds = field(default=30, name="job_setup_timeout")
    cgroup: Controllers = Controllers()
