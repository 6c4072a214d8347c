"""Writes jobs' event logs, on a thread of its own so that no large delivery keeps them waiting."""

import logging
import os
import threading
from collections.abc import Mapping

import msgspec

from qyard.client.connection import Connection, Json
from qyard.courier.log_file import HalfWrittenError, append_once, size_of
from qyard.courier.threads import REST_S, start_vital
from qyard.formats.condor.event_log import event_text
from qyard.model.errors import QyardError
from qyard.model.events import LogPage
from qyard.model.ranges import RangeSet
from qyard.model.text import native

POLL_S = 2
GATHER_S = 0.02  # So that a busy array's events share their commits, unless there are plenty.
PLENTY = 500

log = logging.getLogger(__name__)


class LogWriter:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._stop = connection, threading.Event()
        self._writing = threading.Lock()

    @property
    def is_at_work(self) -> bool:
        return self._writing.locked()

    def __enter__(self) -> None:
        start_vital("write event logs", self._run)

    def __exit__(self, *exception: object) -> None:
        with self._writing:
            self._stop.set()

    def _run(self) -> None:
        while not self._stop.is_set():
            self._stop.wait(self._write_next())

    def _write_next(self) -> float:
        """Returns how long to rest."""
        try:
            body = self._connection.fetch("events", {"timeout_s": POLL_S}, POLL_S).body
            pages = msgspec.json.decode(body, type=dict[str, list[LogPage]])["pages"]
            with self._writing:
                if pages and not self._stop.is_set():
                    self._write(pages)
        except QyardError:
            return REST_S
        count = sum(len(RangeSet(bounds)) for page in pages for _, bounds in page.events)
        return GATHER_S * (count < PLENTY and not any(page.is_awaited for page in pages))

    def _write(self, pages: list[LogPage]) -> None:
        beginnings = [
            _named(page) | {"sizes": {jobs[0]: size_of(_path(p)) for p, jobs in page.paths}}
            for page in pages
        ]
        answer = self._connection.call("writing", {"pages": beginnings}, POLL_S)
        receipts = [
            _write_page(page, {int(proc): size for proc, size in sizes.items()})
            for page, sizes in zip(pages, answer["sizes"], strict=True)
            if sizes is not None
        ]
        self._connection.call("written", {"pages": receipts}, POLL_S)


def _write_page(page: LogPage, sizes: Mapping[int, int]) -> Json:
    texts: dict[str, list[bytes]] = {path: [] for path, _ in page.paths}
    of_job = {proc: texts[path] for path, jobs in page.paths for proc in jobs}
    for event, bounds in page.events:
        for proc in RangeSet(bounds):
            of_job[proc].append(native(event_text(event, page.cluster, proc, page.notes.get(proc))))
    failed, problem, is_unsure = [], "", False
    for name, jobs in page.paths:
        path, since = _path(name), sizes[jobs[0]]
        try:
            if path != os.devnull:
                append_once(path, texts[name], since, page.umask)
        except OSError as error:
            failed += jobs
            problem = problem or f"cannot write {path}: {error.strerror}"
            is_unsure |= isinstance(error, HalfWrittenError)
            is_unsure |= page.is_begun and size_of(path) > since
    if problem:
        log.warning("%s", problem)
    return _named(page) | {"failed": failed, "problem": problem, "is_unsure": is_unsure}


def _named(page: LogPage) -> Json:
    return {"cluster": page.cluster, "ticket": page.ticket}


def _path(name: str) -> str:
    return os.fsdecode(native(name))
