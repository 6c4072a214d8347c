"""Sections on disk, so that a qm that starts again shows what it knew, and asks only for the rest.

They are a cache: what is lost or damaged is sent again. A file's date is when it was vouched for.
"""

import asyncio
import contextlib
import hashlib
import logging
import os
import time
from collections.abc import AsyncIterator

import msgspec

from qyard.gazetteer.holdings import Holdings
from qyard.gazetteer.limits import BATCH_BYTES, UnfitError
from qyard.gazetteer.packing import pack, unpack
from qyard.gazetteer.section import Section
from qyard.host.clock import boot_ms
from qyard.host.files import read_if_present, remove_if_present
from qyard.manager.pacing import Turns
from qyard.model.bulletins import Cursor

SAVE_PERIOD_MS = 300_000  # Sooner if entries have come or gone.
DATE_PERIOD_MS = 10_000
REST_FACTOR = 9  # Saving takes at most a tenth of the time.

_decode = msgspec.msgpack.Decoder(list[bytes]).decode
log = logging.getLogger(__name__)


class _Saved(msgspec.Struct):
    cursor: Cursor
    turnover: int
    at_ms: int
    vouched_ms: int


class Snapshots:
    def __init__(self, folder: str, holdings: Holdings) -> None:
        self._folder, self._holdings = folder, holdings
        self._saved: dict[str, _Saved] = {}
        self._has_warned = False

    async def load(self) -> AsyncIterator[tuple[str, Section]]:
        turns, names = Turns(), list[str]()
        with contextlib.suppress(OSError):
            names = await asyncio.to_thread(os.listdir, self._folder)
        for name in names:
            file = os.path.join(self._folder, name)
            try:
                data, age_ms = await asyncio.to_thread(_read, file)
                path, section = await _rebuild(data, boot_ms() - age_ms, turns)
                if file != self._file(path):
                    raise UnfitError("it is unfinished")
            except (OSError, msgspec.DecodeError, UnfitError) as error:
                log.warning("dropping %s: %s", file, error)
                with contextlib.suppress(OSError):
                    os.unlink(file)
            else:
                self._note(path, section)
                yield path, section

    async def save(self, *, with_own: bool, is_last: bool = False) -> None:
        sections = {path: one for path, one in self._holdings.sections() if path or with_own}
        try:
            for path in self._saved.keys() - sections.keys():
                await asyncio.to_thread(remove_if_present, self._file(path))
                del self._saved[path]
            for path, section in sections.items():
                began_s = time.thread_time()
                if section.version == section.exact and await self._save(path, section, is_last):
                    await asyncio.sleep(
                        (time.thread_time() - began_s) * REST_FACTOR * (not is_last)
                    )
        except OSError as error:
            if not self._has_warned:
                log.warning("cannot keep the directory of sites in %s: %s", self._folder, error)
            self._has_warned = True

    async def _save(self, path: str, section: Section, is_last: bool) -> bool:
        saved = self._saved.get(path)
        if saved and saved.cursor == section.cursor:
            if section.vouched_ms - saved.vouched_ms > DATE_PERIOD_MS * (not is_last):
                saved.vouched_ms = section.vouched_ms
                await asyncio.to_thread(_date, self._file(path), saved.vouched_ms)
            return False
        is_recent = saved and not is_last and boot_ms() < saved.at_ms + SAVE_PERIOD_MS
        members = section.epoch, section.turnover
        if saved and is_recent and (saved.cursor.epoch, saved.turnover) == members:
            return False
        pieces, since = list[bytes](), Cursor(section.epoch)
        while not pieces or since.version < section.version:
            await asyncio.sleep(0)
            update = section.update_for(path, since, 0, BATCH_BYTES)
            pieces.append(pack([update]))
            since = Cursor(section.epoch, update.upto)
        if section.version == section.exact:
            data, vouched_ms = msgspec.msgpack.encode(pieces), section.vouched_ms
            # Until it is written, the file has no claim to later dates.
            saved, cursor = self._note(path, section), section.cursor
            saved.cursor = Cursor(section.epoch, -1)
            await asyncio.to_thread(_write, self._file(path), data, vouched_ms)
            saved.cursor = cursor
        return True

    def _note(self, path: str, section: Section) -> _Saved:
        self._saved[path] = _Saved(section.cursor, section.turnover, boot_ms(), section.vouched_ms)
        return self._saved[path]

    def _file(self, path: str) -> str:
        return os.path.join(self._folder, hashlib.sha256(path.encode()).hexdigest()[:32])


async def _rebuild(data: bytes, vouched_ms: int, turns: Turns) -> tuple[str, Section]:
    section, pieces = None, _decode(data)
    for place, piece in enumerate(pieces, 1):
        for update in unpack(piece) or ():
            section = section or Section(update.held.epoch, vouched_ms)
            section.floor = max(section.floor, update.floor)
            if section.apply(update) and place == len(pieces):
                return update.path, section
        await turns.pause_if_due()
    raise UnfitError("it is damaged")


def _read(file: str) -> tuple[bytes, int]:
    age_s = max(0.0, time.time() - os.stat(file).st_mtime)
    return read_if_present(file) or b"", int(age_s * 1000)


def _write(file: str, data: bytes, vouched_ms: int) -> None:
    os.makedirs(os.path.dirname(file), 0o700, exist_ok=True)
    with open(scratch := f"{file}.new", "wb") as stream:
        stream.write(data)
    _date(scratch, vouched_ms)
    os.replace(scratch, file)


def _date(file: str, vouched_ms: int) -> None:
    at_s = time.time() - (boot_ms() - vouched_ms) / 1000
    with contextlib.suppress(FileNotFoundError):
        os.utime(file, (at_s, at_s))
