"""Real pools for the tests to drive through the real commands."""

import contextlib
import fcntl
import glob
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil

from tests.data import need

BIN = Path(sys.executable).parent
PIPE = subprocess.PIPE
# How many times longer than usual anything may take.
PATIENCE = int(os.environ.get("QYARD_TEST_PATIENCE", "1"))


def until(condition, timeout_s=60):
    """Returns the condition's first true value."""
    began = asked = time.monotonic()
    while not (value := condition()):
        now = time.monotonic()
        assert now - began < timeout_s * PATIENCE, "the condition never came true"
        # A condition that runs a command would otherwise take a core from what it waits for.
        time.sleep(max(0.02, min(2 * (now - asked), (now - began) / 5, 0.5)))
        asked = time.monotonic()
    return value


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def pid_in(path):
    return int(until(lambda: lines(path))[0])


def is_alive(pid):
    try:
        process = psutil.Process(pid)
        # A zombie's other threads may still hold its sockets.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def kill_and_wait(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    until(lambda: not any(map(is_alive, pids)))


def faked_clock(**settings):
    """The environment of a daemon whose wall clock libfaketime moves."""
    library = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    need(library, "libfaketime")
    real = {"FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0"}
    return {"LD_PRELOAD": library[0], **real, **settings}


def hog(mib, fits_at_start=0):
    """A Python program that takes memory. Before that start, it then waits to be killed."""
    count = f"f = open('starts.{mib}', 'ab', 0); f.write(b'.')"
    linger = f"time.sleep(600 * (f.tell() != {fits_at_start}))"
    return f"import time; {count}; x = b'x' * ({mib} << 20); {linger}"


class Gate:
    """Jobs that run `gate.wait` stand still until the test opens it."""

    def __init__(self, directory):
        self.path = directory / f"gate-{uuid.uuid4().hex}"
        self._file = self.path.open("w")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self.wait = f"flock -s {self.path} true"

    def open(self):
        self._file.close()


