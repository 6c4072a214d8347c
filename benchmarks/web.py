"""The page of qs web in Chromium, on a large pool beside one of a hundredth of its size."""

import contextlib
import statistics
import subprocess
import time
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.rig import QS, report
from benchmarks.scale.bench_pool import BenchPool
from benchmarks.scale.population import SHORT_PROGRAM, User
from tests.live.browser import Web, chromium, find_chromium

if TYPE_CHECKING:
    from playwright.sync_api import Page

ARRAY, ENDED, NODES, SUBMISSIONS, WORKFLOW = 1_000_000, 100_000, 1_000, 2_000, 100_000
USERS, JOBS_PER_SUBMISSION = 20, 100
ROUNDS, WATCHED_S = 5, 10

# From the change of address until the frame after the view has been drawn, with that part of it.
_VISIT = """async ([address, part]) => {
    const main = document.querySelector("main"), old = main.firstChild, began = performance.now();
    await new Promise((drawn, fail) => {
        const look = () => main.firstChild !== old && main.querySelector(part) && drawn(watch);
        const watch = new MutationObserver(look);
        watch.observe(main, { childList: true, subtree: true });
        setTimeout(() => fail(new Error(`${address} shows ${main.innerText}`)), 120_000);
        location.hash = address;
    }).then((watch) => watch.disconnect());
    await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
    return performance.now() - began;
}"""


def views(directory: Path) -> None:
    """Each view with two arrays of 1,000,000, a workflow of 100,000 and 1,000 nodes"""
    if not find_chromium():
        return print("  skipped: it needs Chromium")
    small, large = (_measure(directory / f"{share:g}", share) for share in (0.01, 1))
    print(f"  {'':<16} {'small':>9} {'large':>9} {'ratio':>6} {'the first time':>15}")
    for name, (first_ms, *later_ms) in large.items():
        small_ms, large_ms = statistics.median(small[name][1:]), statistics.median(later_ms)
        figures = f"{small_ms:6.0f} ms {large_ms:6.0f} ms {large_ms / small_ms:6.1f}"
        print(f"  {name:<16} {figures} {first_ms:12.0f} ms")
    slowest_ms = max(statistics.median(times[1:]) for times in large.values())
    return report("ms for the slowest view", slowest_ms, 500)


def _measure(root: Path, share: float) -> dict[str, list[float]]:
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(contextlib.closing(BenchPool(root, round(NODES * share))))
        addresses = _populate(pool, share)
        command = (QS, "web", "--no-open")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        qs = stack.enter_context(subprocess.Popen(command, env=pool.env_of("admin"), **pipes))
        stack.callback(qs.terminate)
        page = stack.enter_context(chromium()).new_page()
        idle = _load(pool)
        page.goto(Web(qs).link())
        page.wait_for_selector("h1")
        times = {
            name: [_visit(page, address) for _ in range(ROUNDS + 1)]
            for name, address in addresses.items()
        }
        loads = []
        for name in ("overview", "array", "nodes"):
            _visit(page, addresses[name])
            loads.append(f"{_load(pool):.1f} with the {name}")
        print(f"  at {share:g} of the size, qm's % of a core: {idle:.1f} alone, {', '.join(loads)}")
        return times


def _populate(pool: BenchPool, share: float) -> dict[str, str]:
    """A tenth of the array has run and the rest is held. Other jobs fill the nodes, and wait."""
    users, size = [User(number) for number in range(USERS)], round(ARRAY * share)
    pool.tell("join")
    pool.await_count("registered", pool.nodes)
    with pool.connection(users[0].name) as connection:
        array = connection.call("submit", _array(users[0], size, round(ENDED * share)))["cluster"]
        pool.await_count("acknowledged", round(ENDED * share))
        connection.call("act", {"action": "hold", "ids": [f"{array}"]})
        graph = connection.call("submit_workflow", _workflow(round(WORKFLOW * share)))["cluster"]
    numbers = range(1, round(SUBMISSIONS * share / USERS) + 1)
    pool.submit((u.name, [u.submission(n, JOBS_PER_SUBMISSION) for n in numbers]) for u in users)
    with pool.connection(users[1].name) as connection:
        waiting = connection.call("submit", users[1].submission(0, size))["cluster"]
    started = -1
    while started != (started := pool.tell("count")["started"]):
        time.sleep(2)
    return {
        "overview": "#/overview",
        "submissions": "#/submissions",
        "array": f"#/submission?id={array}",
        "its last page": f"#/submission?id={array}&start={size - 25}",
        "one job": f"#/job?id={array}.7",
        "a waiting array": f"#/submission?id={waiting}",
        "workflow": f"#/submission?id={graph}",
        "nodes": "#/nodes",
        "shares": "#/shares",
        "sites": "#/sources",
    }


def _array(user: User, size: int, ending: int) -> dict[str, object]:
    """Only its first jobs match a node. Such short ones would all be sent ahead before a hold."""
    submission = user.submission(0, ending, SHORT_PROGRAM)
    (first,) = submission["parts"]
    rest = {"job": first["job"] | {"requirements": "false"}, "array": [[ending, size, 1]]}
    return submission | {"parts": [first, rest]}


def _workflow(count: int) -> dict[str, object]:
    stages, width = ("fetch", "align", "call", "merge"), count // 4
    nodes = [{"name": f"{stage}{n}", "noop": True} for stage in stages for n in range(width)]
    links = [[[n - width], [n]] for n in range(width, len(nodes))]
    workflow = {"settings": {"directory": "/"}, "nodes": nodes, "links": links}
    return {"workflow": workflow, "hold": True}


def _visit(page: "Page", address: str) -> float:
    page.evaluate(_VISIT, ["#/elsewhere", ".notice"])
    return page.evaluate(_VISIT, [address, ".reason" if "submission?" in address else ".card"])


def _load(pool: BenchPool) -> float:
    before_s = pool.cpu_s()
    time.sleep(WATCHED_S)
    return 100 * (pool.cpu_s() - before_s) / WATCHED_S
