"""A pool whose node root has started: each job gets its owner's account, and cgroups."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.rig import QS, QUIET, SLOTS, Pool, race, report, timed

OWNER = "nobody"
_BIN = Path(QS).parent
_SECTIONS = {
    "memory": {"default": "256MB", "enforce_default": True},
    "cpuset": {},
    "cpuacct": {},
    "cpu": {},
    "pids": {},
    "freezer": {},
}


class SharedPool(Pool):
    def __init__(self, root: Path, *options: str) -> None:
        self.directory = root
        root.mkdir()
        self.env = os.environ | {"QYARD_HOME": str(root / "home"), "QYARD_POOL": str(root / "user")}
        qm, pool = str(_BIN / "qm"), str(root / "pool")
        self.run(qm, "init", pool, "--listen", "127.0.0.1:0")
        for kind, name in (("node", "lab"), ("user", OWNER)):
            (root / kind).write_text(self.run(qm, "token", pool, f"--{kind}", name))
        node = ("--join", str(root / "node"), "--dir", str(root / "qd"), "--cpus", str(SLOTS))
        with (root / "log").open("ab") as log:
            self._daemons = [
                subprocess.Popen(command, env=self.env, stdout=log, stderr=log)
                for command in ((qm, "serve", pool), (str(_BIN / "qd"), *node, *options))
            ]
        while not json.loads(self.qs("nodes", "--json")):
            time.sleep(0.1)

    def check_fenced(self) -> None:
        seen = self.qs("run", "--", "sh", "-c", "id -un; cat /proc/self/cgroup")
        if not seen.startswith(OWNER) or "qyard-" not in seen:
            raise RuntimeError(f"jobs do not run as their owner in a cgroup: {seen}")

    def run_no_ops(self) -> None:
        self.qs("submit", "--wait", "--array", "1-1000", *QUIET, "--", "/bin/true")

    def close(self) -> None:
        for daemon in reversed(self._daemons):
            daemon.terminate()
            daemon.wait()


def fenced_array(_: Path) -> None:
    """1,000 x /bin/true with user switching and cgroups, the whole command"""
    if "BENCHMARK_AS_ROOT" not in os.environ:
        print("  skipped: it needs root")
        return
    with contextlib.ExitStack() as stack:
        # A shared node's directory must be root's, and within every user's reach.
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        root.chmod(0o755)
        (site := root / "site.json").write_text(json.dumps({"cgroup": _SECTIONS}))
        contenders = {}
        for name, options in {"no file": (), "six controllers": ("--cgroups", str(site))}.items():
            pool = stack.enter_context(contextlib.closing(SharedPool(root / name, *options)))
            pool.check_fenced()
            contenders[f"qyard, {name}"] = timed(pool.run_no_ops)
        loop = timed(lambda: pool.run("bash", "-c", "for i in {1..1000}; do /bin/true; done"))
        seconds = race(contenders | {"bash loop": loop}, rounds=9)
    for name in contenders:
        report(f"{name} / bash loop", seconds[name] / seconds["bash loop"], 4)