class User:
    """Somebody at a shell, with a home of their own and a working directory."""

    def __init__(self, root, prefix=(), **env):
        self.home, self.cwd, self.prefix = root / "home", root / "work", list(prefix)
        self.cwd.mkdir(parents=True, exist_ok=True)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("QYARD_")}
        self.env |= {"QYARD_HOME": str(self.home), "PATH": f"{BIN}:{os.environ['PATH']}", **env}
        self.env.setdefault("QYARD_CONFIG_DIR", str(root / "etc"))  # Not the machine's own pool.
        # Should a real Slurm command be reached, it fails at once and looks for no cluster.
        self.env["SLURM_CONF"] = os.devnull
        self._started = []

    def start(self, *command, prefix=None, env=None, **options):
        """Starts a program in the background. It is ended with the test at the latest."""
        words = [*(self.prefix if prefix is None else prefix), *command]
        words = [word if isinstance(word, bytes) else str(word) for word in words]
        options = {"stdin": subprocess.DEVNULL, "stdout": PIPE, "stderr": PIPE, **options}
        process = subprocess.Popen(words, cwd=self.cwd, env=self.env | (env or {}), **options)
        self._started.append(process)
        return process

    def run(self, *command, status=0, stdin=b"", timeout_s=120, **options):
        process = self.start(*command, stdin=PIPE, **options)
        raw, err = process.communicate(stdin, timeout_s * PATIENCE)
        self._started.remove(process)
        process.raw, process.out, process.err = raw, os.fsdecode(raw), os.fsdecode(err)
        assert "Traceback" not in process.err, process.err
        assert status in (None, process.returncode), (process.returncode, process.err)
        return process

    def qs(self, *words, **options):
        return self.run("qs", *words, **options)

    def submit(self, *words, **options):
        return str(int(self.qs("submit", *words, **options).out))

    def sh(self, script, *options):
        return self.submit(*options, "--", "sh", "-c", script)

    def jobs(self, *words):
        return json.loads(self.qs("jobs", "--json", *words).out)

    def job(self, job_id):
        (ad,) = self.jobs(job_id)
        return ad

    def states(self, job_id):
        return [ad["JobState"] for ad in self.jobs(job_id)]

    def nodes(self):
        return {ad["Name"]: ad for ad in json.loads(self.qs("nodes", "--json").out)}

    def pids(self):
        return json.loads(self.qs("pool", "status", "--json").out)["pids"]

    def end_started(self):
        for process in reversed(self._started):
            with contextlib.suppress(ProcessLookupError):
                process.send_signal(signal.SIGCONT)
                process.terminate()
            try:
                process.wait(30 * PATIENCE)
            finally:
                process.kill()
                for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                    with contextlib.suppress(BrokenPipeError):
                        pipe.close()
        self._started.clear()

    def leftovers(self):
        """Processes that descend from this user's commands, as their environment shows."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_ours = process.environ().get("QYARD_HOME") == str(self.home)
                found += [process] * (is_ours and process.pid != os.getpid())
        return found

    def couriers(self):
        found = []
        for process in self.leftovers():
            with contextlib.suppress(psutil.Error):
                found += [process] * ("qyard.cli.courier" in process.cmdline())
        return found

    def close(self):
        try:
            self.end_started()
            self.qs("pool", "stop", "--now", status=None)
            for courier in self.couriers():  # It would wait for its pool to come back.
                with contextlib.suppress(psutil.Error):
                    courier.terminate()
            until(lambda: not self.leftovers())
            for log in self.home.parent.rglob("*.log"):
                assert "Traceback" not in log.read_text(), log.read_text()
        finally:
            for process in self.leftovers():
                process.kill()


class Lab(User):
    """An admin who runs `qm serve` and any number of `qd --join`."""

    def __init__(self, root, listen="127.0.0.1:0", prefix=(), drops_root=False, **settings):
        super().__init__(root, prefix, QYARD_POOL=str(root / "pool"))
        self.root, self.pool, self.qds = root, root / "pool", {}
        # Only root can enter pytest's directories.
        keeper = ("--user", "root") if os.geteuid() == 0 and not drops_root else ()
        self.run("qm", "init", self.pool, "--listen", listen, *keeper)
        self._config = (self.pool / "qm.toml").read_text()
        self.configure(**settings)
        self.serve()  # First, since the port that init found free may be taken by now.
        self.node_token = self.token("--node", "lab")

    def configure(self, **settings):
        extra = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        (self.pool / "qm.toml").write_text(self._config + extra)

    def reload(self, settings=""):
        (self.pool / "qm.toml").write_text(self._config + settings)
        before = self.log("qm").count("reloaded")
        self.qm.send_signal(signal.SIGHUP)
        until(lambda: self.log("qm").count("reloaded") > before)

    def token(self, *words):
        path = self.root / f"{uuid.uuid4().hex}.token"
        path.write_text(self.run("qm", "token", self.pool, *words).out)
        return path

    def serve(self, **options):
        self.qm = self.daemon("qm", "qm", "serve", self.pool, **options)
        until(lambda: lines(self.pool / "qm.lock") == [str(self.qm.pid)])

    def daemon(self, name, *command, **options):
        with (self.root / f"{name}.log").open("ab") as log:
            return self.start(*command, stdout=log, stderr=log, **options)

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def join(self, name, *words, token=None, cpus=2, shared=False, **options):
        where = ("--join", token or self.node_token, "--dir", self.root / name, "--name", name)
        size = ("--cpus", cpus) if cpus else ()
        words += () if shared else ("--single-user",)
        qd = self.qds[name] = self.daemon(name, "qd", *where, *size, *words, **options)
        until(lambda: lines(self.root / name / "qd.lock") == [str(qd.pid)] or qd.poll())
        assert qd.poll() is None, self.log(name)
        return qd

    def qe(self, name):
        return pid_in(self.root / name / "qe.lock")

    def close(self):
        # The nodes first, while there is a manager to say goodbye to.
        self._started.sort(key=lambda process: process is not self.qm)
        super().close()
