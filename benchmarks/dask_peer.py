"""python dask_peer.py JOBS WORKERS THREADS: for each line of input, the seconds of one round."""

import os
import sys
import time


def run_no_op(_number: int) -> int:
    return os.waitpid(os.posix_spawn("/bin/true", ["/bin/true"], {}), 0)[1]


def main(jobs: int, workers: int, threads: int) -> None:
    import dask
    from distributed import Client, LocalCluster

    # Tasks are sent ahead, and nothing is profiled.
    dask.config.set({"distributed.scheduler.worker-saturation": float("inf")})
    dask.config.set({"distributed.worker.profile.enabled": False})
    layout = {"n_workers": workers, "threads_per_worker": threads, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **layout) as cluster, Client(cluster) as client:
        for _ in sys.stdin:
            began = time.perf_counter()
            if any(client.gather(client.map(run_no_op, range(jobs), pure=False))):
                raise RuntimeError("Dask's tasks failed")
            print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
