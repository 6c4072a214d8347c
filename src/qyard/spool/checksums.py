"""A user's memory of checksums, so that an unchanged file is not read again.

It is one small file for each directory, replaced whole: that needs no lock, even on NFS.
"""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Collection
from typing import Any

from qyard.model.errors import InputError
from qyard.spool.blobs import digests_of

# A file's times stand still within one tick of its file system's clock, so a checksum is trusted
# only if the last change was a whole tick before the reading. Whole seconds suggest a coarse clock.
FINE_TICK_NS, COARSE_TICK_NS = 30_000_000, 2_100_000_000
WORTH_WAITING_BYTES = 16 << 20
MAX_DIRECTORIES = 20_000
MAX_FILES_PER_DIRECTORY = 200_000


class Checksums:
    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._tables: dict[str, dict[str, list[Any]]] = {}
        self._changed: set[str] = set()

    def of(self, path: str, algorithms: Collection[str]) -> tuple[os.stat_result, dict[str, str]]:
        folder, name = os.path.split(path)
        table = self._table(folder)
        with open(path, "rb", buffering=0) as file:  # On NFS, opening refreshes the times.
            before = os.fstat(file.fileno())
            stamp, known = table.get(name, ((), {}))
            known = known if stamp == _stamp(before) else {}
            if lacking := [algorithm for algorithm in algorithms if algorithm not in known]:
                is_settled = _is_settled(before)
                known = known | digests_of(file.fileno(), lacking)
                if _stamp(os.fstat(file.fileno())) != _stamp(before):
                    raise InputError(f"{path} changed while it was being read")
                if is_settled:
                    table[name] = [_stamp(before), known]
                    self._changed.add(folder)
        return before, known

    def forget(self, path: str) -> None:
        folder, name = os.path.split(path)
        if self._table(folder).pop(name, None):
            self._changed.add(folder)

    def save(self) -> None:
        """Nothing is lost but time if this fails."""
        with contextlib.suppress(OSError):
            for folder in self._changed:
                os.makedirs(os.path.dirname(self._directory), 0o700, exist_ok=True)
                os.makedirs(self._directory, 0o700, exist_ok=True)
                newest = list(self._tables[folder].items())[-MAX_FILES_PER_DIRECTORY:]
                scratch = f"{self._path(folder)}.{os.urandom(4).hex()}"
                with open(scratch, "w") as file:
                    file.write(json.dumps(dict(newest)))
                os.replace(scratch, self._path(folder))
            if self._changed and len(names := os.listdir(self._directory)) > MAX_DIRECTORIES:
                paths = (os.path.join(self._directory, name) for name in names)
                for path in sorted(paths, key=os.path.getmtime)[: -MAX_DIRECTORIES // 2]:
                    os.unlink(path)
        self._changed.clear()

    def _table(self, folder: str) -> dict[str, list[Any]]:
        if folder not in self._tables:
            self._tables[folder] = {}
            with (
                contextlib.suppress(OSError, ValueError, TypeError),
                open(self._path(folder)) as file,
            ):
                rows = dict(json.load(file)).items()
                self._tables[folder] = {name: [stamp, dict(known)] for name, (stamp, known) in rows}
        return self._tables[folder]

    def _path(self, folder: str) -> str:
        place = os.fsencode(f"{os.uname().nodename}:{folder}")
        return os.path.join(self._directory, hashlib.sha256(place).hexdigest()[:32])


def _stamp(status: os.stat_result) -> list[int]:
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _is_settled(status: os.stat_result) -> bool:
    tick_ns = FINE_TICK_NS if status.st_ctime_ns % 1_000_000_000 else COARSE_TICK_NS
    early_ns = status.st_ctime_ns + tick_ns - time.time_ns()
    if 0 < early_ns <= FINE_TICK_NS and status.st_size >= WORTH_WAITING_BYTES:
        time.sleep(early_ns / 1e9)
        return True
    return early_ns <= 0
