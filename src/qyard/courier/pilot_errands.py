"""Does the pool's errands at batch systems, with a thread for each source of pilots."""

import os
import threading
from functools import partial

import msgspec

from qyard.client.connection import Connection
from qyard.client.personal import home_directory
from qyard.courier.threads import REST_S, start_vital
from qyard.courier.understudy import Understudy
from qyard.host import layout
from qyard.model.errors import QyardError
from qyard.model.pilots import Account, Errand, Source

POLL_S = 5
_TASK = "look after pilots"


class PilotErrands:
    def __init__(self, connection: Connection, understudy: Understudy) -> None:
        self._understudy, self._lock = understudy, threading.Lock()
        self._connection, self._stop = connection, threading.Event()
        # Each is set when the source is ours no more.
        self._tended: dict[str, threading.Event] = {}

    @property
    def is_at_work(self) -> bool:
        return bool(self._tended)

    def __enter__(self) -> None:
        start_vital(_TASK, self._watch)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._stop.set()
            self._understudy.dismiss("pilots")

    def _watch(self) -> None:
        declined: set[str] = set()
        while not self._stop.is_set():
            asked = {"known": [*self._tended], "declined": [*declined], "timeout_s": POLL_S}
            try:
                answer = self._connection.call("pilot_sources", asked, POLL_S)
            except QyardError:
                self._stop.wait(REST_S)
                continue
            for gone in self._tended.keys() - answer["tended"]:
                self._tended.pop(gone).set()
            declined &= set(answer["declined"])
            for source in msgspec.convert(answer["new"], list[Source]):
                # Another host with the same home can take over. One with only the same path cannot.
                place = os.path.join(home_directory(), layout.PILOTS, source.prefix)
                if source.host == os.uname().nodename or os.path.isdir(place):
                    over = self._tended[source.id] = threading.Event()
                    start_vital(_TASK, partial(self._tend, source, over))
                else:
                    declined.add(source.id)
            with self._lock:
                if self._tended and not self._stop.is_set():
                    self._understudy.engage("pilots")
                else:
                    self._understudy.dismiss("pilots")

    def _tend(self, source: Source, over: threading.Event) -> None:
        from qyard.client.pilots.batch_site import BatchSite

        site = BatchSite(source)
        account: Account | None = None
        while not (self._stop.is_set() or over.is_set()):
            asked = {"source": source.id, "account": msgspec.to_builtins(account)}
            try:
                answer = self._connection.call(
                    "pilot_errand", asked | {"timeout_s": POLL_S}, POLL_S
                )
            except QyardError:
                over.wait(REST_S)
                continue
            errand = msgspec.convert(answer["errand"], Errand | None)
            account = site.perform(errand) if errand else None
            if answer["is_over"]:
                return site.forget()
            if errand is None:
                over.wait(REST_S)
        return None
