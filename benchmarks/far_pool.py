"""A pool whose nodes have their own network and mount namespaces, and cannot see our files."""

import json
import os
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.rig import QS, Pool

HEAD = "10.78.0.1"
_BIN = Path(QS).parent
_BECOME_NODE = """
until ip link set eth0 up 2> /dev/null; do sleep 0.05; done
ip address add 10.78.$0.2/24 dev eth0; ip route add default via 10.78.$0.1
hostname node$0; mount -t tmpfs tmpfs "$1"; shift; exec "$@"
"""


class FarPool(Pool):
    def __init__(self, root: Path, nodes: int) -> None:
        if "BENCHMARK_ISOLATED" not in os.environ:
            raise SystemExit("this benchmark needs unshare and ip, and leave to make namespaces")
        self.root, self.directory, self.links = root, root / "work", []
        self.directory.mkdir()
        self.env = os.environ | {"QYARD_HOME": str(root / "home"), "QYARD_POOL": str(root / "user")}
        self.run("ip", "address", "replace", f"{HEAD}/32", "dev", "lo")
        qm = (str(_BIN / "qm"), str(root / "pool"))
        self.run(qm[0], "init", qm[1], "--listen", f"{HEAD}:0", "--user", "root")
        for kind in ("node", "user"):
            (root / kind).write_text(self.run(qm[0], "token", qm[1], f"--{kind}", kind))
        self._daemons = [self._start(qm[0], "serve", qm[1])]
        while not self._answers():
            time.sleep(0.1)
        for number in range(1, nodes + 1):
            self._join(number)
        while len(json.loads(self.qs("nodes", "--json"))) < nodes:
            time.sleep(0.1)

    def traffic(self) -> dict[str, int]:
        """Bytes sent so far: on `lo` between qs and qm, and on each other link to its node."""
        counters = psutil.net_io_counters(pernic=True)
        return {link: counters[link].bytes_sent for link in ("lo", *self.links)}

    def processes(self) -> list[psutil.Process]:
        found = psutil.process_iter(["environ"])
        return [
            p
            for p in found
            if (p.info["environ"] or {}).get("QYARD_HOME") == self.env["QYARD_HOME"]
        ]

    def close(self) -> None:
        for daemon in reversed(self._daemons):
            daemon.terminate()
            daemon.wait()
        for courier in self.processes():
            courier.terminate()

    def _answers(self) -> bool:
        if self._daemons[0].poll() is not None:
            raise RuntimeError(f"qm has stopped: {(self.root / 'log').read_text()}")
        try:
            self.qs("nodes")
        except RuntimeError:
            return False
        return True

    def _join(self, number: int) -> None:
        qd = (
            _BIN / "qd",
            "--single-user",
            "--join",
            self.root / "node",
            "--dir",
            self.root / f"n{number}",
            "--cpus",
            1,
        )
        script = ("sh", "-ec", _BECOME_NODE, number, self.directory)
        self._daemons.append(node := self._start("unshare", "-nmu", *script, *qd))
        while os.readlink(f"/proc/{node.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
            time.sleep(0.01)
        self.links.append(link := f"to{node.pid}")
        self.run(
            "ip", "link", "add", link, "up", "type", "veth", "peer", "eth0", "netns", str(node.pid)
        )
        self.run("ip", "address", "add", f"10.78.{number}.1/24", "dev", link)

    def _start(self, *command: object) -> subprocess.Popen[bytes]:
        with (self.root / "log").open("ab") as log:
            return subprocess.Popen([*map(str, command)], env=self.env, stdout=log, stderr=log)
