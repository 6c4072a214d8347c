"""The directory of sites, beside slapd."""

import contextlib
import multiprocessing
import os
import signal
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from random import Random

import psutil

import qyard
from benchmarks import simulated_sites
from benchmarks.grid_entries import ENTRIES_PER_SITE, as_ldif, entries_of
from benchmarks.rig import race, report, timed
from qyard.manager.directory import PoolDirectory
from qyard.manager.doors.credentials import Credentials, Grant
from tests.live.rig import Lab, until
from tests.live.slapd import Slapd, has_slapd

SITES = [f"site{number:03}" for number in range(200)]
ENTRIES = len(SITES) * ENTRIES_PER_SITE
ROUNDS, CHANGES = 3, 40
FORMS = {"--json": b'\n{"Name"', "--long": b"\nKind = ", "": b"s\n"}  # What each entry has once.


def top_of_200_sites(directory: Path) -> None:
    """180,000 entries from 200 simulated sites: a full listing, and the delay of a change"""
    if not has_slapd():
        print("  skipped: it needs slapd, ldap-utils and glue-schema")
        return
    with contextlib.ExitStack() as stack:
        slapd = stack.enter_context(contextlib.closing(_loaded_slapd(directory)))
        top = stack.enter_context(contextlib.closing(Lab(directory / "top")))
        pool, qm = stack.enter_context(qyard.connect(top.pool)), psutil.Process(top.qm.pid)
        credentials = Credentials(PoolDirectory(str(top.pool)))
        tokens = [str(credentials.issue(Grant("site", name))) for name in SITES]
        (_, most), (loner, one) = (_simulate(part, stack) for part in (tokens[:-1], tokens[-1:]))
        empty_bytes, began = qm.memory_info().rss, time.monotonic()
        for pipe in (most, one):
            pipe.send("join")
        until(lambda: time.sleep(0.2) or len(pool.sites(columns=["Site"])) > len(SITES), 600)
        print(
            f"  all sites joining at once and sending everything: {time.monotonic() - began:.1f} s"
        )
        _compare_listings(top, slapd, directory / "out")
        grown = qm.memory_info().rss - empty_bytes
        print(f"  qm has {qm.memory_info().rss >> 20} MiB, {grown // ENTRIES} bytes more an entry")

        rng = Random(1)

        def mark(value: int) -> str:
            most.send(("mark", rng.randrange(len(SITES) - 1), value))
            return f"Mark == {value}"

        _time_changes("all well", pool, mark, rng)
        with _listing_again_and_again(top):
            _time_changes("during full listings", pool, mark, rng)
        one.send("flood")
        _time_changes("one site flooding", pool, mark, rng)
        os.kill(loner.pid, signal.SIGSTOP)
        _time_changes("that site stalled", pool, mark, rng)
        _time_real_sites(top, pool, directory, stack, rng)


def _loaded_slapd(directory: Path) -> Slapd:
    """In memory, with no logging and no limits. No index helps a search for everything."""
    with (path := directory / "all.ldif").open("w") as file:
        file.write("dn: o=glue\nobjectClass: organization\no: glue\n\n")
        file.writelines(as_ldif(site, entry) for site in SITES for entry in entries_of(site))
    print(f"  {ENTRIES:,} entries of {path.stat().st_size // ENTRIES} bytes as LDIF")
    slapd = Slapd(directory / "slapd", "sizelimit unlimited\ntimelimit unlimited")
    slapd.load(path)
    return slapd.start()


def _simulate(tokens: list[str], stack: contextlib.ExitStack):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=simulated_sites.serve, args=(tokens, theirs))
    process.start()
    stack.callback(process.join)
    stack.callback(process.kill)
    ours.recv()
    return process, ours


def _compare_listings(top: Lab, slapd: Slapd, out: Path) -> None:
    def listing(words: list[str], once_each: bytes) -> Callable[[], float]:
        def measure() -> float:
            with out.open("wb") as file:
                run = timed(lambda: subprocess.run(words, stdout=file, env=top.env, check=True))
                seconds = run()
            if (count := out.read_bytes().count(once_each)) < ENTRIES:
                raise RuntimeError(f"{words} listed only {count:,} entries")
            out.unlink()
            return seconds

        return measure

    search = slapd.search_command("o=glue", "-LLL", "-o", "ldif-wrap=no")
    by_socket = [slapd.socket_url if word == slapd.url else word for word in search]
    contenders = {
        "ldapsearch, TCP": listing(search, b"\ndn: "),
        "ldapsearch, Unix socket": listing(by_socket, b"\ndn: "),
    }
    for form, once_each in FORMS.items():
        words = f"qs sites --all {form}".split()
        contenders[" ".join(words)] = listing(words, once_each)
    medians = race(contenders, ROUNDS)
    best = min(seconds for name, seconds in medians.items() if name.startswith("ldapsearch"))
    for name in [name for name in medians if name.startswith("qs")]:
        report(f"{name} / ldapsearch", medians[name] / best, 1)


@contextlib.contextmanager
def _listing_again_and_again(top: Lab):
    script = "while qs sites --all --json; do :; done"
    loop = top.start("sh", "-c", script, stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        yield
    finally:
        os.killpg(loop.pid, signal.SIGKILL)


def _time_changes(when: str, pool: qyard.Pool, change: Callable[[int], str], rng: Random) -> None:
    """`change` returns the condition that a site's entry will then meet."""
    delays = []
    for _ in range(CHANGES):
        time.sleep(rng.uniform(0, 0.2))
        began = time.monotonic()
        condition = change(rng.getrandbits(40))
        until(lambda condition=condition: pool.sites(condition, columns=["Site"]))
        delays.append(time.monotonic() - began)
    print(f"  a change, {when}: median {statistics.median(delays):.3f} s")
    report(f"the slowest of {CHANGES}, in seconds", max(delays), 1)


def _time_real_sites(
    top: Lab, pool: qyard.Pool, directory: Path, stack: contextlib.ExitStack, rng: Random
) -> None:
    above = top
    for name in ("middle", "bottom"):
        site = stack.enter_context(contextlib.closing(Lab(directory / name)))
        site.reload(f'[upstream]\ntoken = "{above.token("--site", name)}"\n')
        above = site
    bottom = stack.enter_context(qyard.connect(site.pool))
    until(lambda: pool.sites("Depth == 2"))

    def submit(_: int) -> str:
        return f"Depth == 2 && HeldJobs == {bottom.submit(['true'], hold=True).id}"

    _time_changes("a submission to a real pool two levels down", pool, submit, rng)
