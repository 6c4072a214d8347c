"""Reading a whole grid's GLUE 2 into ads, beside ldapsearch's merely printing it."""

import contextlib
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.rig import QS
from qyard.grid.glue.writing import ROOT_ENTRY, Writer
from tests.live.slapd import Slapd, has_slapd

SITES, ENTRIES_PER_SITE = 200, 900


def reading(directory: Path) -> None:
    """180,000 GLUE 2 entries of 200 sites, from a file and from slapd"""
    if not has_slapd():
        print("  skipped: it needs slapd, ldap-utils and glue-schema")
        return
    whole, tenth = _write(directory / "whole", SITES), _write(directory / "tenth", SITES // 10)
    with contextlib.closing(Slapd(directory)) as server:
        server.load(whole)
        server.start()
        peer_s = _measure("ldapsearch", server.search_command("o=glue", "-E", "pr=500/noprompt"))
        for name, source in {"slapd": server.url, "file": whole, "a tenth of it": tenth}.items():
            seconds = _measure(f"qs, {name}", [QS, "sites", "--from", str(source), "--json"])
            print(f"  {'':<28} {seconds / peer_s:7.1f} times ldapsearch")


def _write(path: Path, sites: int) -> Path:
    writer = Writer(time.time(), is_of_pool=True)
    with path.open("w") as file:
        file.write(ROOT_ENTRY)
        for site in range(sites):
            each = {"Site": f"site{site}", "Age": 1, "Cpus": 64, "FreeCpus": site % 64}
            file.write(writer.ldif({"Kind": "site", "Name": f"site{site}", **each}))
            for node in range(ENTRIES_PER_SITE - 4):  # A site is four entries.
                file.write(
                    writer.ldif({"Kind": "node", "Name": f"n{node}", "Memory": 4096, **each})
                )
    return path


def _measure(name: str, command: list[str]) -> float:
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:  # Its rusage would begin with the peak of this process.
        with contextlib.suppress(psutil.Error):
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
        time.sleep(0.02)
    seconds = time.perf_counter() - began
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    print(f"  {name:<28} {seconds:7.3f} s  at most {peak >> 20} MiB")
    return seconds
