"""A real Slurm cluster of one node with two CPUs on loopback, which an ordinary user runs."""

import contextlib
import os
import shutil
import socket
import subprocess

import psutil

from tests.data import need
from tests.live.network import Network, need_namespaces
from tests.live.rig import until

_PATH = "/usr/sbin:/usr/bin"
_PROGRAMS = ("slurmctld", "slurmd", "munged", "mungekey", "sbatch")


def need_slurm():
    found = all(shutil.which(name, path=_PATH) for name in _PROGRAMS)
    need(found, "Debian's slurmctld, slurmd, slurm-client and munge")


@contextlib.contextmanager
def slurm_user(accounts):
    """An ordinary user whose host, `.host` of `.network`, has the cluster `.slurm`."""
    need_slurm()
    need_namespaces()
    known = (hosts := accounts.etc / "hosts").read_text() if os.path.exists("/etc/hosts") else ""
    hosts.unlink(missing_ok=True)  # It may be a link to the machine's own.
    hosts.write_text(f"127.0.0.1 localhost {SlurmPool.NODE} {socket.gethostname()}\n{known}")
    hosts.chmod(0o644)
    with contextlib.closing(Network()) as network, contextlib.closing(accounts.user("ada")) as ada:
        ada.network, ada.host = network, network.host()
        ada.prefix[:0] = ada.host.prefix
        with contextlib.closing(SlurmPool(ada)) as ada.slurm:
            yield ada


class SlurmPool:
    """`user` is not root, and has a network of its own. Its commands then find this cluster.

    Jobs run on a node that calls itself `NODE`, and has the user's files and network.
    """

    NODE = "compute1"

    def __init__(self, user, **more):
        self._user = user
        self.directory = place = user.cwd.parent / "slurm"
        user.run("mkdir", "-p", "-m", "755", place, place / "state", place / "spool")
        name = user.run("id", "-un").out.strip()
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}(127.0.0.1)",
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "SlurmUser": name,
            "SlurmdUser": name,
            "AuthInfo": f"socket={place}/munge.sock",
            "StateSaveLocation": place / "state",
            "SlurmdSpoolDir": place / "spool",
            "SlurmctldPidFile": place / "slurmctld.pid",
            "SlurmdPidFile": place / "slurmd.pid",
            "SlurmctldLogFile": place / "slurmctld.txt",
            "SlurmdLogFile": place / "slurmd.txt",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "MailProg": "/bin/true",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "ReturnToService": 2,
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
            "NodeName": f"{self.NODE} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4096",
            "PartitionName": f"main Nodes={self.NODE} Default=YES State=UP",
            **more,
        }
        self.config = place / "slurm.conf"
        self.config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        self.config.chmod(0o644)
        user.env["SLURM_CONF"] = str(self.config)
        self._daemons = []
        try:
            self._start_all()
        except BaseException:
            self._kill()
            raise

    def jobs(self):
        """The states of those that have not ended, by id."""
        rows = self._user.run("/usr/bin/squeue", "--noheader", "--format=%i %T").out.splitlines()
        return dict(row.split() for row in rows)

    def clear(self):
        if jobs := self.jobs():
            self._user.run("/usr/bin/scancel", *jobs, status=None)
            until(lambda: not self.jobs())

    def close(self):
        try:
            self.clear()
        finally:
            self._kill()

    def _start_all(self):
        place, prefix = self.directory, self._user.prefix
        self._user.run("/usr/sbin/mungekey", "--create", f"--keyfile={place}/munge.key")
        files = (f"--{kind}-file={place}/munge.{kind}" for kind in ("key", "pid", "seed"))
        where = (f"--socket={place}/munge.sock", "--origin=127.0.0.1")
        self._start(prefix, "munged", "--foreground", "--force", *where, *files)
        until(lambda: self._are_alive() and (place / "munge.sock").exists())
        self._start(prefix, "slurmctld", "-D")
        renamed = ["unshare", "-u", "sh", "-c", 'hostname "$0" && exec "$@"', self.NODE]
        self._start([*renamed, *prefix], "slurmd", "-D", "-N", self.NODE)
        state = ("/usr/bin/sinfo", "--noheader", "--format=%t")
        until(lambda: self._are_alive() and self._user.run(*state, status=None).out == "idle\n")

    def _start(self, prefix, program, *words):
        """Not by the user's `start`, whose processes end with each test."""
        env = {"PATH": _PATH + ":/sbin:/bin", "SLURM_CONF": str(self.config)}
        with (self.directory / f"{program}.out").open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command = [*map(str, prefix), program, *words]
            self._daemons.append(subprocess.Popen(command, cwd="/", env=env, **streams))

    def _are_alive(self):
        logs = self.directory.glob("*.out")
        assert all(one.poll() is None for one in self._daemons), [log.read_text() for log in logs]
        return True

    def _kill(self):
        for daemon in reversed(self._daemons):
            with contextlib.suppress(psutil.Error):
                for process in psutil.Process(daemon.pid).children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        process.kill()
            daemon.kill()
            daemon.wait()
