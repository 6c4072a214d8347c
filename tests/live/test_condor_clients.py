"""dask-jobqueue and Parsl, as they are, on a pool that they take for HTCondor's."""

import json

import pytest

from tests.live.event_logs import stories
from tests.live.rig import until

DASK = """
import json, os
from dask_jobqueue import HTCondorCluster
from distributed import Client

if __name__ == "__main__":
    options = dict(cores=1, memory="500MB", disk="10MB", log_directory="logs", interface="lo")
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with HTCondorCluster(**options, scheduler_options=scheduler) as cluster:
        cluster.scale(2)
        with Client(cluster) as client:
            client.wait_for_workers(2, timeout=100)
            squares = client.gather(client.map(lambda n: n * n, range(20)))
            jobs = client.run(lambda: os.environ["QYARD_JOB_ID"])
            print(json.dumps([sum(squares), sorted(jobs.values())]))
"""
PARSL = """
import json, os, sys
import parsl
from parsl.executors import HighThroughputExecutor
from parsl.providers import CondorProvider

@parsl.python_app
def square(n):
    import os
    return n * n, os.environ["QYARD_JOB_ID"]

if __name__ == "__main__":
    path = f"export PATH={os.path.dirname(sys.executable)}:$PATH"
    provider = CondorProvider(max_blocks=1, cores_per_slot=1, worker_init=path)
    executor = HighThroughputExecutor(address="127.0.0.1", provider=provider)
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0)):
        squares, jobs = zip(*(future.result(100) for future in [*map(square, range(20))]))
        (status,) = provider.status(list(provider.resources))
        print(json.dumps([sum(squares), sorted(set(jobs)), status.state.name]))
"""


@pytest.fixture
def user(tool_user):
    return tool_user


def run(user, program):
    (user.cwd / "program.py").write_text(program)
    return json.loads(user.run("python", "program.py", timeout_s=200).out)


def test_dask_jobqueue_computes_on_two_workers_and_removes_them(user):
    total, jobs = run(user, DASK)
    assert (total, len(set(jobs))) == (2470, 2)
    until(lambda: not user.jobs())
    for job in jobs:
        ad = user.job(job)
        assert (ad["RequestMemory"], ad["DaskWorkerName"]) == (476, f"htcondor--{job}--")
        user.qs("wait", job, status=None)
        story = stories(user.cwd / f"logs/worker-{ad['ClusterId']}.log")[job]
        assert story in ("submit execute evicted aborted", "submit execute terminated")


def test_parsl_runs_apps_sees_its_block_and_cancels_it(user):
    total, (job,), state = run(user, PARSL)
    assert (total, state) == (2470, "RUNNING")
    until(lambda: not user.jobs())
    assert user.job(job)["JobState"] == "cancelled"
