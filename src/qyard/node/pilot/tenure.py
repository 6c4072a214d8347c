"""What qd's shell asks of a pilot, from taking stock of its allocation to its last result."""

import asyncio
import contextlib
import logging
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from qyard.cgroups.kernel.enclosure import read_enclosure
from qyard.cgroups.kernel.hierarchies import find_hierarchies
from qyard.classad import parse_expr, unparse
from qyard.host.clock import boot_ms
from qyard.model import pilot_terms
from qyard.model.attempts import Result
from qyard.model.messages import Assign, Offer
from qyard.model.units import MIB, format_seconds, format_size
from qyard.node.command import CommandError
from qyard.node.machine import nvidia, system
from qyard.node.pilot.allocation import Allocation, Machine
from qyard.node.pilot.sight import Sight
from qyard.node.profile import Attributes
from qyard.node.settings import NodeSettings
from qyard.volunteering.node import Node
from qyard.volunteering.stint import Departure, Stint
from qyard.wire.addresses import Address

PROBE_TIMEOUT_S = 3
FRESH_MS = 1_000  # A job is judged by a time left that is no older.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    pilot_id: str
    gpus: int | None
    time_s: float | None
    idle_s: float
    patience_s: float


class Tenure:
    def __init__(self, request: Request, sight: Sight) -> None:
        self._request, self._sight = request, sight
        cpus = (len(os.sched_getaffinity(0)), os.cpu_count() or 1)
        machine = Machine(*cpus, system.memory_mib(), read_enclosure(find_hierarchies()))
        self.allocation = Allocation(dict(os.environ), machine)
        began_ms = _began_ms()
        spent_s = (boot_ms() - began_ms) / 1000
        left_s = self.allocation.time_left_s(spent_s, time.time())
        times = (request.time_s, None if left_s is None else max(1, spent_s + left_s))
        self._time_s = min(filter(None, times), default=None)
        self.stint = Stint(began_ms, self._time_s, request.idle_s, request.patience_s)
        self.name = re.sub(r"[^A-Za-z0-9]+", "-", request.pilot_id[:60]).strip("-") or "pilot"
        self._gpus = self._claim_gpus()
        self._described_ms = 0
        self._ending = asyncio.Event()

    def confine(self, settings: NodeSettings) -> NodeSettings:
        asked, given = settings.declared_resources, self.allocation
        cpus = given.cpus(asked.get("cpus"))
        memory_mib = given.memory_mib(asked.get("memory"), cpus)
        disk = settings.disk or ((kib := given.disk_kib()) and f"{kib}K") or None
        log.info(
            "pilot %s has %d CPUs, %s and %d GPUs, for %s; it takes %s",
            *(self._request.pilot_id, cpus, format_size(memory_mib * MIB), self._gpus),
            format_seconds(self._time_s) if self._time_s else "as long as it is let",
            "all jobs, as it sees the submit host's files"
            if self._sight.is_shared
            else "sandboxed jobs, as it does not see the submit host's files",
        )
        grace_s = settings.kill_grace_s
        if self._time_s:
            grace_s = min(grace_s, pilot_terms.closing_s(self._time_s) / 2)
        shares = replace(settings, cpus=cpus, memory=f"{memory_mib}M", disk=disk, gpus=self._gpus)
        return replace(shares, kill_grace=grace_s)

    def describe(self, declared: Attributes) -> tuple[Attributes, Attributes]:
        """The declared attributes with the pilot's own among them, and its readings."""
        self._described_ms = boot_ms()
        self._sight.look_for_hosts()
        readings = self.stint.readings(self._described_ms)
        own = {name: value for name, value in declared.items() if name.lower() != "requirements"}
        clauses = [unparse(v) for name, v in declared.items() if name not in own][-1:]
        clauses += [pilot_terms.FITS_IN_TIME] * bool(readings)
        clauses += [pilot_terms.SEES_DIRECTORY] * bool(self._sight.unseen)
        requirements = " && ".join(f"({text})" for text in clauses if text != "true") or "true"
        own |= {pilot_terms.PILOT_ID: self._request.pilot_id}
        own |= {"Requirements": parse_expr(requirements)}
        return self._sight.attributes(self.name) | own, readings

    def must_describe_before(self, message: object) -> bool:
        if not isinstance(message, Offer | Assign):
            return False
        is_missing = isinstance(message, Assign) and self._sight.check(message)
        return is_missing or boot_ms() - self._described_ms >= FRESH_MS

    @property
    def is_ending(self) -> bool:
        return self._ending.is_set()

    def review(self, core: Node) -> Departure | None:
        state = {"is_answered": core.link.answered, "has_results": bool(core.phases)}
        return self.stint.review(boot_ms(), is_running=core.busy, **state)

    def end(self, *, is_signalled: bool) -> bool:
        """Returns whether that is news."""
        if is_signalled:
            self.stint.note_signal()
        is_news = not self.is_ending
        self._ending.set()
        return is_news

    def is_in_doubt(self, result: Result) -> bool:
        self.stint.note_result(result)
        return self.stint.doubt_ms(result) > 0

    async def verdict(self, result: Result) -> Result:
        if not (doubt_ms := self.stint.doubt_ms(result)):
            return result
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._ending.wait(), doubt_ms / 1000)
        return self.stint.verdict(result)

    @staticmethod
    async def reachable(addresses: Sequence[Address]) -> Address | None:
        """A login node has several networks, and a compute node is on only some of them."""

        async def probe(address: Address) -> Address:
            _, writer = await asyncio.open_connection(*address)
            writer.close()
            return address

        probes = [asyncio.create_task(probe(address)) for address in addresses]
        try:
            for done in asyncio.as_completed(probes, timeout=PROBE_TIMEOUT_S):
                with contextlib.suppress(OSError):
                    return await done
            return None
        finally:
            for task in probes:
                task.cancel()
            await asyncio.gather(*probes, return_exceptions=True)

    def _claim_gpus(self) -> int:
        asked = self._request.gpus
        if (granted := self.allocation.gpus(asked)) is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(granted)  # The survey keeps to these.
            return len(granted)
        try:
            return len(nvidia.find_gpus()[:asked])
        except CommandError:
            return 0


def _began_ms() -> int:
    """The script notes it, since a setup command may take long."""
    # By the script's own source, which in a container need not be the boot clock.
    with (
        contextlib.suppress(KeyError, OSError, ValueError, OverflowError),
        open("/proc/uptime") as file,
    ):
        began_s = float(os.environ.pop(pilot_terms.BEGAN_VARIABLE))
        return boot_ms() - max(0, int(1000 * (float(file.read().partition(" ")[0]) - began_s)))
    return boot_ms()
