"""HyperQueue, through its wheel, which has no command line and no journal.

The server and each worker get a process. Run as a module, this file is one of those.
"""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path


class HyperQueue:
    def __init__(self, directory: Path, worker_cores: list[int]) -> None:
        from hyperqueue import Client

        directory.mkdir()
        self._directory, self._rounds = directory, 0
        server = directory / "server"
        self._processes = [_start(server)]
        for number, cores in enumerate(worker_cores):
            self._processes.append(_start(directory / f"worker{number}", server, cores))
        self._client = Client(str(server))

    def run_no_ops(self, count: int) -> float:
        """Seconds from building the job until its tasks have run. Python's start is not counted."""
        from hyperqueue import Job

        # Its own wait looks once a second. A last task that opens a FIFO tells the true end.
        self._rounds += 1
        os.mkfifo(fifo := self._directory / f"end{self._rounds}")
        began = time.perf_counter()
        job = Job(default_workdir=str(self._directory))
        tasks = [job.program(["/bin/true"], stdout=None, stderr=None) for _ in range(count)]
        job.program(["/bin/true"], deps=tasks, stdout=str(fifo), stderr=None)
        submitted = self._client.submit(job)
        fifo.read_bytes()
        seconds = time.perf_counter() - began
        with open(os.devnull, "w") as quiet, contextlib.redirect_stderr(quiet):
            if not self._client.wait_for_jobs([submitted]):
                raise RuntimeError("HyperQueue's tasks failed")
        return seconds

    def close(self) -> None:
        for process in reversed(self._processes):
            process.communicate()


def _start(*arguments: object) -> subprocess.Popen[bytes]:
    command = [sys.executable, __file__, *map(str, arguments)]
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    if not (process.stdout and b"ready\n" in process.stdout):
        raise RuntimeError("HyperQueue did not start")
    return process


def _serve(own: str, server: str | None = None, cores: str = "0") -> None:
    from hyperqueue import LocalCluster
    from hyperqueue.cluster import WorkerConfig

    cluster = LocalCluster(own)
    if server:
        # A worker can only be made by a cluster, and joins whichever server this link names.
        link = Path(own, "hq-current")
        link.unlink()
        link.symlink_to(Path(server, "hq-current").resolve())
        cluster.start_worker(WorkerConfig(cores=int(cores)))
    print("ready", flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
