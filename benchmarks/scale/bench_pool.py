"""A real qm with few descriptors, the processes of its stand-ins, and its users."""

import contextlib
import getpass
import multiprocessing
import os
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.rig import QS
from benchmarks.scale import stand_ins
from qyard.client.connection import Connection
from qyard.client.endpoints import find_endpoint
from qyard.manager.directory import PoolDirectory
from qyard.manager.doors.credentials import Credentials, Grant

DESCRIPTORS = 256
NODES_PER_PROCESS = 5_000
SUBMITTERS = 16
PATIENCE_S = 1_200
_QM = str(Path(QS).with_name("qm"))


@dataclass
class Cost:
    wall_s: float = 0
    cpu_s: float = 0  # Of qm, with all of its threads and the kernel's part.

    def beyond(self, usual: "Cost") -> float:
        """Its CPU time, less what would have been spent meanwhile at the usual rate."""
        return self.cpu_s - self.wall_s * usual.cpu_s / usual.wall_s

    def __str__(self) -> str:
        return f"{self.wall_s:6.2f} s, and {self.cpu_s:6.2f} s of qm's CPU"


class BenchPool:
    def __init__(self, root: Path, nodes: int) -> None:
        root.mkdir()
        self.nodes, self._root, self._path = nodes, root, str(root / "pool")
        self._env = os.environ | {"QYARD_HOME": str(root / "home")}
        init = (_QM, "init", self._path, "--listen", "127.0.0.1:0")
        init += ("--user", getpass.getuser())
        subprocess.run(init, env=self._env, check=True, stdout=subprocess.DEVNULL)
        settings = Path(PoolDirectory(self._path).config_path)
        settings.write_text(f"shared_file_system = true\n{settings.read_text()}")
        self._credentials = Credentials(PoolDirectory(self._path))
        self._workers, self._pipes, self._spent_s = [], [], 0.0
        token, spawn = self._token("node", "lab").read_text(), multiprocessing.get_context("spawn")
        for first in range(0, nodes, NODES_PER_PROCESS):
            ours, theirs = spawn.Pipe()
            numbers = range(first, min(nodes, first + NODES_PER_PROCESS))
            worker = spawn.Process(target=stand_ins.serve, args=(token, numbers, theirs))
            worker.daemon = True
            worker.start()
            theirs.close()
            self._workers.append(worker)
            self._pipes.append(ours)
        self.tell("count")
        self.start_qm()

    def start_qm(self) -> None:
        """Returns when it has answered a request."""
        command = ("sh", "-c", f'ulimit -n {DESCRIPTORS}; exec "$@"', "-", _QM, "serve", self._path)
        with (self._root / "log").open("ab") as log:
            self._qm = psutil.Popen(command, env=self._env, stdout=log, stderr=log)
        with self.connection("admin") as connection:
            connection.call("whoami", {})

    def kill_qm(self) -> None:
        self._spent_s = self.cpu_s()
        self._qm.kill()
        self._qm.wait()
        time.sleep(0.5)  # Its last answers are not to be taken for the next one's.
        self.tell("count anew")

    def tell(self, order: str) -> Counter[str]:
        for pipe in self._pipes:
            pipe.send(order)
        return sum((pipe.recv() for pipe in self._pipes), Counter())

    def await_count(self, name: str, at_least: int) -> None:
        self.until(lambda: self.tell("count")[name] >= at_least, f"{at_least:,} {name}")

    def until(self, condition: Callable[[], bool], what: str) -> None:
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            if self._qm.poll() is not None or time.monotonic() > deadline_s:
                log = (self._root / "log").read_text()[-3000:]
                raise RuntimeError(f"never reached {what}, only {self.tell('count')}:\n{log}")
            time.sleep(0.1)

    def cpu_s(self) -> float:
        is_alive = self._qm.returncode is None
        return self._spent_s + (sum(self._qm.cpu_times()[:2]) if is_alive else 0)

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self._qm.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    @contextlib.contextmanager
    def measuring(self, what: str) -> Iterator[Cost]:
        cost, began_s, before_s = Cost(), time.perf_counter(), self.cpu_s()
        yield cost
        cost.wall_s, cost.cpu_s = time.perf_counter() - began_s, self.cpu_s() - before_s
        print(f"  {what:<52} {cost}; peak {self.peak_mb():.0f} MB", flush=True)

    def connection(self, user: str) -> contextlib.closing[Connection]:
        endpoint = find_endpoint(str(self._token("user", user)))
        return contextlib.closing(Connection(endpoint, first_patience_s=120))

    def submit(self, sittings: Iterable[tuple[str, Iterable[dict[str, object]]]]) -> None:
        """In each, one user submits several times over one connection."""

        def sit(sitting: tuple[str, Iterable[dict[str, object]]]) -> None:
            with self.connection(sitting[0]) as connection:
                for submission in sitting[1]:
                    connection.call("submit", submission, patience_s=10)

        sittings = list(sittings)
        for user, _ in sittings:
            self._token("user", user)
        submitters = ThreadPoolExecutor(SUBMITTERS)
        try:
            list(submitters.map(sit, sittings))
        finally:
            submitters.shutdown(wait=False, cancel_futures=True)

    def qs(self, user: str, *words: str) -> str:
        return subprocess.check_output((QS, *words), env=self.env_of(user), text=True)

    def env_of(self, user: str) -> dict[str, str]:
        return self._env | {"QYARD_POOL": str(self._token("user", user))}

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
            worker.join()
        if self._qm.poll() is None:
            self._qm.kill()
        self._qm.wait()

    def _token(self, kind: str, name: str) -> Path:
        if not (path := self._root / f"{name}.token").exists():
            path.touch(0o600)
            path.write_text(str(self._credentials.issue(Grant(kind, name, admin=name == "admin"))))
        return path
