"""The cgroups of the attempts that run, under the configuration that qd has passed on."""

import msgspec

from qyard.cgroups.kernel.gpus import Device
from qyard.cgroups.kernel.parents import kill_orphans
from qyard.cgroups.kernel.warden import Fence, Warden
from qyard.cgroups.settings import Settings
from qyard.model import orders
from qyard.model.attempts import Attempt, Template
from qyard.model.units import MIB
from qyard.runner.control import Bounds

# In a smaller group a runner that steps in could be the largest, and be killed for the job.
ROOMY_BYTES = 128 * MIB
_UNBOUNDED = Bounds()


class Fences:
    def __init__(self, directory: str) -> None:
        kill_orphans(directory)
        self._directory = directory
        self._warden: Warden | None = None
        self._fences: dict[int, Fence] = {}
        self._has_file, self._fault = False, ""

    def configure(self, fencing: orders.Fencing, *, always: bool) -> None:
        self._warden = self._warden or Warden(fencing.mark, self._directory)
        try:
            settings = msgspec.json.decode(fencing.settings or "null", type=Settings | None)
        except msgspec.DecodeError as error:
            self._fault = f"qe cannot read its cgroup settings: {error}; stop qd and start it again"
            return
        self._has_file, self._fault = settings is not None, ""
        gpus = {uuid: Device(*place) for uuid, place in fencing.gpus.items()}
        self._warden.configure(settings, gpus, always=always)

    @property
    def capacity(self) -> orders.Capacity | None:
        if self._fault:
            return orders.Capacity(offline=self._fault)
        return self._warden.capacity if self._warden else None

    @property
    def due_ms(self) -> int:
        return self._warden.due_ms if self._warden else orders.FOREVER_MS

    def put_up(self, attempt: Attempt, template: Template, now_ms: int) -> tuple[Bounds, list[int]]:
        """What the runner must be told, and the descriptors that go with it."""
        claim, fence = orders.claim_of(attempt, template), None
        if self._warden:
            name = f"{template.cluster}.{attempt.proc}-{attempt.serial}"
            fence = self._warden.fence(name, claim, exclusive=template.job.exclusive, now_ms=now_ms)
        # A file that leaves memory alone means just that.
        is_polled = not (self._has_file or (fence and fence.gauge.watches_memory))
        polled_bytes = claim.get("memory", 0) * MIB * is_polled or None
        if fence is None:
            return Bounds(polled_limit_bytes=polled_bytes) if polled_bytes else _UNBOUNDED, []
        self._fences[attempt.serial] = fence
        freezer = [] if fence.freezer is None else [fence.freezer]
        is_roomy = (fence.gauge.limit_bytes or ROOMY_BYTES) >= ROOMY_BYTES
        back = fence.ways_back * is_roomy
        bounds = Bounds(fence.gauge, bool(freezer), fence.lifts_rlimit_as, polled_bytes, len(back))
        return bounds, fence.doors + back + freezer

    def take_down(self, serial: int, now_ms: int) -> None:
        if (fence := self._fences.pop(serial, None)) and self._warden:
            self._warden.release(fence, now_ms)

    def tend(self, now_ms: int) -> None:
        if self._warden:
            self._warden.tend(now_ms)

    def close(self) -> None:
        if self._warden:
            self._warden.close()
