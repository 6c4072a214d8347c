"""Follows the files of ads that this site publishes."""

import asyncio
import contextlib
import glob
import logging
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator

from qyard.classad import Ad
from qyard.gazetteer.entries import key_of
from qyard.gazetteer.section import Section
from qyard.manager.pacing import Turns
from qyard.model.errors import InputError

LOOK_PERIOD_S = 0.2
SETTLE_S = 0.05  # A file is read once it has not changed for this long.
MAX_FILES = 1_000

_Mark = tuple[int, ...]
log = logging.getLogger(__name__)


class Publishing:
    def __init__(self, root: str, own: Section, on_change: Callable[[], None]) -> None:
        self.has_read = asyncio.Event()
        self._root, self._own, self._on_change = root, own, on_change
        self._patterns: tuple[str, ...] = ()
        self._marks: dict[str, _Mark] | None = None
        self._ads: dict[str, list[Ad]] = {}  # By file, as it last was without a fault.
        self._written: dict[str, Ad] = {}
        self._configured = asyncio.Event()

    def configure(self, patterns: tuple[str, ...]) -> None:
        self._patterns = patterns
        self._configured.set()

    async def run(self) -> None:
        while True:
            if self._configured.is_set():
                self._configured.clear()
                self._marks = None
            marks = await asyncio.to_thread(self._look) if self._patterns else {}
            if marks != self._marks:
                await self._follow(marks)
            self.has_read.set()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LOOK_PERIOD_S if self._patterns else None):
                    await self._configured.wait()

    async def _follow(self, marks: dict[str, _Mark]) -> None:
        known, later = self._marks or {}, marks
        if self._marks is not None:
            await asyncio.sleep(SETTLE_S)
            later = await asyncio.to_thread(self._look)
        settled = {path: mark for path, mark in marks.items() if later.get(path) == mark}
        for path in self._ads.keys() - marks.keys() - later.keys():
            del self._ads[path]
        for path, mark in settled.items():
            if known.get(path) != mark:
                await self._read(path, mark)
        self._marks = {path: known[path] for path in later if path in known} | settled
        await Turns().finish(self._write())
        self._on_change()

    async def _read(self, path: str, mark: _Mark) -> None:
        from qyard.formats.published import read_published

        if not mark:
            log.warning("there is no file %s to publish", path)
            self._ads.pop(path, None)
            return
        try:
            self._ads[path] = await asyncio.to_thread(read_published, path)
        except InputError as error:
            log.error("%s: %s", "kept the old ads" if path in self._ads else "not published", error)

    def _look(self) -> dict[str, _Mark]:
        """An empty mark is for a file that is named in full, and is not there."""
        marks: dict[str, _Mark] = {}
        for pattern in self._patterns:
            named = os.path.join(self._root, pattern)
            found = [named]
            if glob.escape(pattern) != pattern and not os.path.exists(named):
                matches = sorted(glob.glob(pattern, root_dir=self._root))
                found = [os.path.join(self._root, one) for one in matches if one[-1] != "~"]
            for path in found[:MAX_FILES]:
                if (mark := _mark_of(path)) or path == named:
                    marks[path] = mark
        return marks

    def _write(self) -> Iterator[None]:
        wanted, repeats = dict[str, Ad](), Counter[tuple[str, str]]()
        for ad in (ad for path in sorted(self._ads) for ad in self._ads[path]):
            identity = ad["Kind"], ad["Name"]
            wanted[key_of(*identity, repeats[identity])] = ad
            repeats[identity] += 1
            yield
        for key in self._written.keys() - wanted.keys():
            self._own.write(key, None)
            yield
        for key, ad in wanted.items():
            if self._written.get(key) is not ad:
                self._own.write(key, ad)
                yield
        self._written = wanted


def _mark_of(path: str) -> _Mark:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    is_file = stat.S_ISREG(status.st_mode)
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) * is_file
