"""What goes wrong. Each program and each link has a loop of its own, so faults also coincide."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from random import Random
from subprocess import Popen

import psutil

from benchmarks.soak.work import Work
from benchmarks.soak.yard import DELAYED, LEASE_S, NODES, STEADY, Yard
from tests.live.rig import is_alive, until

BRIEF_S = LEASE_S / 8
SPARED = (0.4, 0.8)  # In that part of the jobs qm and the steady qd live on, so that a leak shows.
EVERYTHING, UDP = "meta protocol ip", "meta l4proto udp"


def loops(yard: Yard, work: Work) -> dict[str, tuple[float, Callable[[Random], None]]]:
    """By name: the mean seconds between two faults, and what causes one."""
    found = {"qm": (25, partial(_kill_qm, yard, work)), "qs": (5, partial(_kill_qs, yard, work))}
    found["courier"] = (30, partial(_kill_courier, yard))
    found |= {node: (20, partial(_kill_on_node, yard, work, node)) for node in NODES}
    found |= {f"link {host}": (15, partial(_spoil_link, yard, host)) for host in yard.hosts}
    return found | {f"line {node}": (10, partial(_delay, yard, node)) for node in DELAYED}


def _kill(processes: Iterable[psutil.Process | None]) -> None:
    victims = list(filter(None, processes))
    for process in victims:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not any(process.is_running() and is_alive(process.pid) for process in victims))


@contextlib.contextmanager
def _away(yard: Yard, nodes: Iterable[str], cause: str) -> Iterator[None]:
    for node in nodes:
        yard.trace.write("away", node, cause)
    try:
        yield
    finally:
        for node in nodes:
            yard.trace.write("back", node, cause)


def _is_spared(work: Work) -> bool:
    return SPARED[0] < work.progress < SPARED[1]


def _end_daemon(yard: Yard, name: str, daemon: Popen[bytes]) -> None:
    if daemon.poll() is not None:
        yard.findings.append(f"{name} had exited by itself, with status {daemon.returncode}")
    daemon.kill()
    daemon.wait()


def _kill_qm(yard: Yard, work: Work, rng: Random) -> None:
    down_s = rng.uniform(0, BRIEF_S)
    if _is_spared(work):
        return
    yard.faults["kill qm"] += 1
    with _away(yard, NODES, "qm"):
        _end_daemon(yard, "qm", yard.lab.qm)
        yard.pause(down_s)
        yard.lab.serve()


def _kill_qs(yard: Yard, work: Work, rng: Random) -> None:
    lot = rng.random()
    if waiters := list(work.waiters):
        yard.faults["kill qs wait"] += 1
        waiters[int(lot * len(waiters))].kill()


def _kill_courier(yard: Yard, rng: Random) -> None:
    if couriers := yard.lab.couriers():
        yard.faults["kill courier"] += 1
        _kill(couriers)


def _kill_on_node(yard: Yard, work: Work, node: str, rng: Random) -> None:
    victim = rng.choices(["qd", "a runner", "qe", "qe and runners", "a host"], [4, 4, 1, 1, 1])[0]
    down_s, lot = rng.uniform(0, BRIEF_S), rng.random()
    if node == STEADY and (victim != "qd" or _is_spared(work)):
        return
    if not (qe := yard.process("qe", node)):
        yard.findings.append(f"qe on {node} had exited by itself")
        victim = "qd"
    if victim == "a runner":
        runners = [child for child in qe.children() if child.name() == "qe-runner"]
        if runners:
            yard.faults["kill a runner"] += 1
            _kill([runner := runners[int(lot * len(runners))]])
            yard.trace.write("runner", runner.pid, qe.pid)
        return
    yard.faults[f"kill {victim}"] += 1
    if victim == "qd":
        with _away(yard, [node], "qd"):
            _end_daemon(yard, f"qd on {node}", yard.lab.qds[node])
            yard.pause(down_s)
            yard.join(node)
        return
    yard.trace.write("down", node)
    try:
        is_host = victim == "a host"
        below = [] if victim == "qe" else qe.children(recursive=is_host)
        _kill([yard.process("qd", node) if is_host else None, qe, *below])
        yard.lab.qds[node].wait(60)  # It exits when it has lost its qe.
        yard.pause(down_s + LEASE_S * (is_host and lot < 0.5))
        yard.join(node)
    finally:
        yard.trace.write("up", node)


def _spoil_link(yard: Yard, host: str, rng: Random) -> None:
    kinds = {"loss": 5, "blocked UDP": 1, "brief cut": 3, "one-way cut": 2, "long cut": 1}
    (kind,) = rng.choices(list(kinds), list(kinds.values()))
    is_inward, brief_s = rng.random() < 0.5, rng.uniform(1, 2 * BRIEF_S)
    loss = f"numgen random mod 100 < {rng.choice((5, 10, 20))}"
    to_it, from_it, seconds = {
        "loss": (loss, loss, 3 * brief_s),
        "blocked UDP": (UDP, UDP, 3 * brief_s),
        "brief cut": (EVERYTHING, EVERYTHING, brief_s),
        "one-way cut": (EVERYTHING * is_inward, EVERYTHING * (not is_inward), brief_s),
        "long cut": (EVERYTHING, EVERYTHING, LEASE_S * 0.9 + 2 * brief_s),
    }[kind]
    if host == STEADY and kind == "long cut":
        return
    yard.faults[kind] += 1
    with _away(yard, [host] if "cut" in kind else [], "link"):
        yard.drop(host, to_it=to_it, from_it=from_it)
        yard.pause(seconds)
        yard.drop(host)


def _delay(yard: Yard, node: str, rng: Random) -> None:
    line = yard.lines[node]
    line.delay_s = rng.choice((0, 0.005, 0.05, 0.2))
    line.jitter_s = line.delay_s * rng.random()
    yard.faults["delay"] += bool(line.delay_s)
