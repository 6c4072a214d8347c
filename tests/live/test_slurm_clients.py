"""dask-jobqueue, Parsl and submitit, as they are, on a pool that they take for Slurm's."""

import json

import pytest

from tests.live.rig import until

DASK = """
import json, os
from dask_jobqueue import SLURMCluster
from distributed import Client

if __name__ == "__main__":
    options = dict(cores=1, memory="500MB", queue="short", account="lab", log_directory="logs")
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with SLURMCluster(**options, interface="lo", scheduler_options=scheduler) as cluster:
        cluster.scale(2)
        with Client(cluster) as client:
            client.wait_for_workers(2, timeout=100)
            squares = client.gather(client.map(lambda n: n * n, range(20)))
            jobs = client.run(lambda: os.environ["SLURM_JOB_ID"])
            print(json.dumps([sum(squares), sorted(jobs.values())]))
"""
PARSL = """
import json, parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider

@parsl.python_app
def square(n):
    import os
    return n * n, os.environ["SLURM_JOB_ID"]

if __name__ == "__main__":
    provider = SlurmProvider(mem_per_node=1, cmd_timeout=100, launcher=SrunLauncher())
    executor = HighThroughputExecutor(
        address="127.0.0.1", max_workers_per_node=1, provider=provider
    )
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0)):
        squares, jobs = zip(*(future.result(100) for future in [*map(square, range(20))]))
        (status,) = provider.status(list(provider.resources))
        print(json.dumps([sum(squares), sorted(set(jobs)), status.state.name]))
"""
SUBMITIT = """
import json, os, time, submitit

def where(n):
    return n * n, submitit.JobEnvironment().job_id

def rank():
    here = submitit.JobEnvironment()
    return here.global_rank, here.num_tasks

class Slow(submitit.helpers.Checkpointable):
    has_begun = False

    def __call__(self):
        if self.has_begun:
            return os.environ["SLURM_RESTART_COUNT"]
        self.has_begun = True
        open(f"begun-{submitit.JobEnvironment().job_id}", "w").close()
        time.sleep(600)

def executor(**parameters):
    made = submitit.AutoExecutor("submitit")
    made.update_parameters(**parameters)
    return made

if __name__ == "__main__":
    timed = executor(timeout_min=1, slurm_signal_delay_s=50).submit(Slow())
    array = executor(slurm_array_parallelism=1).map_array(where, range(3))
    found = {"kind": executor().cluster, "array": [job.result() for job in array]}
    found["ids"] = [job.job_id for job in array]
    told = executor(timeout_min=60).submit(Slow())
    while not os.path.exists(f"begun-{told.job_id}"):
        time.sleep(0.05)
    told._interrupt(timeout=True)
    found["restarts"] = [told.result(), timed.result()]
    found["ranks"] = executor(tasks_per_node=2).submit(rank).results()
    found["state"] = array[0].watcher.get_state(array[0].job_id, mode="force")
    print(json.dumps(found))
"""


@pytest.fixture
def user(tool_user):
    return tool_user


def run(user, program):
    (user.cwd / "program.py").write_text(program)
    found = json.loads(user.run("python", "program.py", timeout_s=200).out)
    until(lambda: not user.jobs())
    return found


def test_dask_jobqueue_computes_on_two_workers_and_cancels_them(user):
    total, jobs = run(user, DASK)
    assert (total, len(set(jobs))) == (2470, 2)
    for job in jobs:
        ad = user.job(job)
        assert (ad["RequestMemory"], ad["AllowedExecuteDuration"]) == (477, 1800)
        assert "Start worker" in (user.cwd / f"logs/dask-worker-{job}.err").read_text()


def test_parsl_runs_apps_through_srun_sees_its_block_and_cancels_it(user):
    total, (job,), state = run(user, PARSL)
    assert (total, state) == (2470, "RUNNING")
    ad = user.job(job)
    assert (ad["JobState"], ad["Exclusive"], ad["RequestMemory"]) == ("cancelled", True, 1024)


def test_submitit_runs_an_array_and_tasks_and_requeues_at_its_signal(user):
    found = run(user, SUBMITIT)
    assert (found["kind"], found["state"]) == ("slurm", "COMPLETED")
    assert found["array"] == [[n * n, found["ids"][n]] for n in range(3)]
    assert found["restarts"] == ["1", "1"]  # After scancel --signal, and near the time limit.
    assert found["ranks"] == [[0, 2], [1, 2]]
