import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import qyard


@pytest.fixture
def pool(user, monkeypatch):
    monkeypatch.setenv("QYARD_HOME", str(user.home))
    monkeypatch.delenv("QYARD_POOL", raising=False)
    monkeypatch.chdir(user.cwd)
    with qyard.connect() as connected:
        yield connected


def test_as_completed_gives_each_job_once_as_it_ends(pool, gate):
    script = f"[ {{}} != 0 ] || {gate.wait}; exit $(({{}} % 2))"
    batch = pool.submit(["sh", "-c", script], array=range(1200), memory="10M")
    seen = []
    for job in batch.as_completed():
        seen.append((job.id, job.state, job.exit_code))
        if len(seen) == 1199:
            gate.open()
    assert seen[-1] == (f"{batch.id}.0", "done", 0)
    expected = {(f"{batch.id}.{n}", ("done", "failed")[n % 2], n % 2) for n in range(1200)}
    assert len(seen) == 1200 and set(seen) == expected
    assert batch.wait() is False


def test_values_are_never_split_again(pool):
    rows = [{"a": "s1", "b": "left arm, day 2"}, {"a": Path("x y"), "b": 2}]
    batch = pool.submit(["printf", "[%s]", "{a}", "{b}"], rows=rows)
    assert batch.wait()
    assert [job.stdout() for job in batch.jobs()] == [b"[s1][left arm, day 2]", b"[x y][2]"]


def test_a_batch_can_be_steered_and_found_again(pool, user):
    batch = pool.submit(["test", "-e", "{}"], items=["flag", "."], hold=True)
    with pytest.raises(TimeoutError):
        batch.wait(timeout=0.05)
    with pytest.raises(TimeoutError):
        next(batch.as_completed(timeout=0))
    assert [job.state for job in pool.jobs()] == ["held", "held"]
    assert batch.release() == 2 and not batch.wait(timeout=60)
    (user.cwd / "flag").touch()
    again = pool.batch("last")
    assert (again.id, len(again), again.retry(memory="1G")) == (batch.id, 2, 1)
    assert again.wait() and again.cancel() == 0


def test_a_submit_file(pool, user):
    (user.cwd / "f.sub").write_text("executable = /bin/echo\narguments = $(x) $(Process)\nqueue 2")
    jobs = pool.submit_file("f.sub", {"x": 7}, priority=3).as_completed()
    assert sorted((j.stdout(), j.ad["JobPrio"]) for j in jobs) == [(b"7 0\n", 3), (b"7 1\n", 3)]


def test_threads_share_a_pool_and_a_key_holds_among_them(pool):
    with ThreadPoolExecutor(8) as threads:
        ids = list(threads.map(lambda n: pool.submit(["true"], key=f"t{n // 8}").id, range(64)))
    assert [len(set(ids[n : n + 8])) for n in range(0, 64, 8)] == [1] * 8 and len(set(ids)) == 8


def test_errors_are_qyards_own(pool):
    with pytest.raises(qyard.InputError, match="one string"):
        pool.submit("echo hello")
    with pytest.raises(qyard.InputError, match="no items"):
        pool.submit(["true"], array=range(0))
    with pytest.raises(qyard.InputError, match="limit"):
        pool.submit(["true"], array=range(10**12))
    with pytest.raises(qyard.RefusedError, match="no job"):
        pool.batch(10**9)
    with pytest.raises(TypeError, match="did you mean memory"):
        pool.submit(["true"], memroy="1G")
    for wrong in (
        {"array": 3},
        {"env": ["A=1"]},
        {"cpus": "2"},
        {"sandbox": "no"},
        {"hold": "no"},
        {"stdout": 1},
        {"time": [1]},
    ):
        with pytest.raises(TypeError, match=f"{next(iter(wrong))} must be"):
            pool.submit(["true"], **wrong)


def test_forks_of_one_connection_get_their_own_answers(user):
    script = """
import multiprocessing, qyard
pool = qyard.connect()
pool.nodes()
def size(n): return len(pool.submit(["true"], array=range(n), hold=True))
with multiprocessing.get_context("fork").Pool(4) as workers:
    print(workers.map(size, range(1, 41), 1))
"""
    assert user.run(sys.executable, "-c", script).out.strip() == str(list(range(1, 41)))


def test_a_local_call_loads_nothing_heavy(user):
    check = (
        "import sys; from qyard.cli import qs; qs.dispatch(['run', '--', 'true']);"
        "print({'msgspec', 'ssl', 'rich', 'asyncio', 'http', 'qyard.classad'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], env=user.env) == b"set()\n"
