"""A pool on PostgreSQL with two managers, called a and b, that share its directory."""

import contextlib
import ctypes
import os
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.live.rig import Lab, User, lines, until
from tests.postgres import Passage

_CLONE_NEWNET = 0x40000000
PORT = 19717  # Below those that the kernel gives away, since a standby does not hold its port.


class Pair(Lab):
    """Its own commands come by a token. `hosts` are addresses, each with a prefix for commands."""

    def __init__(self, root, url, hosts=None, prefix=(), **settings):
        User.__init__(self, root, prefix)
        self.root, self.pool, self.qds, self.managers = root, root / "pool", {}, {}
        self.qm = None
        net = f"127.{1 + secrets.randbelow(250)}.{secrets.randbelow(250)}"
        self._hosts = hosts or {"a": (f"{net}.1", None), "b": (f"{net}.2", None)}
        self.places = {name: f"{address}:{PORT}" for name, (address, _) in self._hosts.items()}
        places = ("--listen", self.places["a"], "--advertise", ",".join(self.places.values()))
        keeper = ("--user", "root") if os.geteuid() == 0 else ()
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


class Spread(Pair):
    """Each manager on a host of its own, a worker on a third, the user and the server on a desk."""

    def __init__(self, root, server, network, **settings):
        hosts = {name: network.host() for name in "ab"}
        self.desk, self.worker = network.host(), network.host()
        self._passage = Passage(server, _listen_at(self.desk))
        url = server.url(server.new_database(), self._passage.place)
        places = {name: (host.address, host.named(name)) for name, host in hosts.items()}
        super().__init__(root, url, places, self.desk.named("desk"), **settings)

    def at(self, name):
        return self._hosts[name][1]

    def set_link(self, name, state):
        self.run("ip", "link", "set", "eth0", state, prefix=self.at(name))

    def close(self):
        with contextlib.closing(self._passage):
            super().close()


def _listen_at(host):
    def listen():
        with open(f"/run/netns/{host.prefix[-1]}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
        return socket.create_server((host.address, 0))

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(listen).result()
