"""qyard.Executor."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import traceback
from concurrent import futures

import cloudpickle
import pytest

import qyard
from tests.live.rig import is_alive, kill_and_wait, pid_in, until

cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def executor(user, monkeypatch):
    monkeypatch.chdir(user.cwd)
    monkeypatch.setenv("QYARD_HOME", str(user.home))
    made = qyard.Executor(user.home)
    yield made
    made.shutdown(cancel_futures=True)


def sh(script):
    return subprocess.call(["sh", "-c", script])


def test_calls_run_as_jobs_and_keep_their_keywords(executor, user):
    def chatty(a, *, memory, fn):
        print("a word")
        os.system("echo another")
        return a + memory + fn, os.environ["QYARD_JOB_ID"]

    future = executor.submit(chatty, 1, memory=2, fn=3)
    assert isinstance(executor, futures.Executor) and isinstance(future, futures.Future)
    assert future.result(60) == (6, future.job_id)
    assert user.qs("logs", "--stderr", future.job_id).out == "a word\nanother\n"
    assert user.job(future.job_id)["JobBatchName"] == "chatty"


@pytest.mark.parametrize("chunksize", [1, 3])
def test_map_keeps_the_order_and_raises_in_its_place(executor, chunksize):
    assert list(executor.map(pow, [2, 3, 4, 5], [3, 2, 1], chunksize=chunksize)) == [8, 9, 4]
    assert list(executor.map(pow, [], chunksize=chunksize)) == []
    results = executor.map(lambda n: 6 // n, [3, 2, 0, 1], chunksize=chunksize)
    assert [next(results), next(results)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_resources_are_set_for_each_call(executor, user):
    large = executor.with_options(cpus=2, memory="300M", env={"KIND": "large"})
    calls = [one.submit(lambda: os.environ.get("KIND")) for one in (large, executor)]
    assert [call.result(60) for call in calls] == ["large", None]
    ads = [user.job(call.job_id) for call in calls]
    assert [(ad["RequestCpus"], ad.get("RequestMemory")) for ad in ads] == [(2, 300), (1, None)]
    with pytest.raises(TypeError, match="did you mean memory"):
        executor.with_options(memroy="1G")


def test_an_exception_comes_with_its_remote_traceback(executor, user):
    class OwnError(Exception):
        pass

    def inner():
        raise OwnError("no luck")

    future = executor.submit(lambda: inner())  # noqa: PLW0108
    with pytest.raises(OwnError, match="no luck") as caught:
        future.result(60)
    shown = "".join(traceback.format_exception(caught.value))
    assert f"job {future.job_id} on " in shown and ", in inner" in shown
    assert user.states(future.job_id) == ["failed"]


def test_what_cannot_be_pickled_is_an_error_and_no_hang(executor):
    def raise_a_lock():
        raise ValueError(threading.Lock())

    with pytest.raises(TypeError, match="pickle"):
        executor.submit(print, threading.Lock())
    assert "pickle" in str(executor.submit(threading.Lock).exception(60))
    assert "ValueError: <unlocked" in str(executor.submit(raise_a_lock).exception(60))
    assert executor.submit(sys.exit, 3).exception(60).code == 3


@pytest.mark.parametrize(
    ("options", "function", "cause"),
    [
        ({}, lambda: os._exit(0), "exit"),
        ({}, lambda: os.kill(os.getpid(), signal.SIGKILL), "signal"),
        ({"time": 0.5}, signal.pause, "time"),
        ({"memory": "100M"}, lambda: [b"x" * (400 << 20), signal.pause()], "memory"),
    ],
)
def test_a_job_that_dies_gives_its_cause(executor, options, function, cause):
    future = executor.with_options(**options).submit(function)
    error = future.exception(60)
    assert isinstance(error, qyard.JobError)
    assert (error.job_id, error.failure_cause) == (future.job_id, cause)


def test_a_call_is_cancelled_waiting_or_running_from_here_or_by_qs(executor, user, gate):
    whole = executor.with_options(cpus=2)
    running = whole.submit(sh, f"echo $$ > pid; {gate.wait}")
    waiting, other = whole.submit(sh, "touch ran"), whole.submit(sh, "touch ran")
    pid = pid_in(user.cwd / "pid")
    until(running.running)
    assert not waiting.running() and waiting.cancel()
    user.qs("cancel", other.job_id)
    assert running.cancel()
    assert not futures.wait([running, waiting, other], 60).not_done
    assert running.cancelled() and waiting.cancelled() and other.cancelled()
    until(lambda: not is_alive(pid))
    done = whole.submit(int)
    assert done.result(60) == 0 and not done.cancel()
    assert not (user.cwd / "ran").exists()


def test_a_late_call_does_not_wait_for_an_earlier_one(executor, gate):
    slow, quick = executor.submit(sh, gate.wait), executor.submit(int, "7")
    assert next(futures.as_completed([slow, quick], 60)) is quick
    gate.open()
    assert slow.result(60) == 0


def test_a_map_that_times_out_and_a_shutdown_cancel_their_jobs(executor, user, gate):
    with pytest.raises(TimeoutError):
        list(executor.map(sh, [gate.wait] * 3, timeout=0.1))
    assert user.states("last") == ["cancelled"] * 3
    future = executor.submit(sh, gate.wait)
    executor.shutdown(cancel_futures=True)
    assert future.cancelled() and user.states("last") == ["cancelled"]
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.with_options(cpus=1).submit(int)


@pytest.mark.parametrize("sandbox", [False, True])
def test_large_functions_arguments_and_results_travel(executor, user, sandbox):
    table, here = os.urandom(3 << 20), str(user.cwd)
    results = executor.with_options(sandbox=sandbox).map(
        lambda data: (table + data, os.getcwd() != here), [b"small", table]
    )
    assert list(results) == [(table + b"small", sandbox), (table * 2, sandbox)]
    assert not list(user.cwd.iterdir())


def test_a_callback_that_exits_leaves_the_other_calls_alone(executor, gate):
    first = executor.submit(sh, gate.wait)
    first.add_done_callback(lambda _: sys.exit())
    second = executor.with_options(after=first).submit(int, "7")
    gate.open()
    assert second.result(60) == 7


def test_asyncio_can_use_it(executor):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(executor, divmod, 7, 2)

    assert asyncio.run(main()) == (3, 1)


def test_a_script_finds_its_modules_and_outlives_the_manager(newcomer, gate):
    (code := newcomer.cwd / "code").mkdir()
    (code / "model.py").write_text("def square(n):\n    return n * n\n")
    (code / "main.py").write_text(
        "import os, model, qyard\n"
        "def simulate(n):\n"
        f"    os.system('touch began; {gate.wait}')\n"
        "    return model.square(n)\n"
        "with qyard.Executor() as executor:\n"
        "    print(list(executor.map(simulate, range(4))))\n"
    )
    script = newcomer.start("python", code / "main.py")
    until((newcomer.cwd / "began").exists)
    kill_and_wait(newcomer.pids()["qm"])
    gate.open()
    assert script.communicate(timeout=120)[0] == b"[0, 1, 4, 9]\n"


def test_an_exception_keeps_its_class_whatever_its_init_takes(executor):
    class UnfitError(ValueError):
        def __init__(self, name, *, by):
            super().__init__(f"{name} is off by {by}")
            self.by = by

    def fit():
        raise UnfitError("mass", by=3)

    error = executor.submit(fit).exception()
    assert (type(error), str(error), error.by) == (UnfitError, "mass is off by 3", 3)
    assert "in fit" in str(error.__cause__)


def test_a_forked_child_does_not_answer_for_the_call(executor):
    assert (
        executor.submit(lambda: os.wait() and "parent" if os.fork() else "child").result()
        == "parent"
    )


def test_braces_are_the_calls_number_and_after_takes_a_future(executor, user, gate):
    first = executor.submit(sh, f"{gate.wait}; echo made > input")
    later = executor.with_options(after=first, stderr="said.{}")
    results = later.map(sh, ["cat input", "echo second"])
    until(lambda: [ad["JobState"] for ad in user.jobs()].count("waiting") == 2)
    gate.open()
    assert list(results) == [0, 0]
    assert [(user.cwd / f"said.{n}").read_text() for n in (0, 1)] == ["made\n", "second\n"]
