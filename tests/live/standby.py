"""A pool on PostgreSQL with two managers, called a and b, that share its directory."""

import contextlib
import os
import secrets

import psutil

from tests.live.rig import Lab, User, lines, until

PORT = 19717  # Below those that the kernel gives away, since a standby does not hold its port.


class Pair(Lab):
    """Its own commands come by a token. `hosts` are addresses, each with a prefix for commands."""

    def __init__(self, root, url, hosts=None, prefix=(), drops_root=False, **settings):
        User.__init__(self, root, prefix)
        self.root, self.pool, self.qds, self.managers = root, root / "pool", {}, {}
        self.qm = None
        net = f"127.{1 + secrets.randbelow(250)}.{secrets.randbelow(250)}"
        self._hosts = hosts or {"a": (f"{net}.1", None), "b": (f"{net}.2", None)}
        self.places = {name: f"{address}:{PORT}" for name, (address, _) in self._hosts.items()}
        places = ("--listen", self.places["a"], "--advertise", ",".join(self.places.values()))
        keeper = ("--user", "root") if os.geteuid() == 0 and not drops_root else ()
        self.run("qm", "init", self.pool, "--database", "-", *places, *keeper, stdin=url.encode())
        self._config = (self.pool / "qm.toml").read_text()
        self.configure(**settings)
        self.node_token = self.token("--node", "lab")
        self.env["QYARD_POOL"] = str(self.token("--user", "ada", "--admin"))

    def start_both(self):
        self.serve("a")
        until(self.active)
        self.stand_by("b")
        return self

    def serve(self, name):
        words = ("qm", "serve", self.pool, "--listen", self.places[name])
        self.managers[name] = self.daemon(name, *words, prefix=self._hosts[name][1])

    def stand_by(self, name):
        before = self.log(name).count("standing by") if name in self.managers else 0
        self.serve(name)
        until(lambda: self.log(name).count("standing by") > before or self.active() == name)

    def fork(self):
        """The process that serves, if there is one."""
        with contextlib.suppress(psutil.Error, IndexError, FileNotFoundError):
            process = psutil.Process(int(lines(self.pool / "qm.lock")[0]))
            return process if process.status() != psutil.STATUS_ZOMBIE else None

    def active(self):
        with contextlib.suppress(psutil.Error):
            parent = (fork := self.fork()) and fork.ppid()
            return next((name for name, qm in self.managers.items() if qm.pid == parent), None)

    def other(self, name):
        return "b" if name == "a" else "a"

    def close(self):
        self._started.sort(key=lambda process: process not in self.managers.values())
        User.close(self)
