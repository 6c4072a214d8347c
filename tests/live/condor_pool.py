"""A real HTCondor pool of two slots on loopback, which an ordinary user runs."""

import contextlib
import signal
import subprocess

import psutil

from tests.data import ROOT, need
from tests.live.rig import until

RELEASE = (ROOT / ".condor").resolve() / "usr"

_NOTHING_OF_THE_HOST = """LOCAL_CONFIG_FILE LOCAL_CONFIG_DIR BASE_CGROUP DOCKER SINGULARITY
MOUNT_UNDER_SCRATCH STARTD_DETECT_GPUS"""
_OFF = """BIND_ALL_INTERFACES ENABLE_IPV6 ENABLE_KERNEL_TUNING CREATE_LOCKS_ON_LOCAL_DISK
DISCARD_SESSION_KEYRING_ON_STARTUP RunBenchmarks"""
_LOOPBACK = """CONDOR_HOST NETWORK_INTERFACE ALLOW_READ ALLOW_WRITE ALLOW_DAEMON ALLOW_NEGOTIATOR
ALLOW_ADMINISTRATOR"""
_SHORTEST = """NEGOTIATOR_INTERVAL NEGOTIATOR_MIN_INTERVAL NEGOTIATOR_CYCLE_DELAY
DAGMAN_USER_LOG_SCAN_INTERVAL"""


def need_condor():
    need((RELEASE / "sbin/condor_master").exists(), "HTCondor, from tests/live/get-condor")


class CondorPool:
    """`user` is not root, and has a network of its own. Its commands then find this pool."""

    def __init__(self, user, **more):
        self._user, self.directory = user, user.cwd / "condor"
        places = ("log", "spool", "execute", "lock", "run")
        user.run("mkdir", "-p", *(self.directory / place for place in places))
        settings = {
            **dict.fromkeys(_NOTHING_OF_THE_HOST.split(), ""),
            **dict.fromkeys(_OFF.split(), "false"),
            **dict.fromkeys(_LOOPBACK.split(), "127.0.0.1"),
            **dict.fromkeys(_SHORTEST.split(), 1),
            **{place.upper(): self.directory / place for place in places},
            "RELEASE_DIR": RELEASE,
            "LIBEXEC": RELEASE / "libexec/condor",
            "LOCAL_DIR": self.directory,
            "DAEMON_LIST": "MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD",
            "CONDOR_DEVELOPERS": "NONE",
            "CONDOR_DEVELOPERS_COLLECTOR": "NONE",
            "MAIL": "/bin/true",
            "SEC_DEFAULT_AUTHENTICATION_METHODS": "FS",
            "NUM_CPUS": 2,
            "NUM_SLOTS": 2,
            "SCHEDD_MIN_INTERVAL": 0,
            "DAGMAN_SUBMIT_DELAY": 0,
            "DAGMAN_USE_STRICT": 0,  # Or it refuses to work in /tmp.
            **more,
        }
        config = self.directory / "config"
        config.write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
        user.env["CONDOR_CONFIG"] = str(config)
        user.env["PATH"] = f"{RELEASE}/bin:{RELEASE}/sbin:{user.env['PATH']}"
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._master = user.start("condor_master", "-f", **quiet)
        until(self._is_up, timeout_s=180)

    def _is_up(self):
        assert self._master.poll() is None, (self.directory / "log/MasterLog").read_text()
        slots = self._user.run("condor_status", "-af", "Name", status=None).out
        return slots.strip() and self._user.run("condor_q", status=None).returncode == 0

    def close(self):
        family = psutil.Process(self._master.pid).children(recursive=True)
        self._master.send_signal(signal.SIGQUIT)
        try:
            self._master.wait(120)
        finally:
            for process in family:
                with contextlib.suppress(psutil.Error):
                    process.kill()
