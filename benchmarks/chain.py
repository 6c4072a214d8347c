"""What one step of a workflow costs, beside a real DAGMan."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rig import Pool, race, report, timed
from tests.live.accounts import Accounts
from tests.live.condor_pool import RELEASE, CondorPool
from tests.live.rig import User

NODES, SHORT, LONG = 200, 2, 12
_JOB = "universe = {}\nexecutable = /bin/true\ntransfer_executable = false\nqueue\n"


def chain_of_200(pool: Pool) -> None:
    """A chain of 200 nodes that run /bin/true, beside DAGMan at its shortest intervals."""
    _write_chain(pool.directory, NODES, "vanilla")
    ours = race({"qyard": timed(lambda: pool.qs("submit", "--wait", "chain.dag"))}, rounds=5)
    per_node_s = ours["qyard"] / NODES
    print(f"  qyard, start-up included     {per_node_s:7.4f} s a node")
    if not RELEASE.exists():
        print("  DAGMan is not here: run tests/live/get-condor")
        return
    theirs = {}
    with _ordinary_user() as user, contextlib.closing(CondorPool(user)):
        for universe in ("vanilla", "local"):
            # The difference of two chains leaves out DAGMan's start-up.
            short_s, long_s = (_by_dagman(user, nodes, universe) for nodes in (SHORT, LONG))
            theirs[universe] = (long_s - short_s) / (LONG - SHORT)
            print(f"  DAGMan, {universe:<20} {theirs[universe]:7.4f} s a node")
    best_s = min(theirs.values())
    report(f"qyard / DAGMan's best (1/{best_s / per_node_s:.0f})", per_node_s / best_s, 1 / 20)


def _write_chain(directory: Path, nodes: int, universe: str) -> None:
    (directory / "true.sub").write_text(_JOB.format(universe))
    jobs = [f"JOB n{n} true.sub\n" for n in range(nodes)]
    links = [f"PARENT n{n - 1} CHILD n{n}\n" for n in range(1, nodes)]
    (directory / "chain.dag").write_text("".join(jobs + links))


def _by_dagman(user: User, nodes: int, universe: str) -> float:
    _write_chain(user.cwd, nodes, universe)
    began = time.perf_counter()
    user.run("condor_submit_dag", "-force", "chain.dag")
    user.run("condor_wait", "chain.dag.dagman.log", timeout_s=900)
    elapsed_s = time.perf_counter() - began
    if "return value 0" not in (user.cwd / "chain.dag.dagman.log").read_text():
        raise RuntimeError((user.cwd / "chain.dag.dagman.out").read_text())
    (user.cwd / "chain.dag.dagman.log").unlink()
    return elapsed_s


@contextlib.contextmanager
def _ordinary_user() -> Iterator[User]:
    with contextlib.ExitStack() as stack:
        if "BENCHMARK_AS_ROOT" in os.environ:
            accounts = stack.enter_context(contextlib.closing(Accounts()))
            accounts.expose(RELEASE)
            user = accounts.user("ada")
        else:
            stack.callback(shutil.rmtree, root := tempfile.mkdtemp())
            user = User(Path(root))
        yield stack.enter_context(contextlib.closing(user))
