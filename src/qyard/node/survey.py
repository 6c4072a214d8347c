"""Keeps what a node knows of itself up to date, by looks that cannot hold up qd's loop."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable
from functools import partial

from qyard.host.loop import in_thread
from qyard.model.messages import Profile
from qyard.model.resources import Amounts
from qyard.model.units import MIB
from qyard.node.command import CommandError
from qyard.node.machine import gpus, software, system
from qyard.node.machine.keyboard import Keyboard
from qyard.node.machine.load import Load
from qyard.node.machine.scratch import Scratch
from qyard.node.probes import Probe, read_output
from qyard.node.profile import Attributes, compose
from qyard.node.settings import NodeSettings
from qyard.node.workload import Workload

FIRST_LOOK_PATIENCE_S = 3
# In check periods. Running nvidia-smi costs far more than the other checks.
GPU_PERIODS, ABSENT_GPU_PERIODS = 3, 60
SLOW_PERIOD_S = 600
KILL_PATIENCE_S = 5
PROBE_ERROR = "ProbeError_"

log = logging.getLogger(__name__)


class Survey:
    def __init__(self, workload: Workload, probe_directory: str, *, is_shared: bool) -> None:
        self.on_change: Callable[[], None] = lambda: None
        # Given the declared attributes, it returns them as they are to be, and further readings.
        self.amend: Callable[[Attributes], tuple[Attributes, Attributes]] = lambda own: (own, {})
        self.gpus = gpus.GpuStock()
        self._workload, self._probe_directory = workload, probe_directory
        self._load, self._keyboard = Load(workload), Keyboard()
        self._scratch = Scratch("", workload, is_shared=is_shared)
        self._machine = system.describe_machine()
        self._software: Attributes = {}
        self._activity: Attributes = {}
        self._probed: dict[str, Attributes] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._first_looks: list[asyncio.Event] = []

    def begin(self, settings: NodeSettings, scratch_prefix: str) -> None:
        """Looks at everything afresh. What was known stands until then."""
        self.end()
        self._settings, probes = settings, settings.checked_probes
        self._probed = {name: self._probed.get(name, {}) for name in probes}
        self._scratch.prefix, period_s = scratch_prefix, settings.check_period_s
        self._repeat(self._look_at_activity, lambda: period_s)
        self._repeat(partial(in_thread, self._scratch.measure), lambda: period_s)
        self._repeat(self._look_at_software, lambda: SLOW_PERIOD_S)
        self._repeat(
            self._look_at_gpus,
            lambda: period_s * (GPU_PERIODS if self.gpus.needs_guard else ABSENT_GPU_PERIODS),
        )
        for name, probe in probes.items():
            self._repeat(partial(self._run_probe, name, probe), partial(float, probe.period_s))
        self._repeat(partial(in_thread, self._scratch.sweep), lambda: SLOW_PERIOD_S)
        self._first_looks.pop()  # Nothing is learnt from the sweep.

    async def first_look(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FIRST_LOOK_PATIENCE_S):
                for look in self._first_looks:
                    await look.wait()

    def end(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._tasks, self._first_looks = [], []

    def describe(self, known: Attributes, usable: Amounts) -> tuple[Profile, str]:
        """The profile and the readings. `usable` is what the cgroups leave of the machine."""
        resources = {
            "cpus": len(os.sched_getaffinity(0)),
            "memory": system.memory_mib(),
            "disk": self._scratch.offered_kib,
            **usable,
            **self._settings.declared_resources,
            **self.gpus.resources(),
        }
        facts = {**known, **self._machine, **self.gpus.attributes(), **self._software}
        facts["CacheSize"] = self._settings.cache_bytes // MIB
        declared, readings = self.amend(self._settings.declared_attributes)
        changing = {**readings, **self._activity, "ScratchFree": self._scratch.free_kib}
        for attributes in self._probed.values():
            changing |= attributes
        return compose(resources, facts, changing, declared)

    def _repeat(self, look: Callable[[], Awaitable[None]], period_s: Callable[[], float]) -> None:
        async def keep_looking() -> None:
            while True:
                try:
                    await look()
                except OSError as error:
                    log.warning("cannot examine this machine: %s", error)
                looked.set()
                self.on_change()
                await asyncio.sleep(period_s())

        self._first_looks.append(looked := asyncio.Event())
        self._tasks.append(task := asyncio.create_task(keep_looking()))
        task.add_done_callback(lambda _: task.cancelled() or task.result())  # Raises a bug.

    async def _look_at_activity(self) -> None:
        devices = self._settings.console_devices
        self._activity = await in_thread(
            lambda: self._load.measure() | {"KeyboardIdle": self._keyboard.idle_s(devices)}
        )

    async def _look_at_software(self) -> None:
        patterns = self._settings.libraries
        self._software = await in_thread(partial(software.describe_software, patterns))

    async def _look_at_gpus(self) -> None:
        wishes = (self._settings.declared_gpus, self._settings.gpu_ignore_processes)
        self.gpus = await in_thread(partial(gpus.take_stock, self.gpus, *wishes, self._workload))

    async def _run_probe(self, name: str, probe: Probe) -> None:
        command = probe.prepare(self._probe_directory)
        resources = {"cpus", "memory", "disk", "gpus", *self._settings.declared_resources}
        answer = asyncio.create_task(in_thread(lambda: read_output(command.run(), resources)))
        try:
            await asyncio.wait([answer], timeout=probe.timeout_s + KILL_PATIENCE_S)
            if not answer.done():  # It is waited for all the same, so that none pile up.
                self._fail(name, CommandError("is stuck, and cannot be killed"))
                self.on_change()
            attributes = await answer
            if PROBE_ERROR + name in self._probed[name]:
                log.info("the probe %s works again", name)
            self._probed[name] = attributes
        except CommandError as error:
            self._fail(name, error)
        finally:
            answer.cancel()
            command.end()

    def _fail(self, name: str, error: CommandError) -> None:
        if self._probed[name] != (failure := {PROBE_ERROR + name: f"it {error}"}):
            log.warning("the probe %s %s", name, f"{error}: {error.complaint}".rstrip(": "))
            self._probed[name] = failure
