"""The pool that is soaked: a manager, a user's desk and four nodes, each on a host of its own."""

import contextlib
import threading
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.long_line import LongLine
from benchmarks.soak.trace import Trace
from tests.live.network import Host, Network
from tests.live.rig import Lab, lines

LEASE_S, SLOTS = 40, 6
STEADY = "steady"  # It is never lost, so nothing that has run there may run again.
NODES = (STEADY, "far", "near1", "near2")
DELAYED = (STEADY, "far")


class Yard:
    def __init__(self, root: Path, stack: contextlib.ExitStack) -> None:
        self.trace = stack.enter_context(contextlib.closing(Trace(root / "trace")))
        self.faults: Counter[str] = Counter()
        self.findings: list[str] = []
        self.is_over = threading.Event()
        network = stack.enter_context(contextlib.closing(Network()))
        self.head, self.hosts, self.lines = network.host(), {"desk": network.host()}, {}
        for name in NODES:
            cable = (f"{name}-hub", f"{name}-end") if name in DELAYED else None
            if cable:
                line = LongLine(*cable, 0, ethernet=True)
                self.lines[name] = stack.enter_context(contextlib.closing(line))
            self.hosts[name] = network.host(cable)
        self._dropped_from: dict[str, str] = {}
        self._dropping = threading.Lock()
        settings = {"lease": f"{LEASE_S}s", "set_aside": "10s"}
        self.lab = Lab(root, f"{self.head.address}:9717", self.head.prefix, **settings)
        stack.callback(self.lab.close)
        self.token = self.lab.token("--user", "ada")
        for name in NODES:
            self.join(name)

    @property
    def desk(self) -> Host:
        return self.hosts["desk"]

    def join(self, node: str) -> None:
        self.lab.join(node, cpus=SLOTS, prefix=self.hosts[node].prefix)

    def drop(self, host: str, *, to_it: str = "", from_it: str = "") -> None:
        """The packets between a host and the manager that meet these conditions of nft."""
        with self._dropping:
            self._dropped_from[host] = from_it and f"ip saddr {self.hosts[host].address} {from_it}"
            self.head.drop(*filter(None, self._dropped_from.values()))
            self.hosts[host].drop(*filter(None, [to_it]))

    def process(self, program: str, node: str = "pool") -> psutil.Process | None:
        with contextlib.suppress(psutil.Error, IndexError):
            process = psutil.Process(int(lines(self.lab.root / node / f"{program}.lock")[0]))
            if process.environ().get("QYARD_HOME") == str(self.lab.home):
                return process
        return None

    def pause(self, seconds: float) -> bool:
        """Whether the soak goes on after that."""
        return not self.is_over.wait(seconds)

    def note_time(self) -> None:
        self.trace.write("clock", f"{time.monotonic():.1f}")
