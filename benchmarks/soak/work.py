"""The user: waves of jobs through the real qs, and what the pool has of them in the end."""

import contextlib
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.soak.judge import Recorded
from benchmarks.soak.yard import LEASE_S, Yard
from qyard.host import layout
from qyard.manager.store import rows
from qyard.manager.store.sqlite import SqliteFile
from qyard.model.attempts import Result, output_file_name
from qyard.model.states import NEVER_STARTED

WAVE = 2_000
LOUD_LINES = 9_000  # Too much to ride in a result.
FIRST_CONTACT_ENDS_WITHIN_S = 60

_JOB = """run="$1 $QYARD_NODE $$"; echo begin $run $PPID >> "$0"; echo $QYARD_NODE $$
%s
echo end $run >> "$0"
"""
_LIVE = 'for _ in $(seq %d); do sleep %g; echo alive $run >> "$0"; done'


class Kind(NamedTuple):
    count: int  # In a wave.
    script: str
    options: tuple[str, ...] = ()


KINDS = {
    # It outlasts a lease, but only once: on nodes that are lost so often it might never end.
    "long": Kind(1, f'if mkdir "$1" 2> /dev/null; then {_LIVE % (LEASE_S * 1.25, 1)}; fi'),
    "slow": Kind(9, _LIVE % (8, 0.25)),
    "loud": Kind(20, f"seq {LOUD_LINES}"),
    "files": Kind(20, 'echo $QYARD_NODE $$ | cat given - > "$1"', ("--input", "given")),
    "quick": Kind(WAVE - 50, ""),
}


class Work:
    def __init__(self, yard: Yard, waves: int) -> None:
        self.total, self.submitted = waves * WAVE, 0
        self.clusters: dict[str, int] = {}  # By batch.
        self.waiters: list[subprocess.Popen[bytes]] = []
        self._yard = yard
        (yard.lab.cwd / "given").write_text("given ")

    @property
    def progress(self) -> float:
        return self._yard.trace.ends / self.total

    @property
    def is_short(self) -> bool:
        return self.submitted - self._yard.trace.ends < 1.5 * WAVE

    def see_through(self, wave: int, rng: Random) -> None:
        batches = [f"{kind}.{wave}" for kind in KINDS]
        for batch, (count, script, options) in zip(batches, KINDS.values(), strict=True):
            command = ("sh", "-c", _JOB % script, self._yard.trace.path, f"{batch}.{{}}")
            words = ("submit", "--key", batch, "--array", f"0-{count - 1}", *options)
            if rng.random() < 0.2:
                self._interrupt(self._start(*words, "--", *command), rng.uniform(0.1, 1))
            if (answer := self._insist(*words, "--", *command)) is None:
                return
            self.clusters[batch] = int(answer)
        if self._insist("wait", *(self.clusters[batch] for batch in batches)) is not None:
            for batch in batches:
                self._yard.trace.write("waited", batch)

    def recorded(self) -> dict[str, Recorded]:
        """Read from the files, once qm has stopped."""
        path = str(self._yard.lab.pool / "store.sqlite")
        with contextlib.closing(SqliteFile.untouched(path)) as store:
            return dict(job for batch in self.clusters for job in self._recorded(store, batch))

    def _recorded(self, store: SqliteFile, batch: str) -> Iterator[tuple[str, Recorded]]:
        results: list[list[Result]] = [[] for _ in range(KINDS[batch.partition(".")[0]].count)]
        query = "SELECT proc, record FROM results WHERE cluster = ?"
        for proc, record in store.execute(query, [self.clusters[batch]]):
            results[proc].append(rows.result(record))
        for proc, own in enumerate(results):
            job = f"{batch}.{proc}"
            marks = [self._mark(job, result) for result in own if result.succeeded]
            yield job, Recorded(sum(result.outcome not in NEVER_STARTED for result in own), marks)

    def _mark(self, job: str, result: Result) -> str:
        """The first line of its output, if the rest and its file are as that run left them."""
        lab, (kept, _) = self._yard.lab, result.kept
        if isinstance(kept, int):
            kept = _read(lab.pool / layout.OUTPUT / output_file_name(result.serial, 0))
        mark, *rest = kept.decode().splitlines() or [""]
        if rest != [str(n + 1) for n in range(LOUD_LINES * job.startswith("loud"))]:
            return f"{mark} with {len(rest)} more lines"
        if job.startswith("files") and (text := _read(lab.cwd / job)) != f"given {mark}\n".encode():
            return f"{mark} with the file {text!r}"
        return mark

    def _start(self, *words: object) -> subprocess.Popen[bytes]:
        yard = self._yard
        return yard.lab.start("qs", *words, prefix=yard.desk.prefix, env={"QYARD_POOL": yard.token})

    def _interrupt(self, qs: subprocess.Popen[bytes], after_s: float) -> None:
        self._yard.pause(after_s)
        self._yard.faults["kill qs submit"] += qs.poll() is None
        qs.kill()
        qs.communicate()

    def _insist(self, *words: object) -> bytes | None:
        """Repeats a command that was killed, or that found no manager at its start."""
        while self._yard.pause(0):
            qs, began = self._start(*words), time.monotonic()
            waiters = self.waiters if words[0] == "wait" else []
            waiters.append(qs)
            out, err = qs.communicate()
            waiters.remove(qs)
            if qs.returncode == 0:
                return out
            is_early = time.monotonic() - began < FIRST_CONTACT_ENDS_WITHIN_S
            if qs.returncode > 0 and not (is_early and b"does not answer:" in err):
                if self._yard.pause(0):
                    self._yard.findings.append(f"qs {words[:3]} failed: {err.decode()}")
                break
        return None


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""
