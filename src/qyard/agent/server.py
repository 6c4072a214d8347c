"""qe's shell: one loop around the ledger, the runners and the socket that qd finds it by."""

import logging
import os
import select
import signal
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from qyard.agent.crew import DISK_FULL, Crew
from qyard.agent.fences import Fences
from qyard.agent.marks import replace_mark
from qyard.agent.peer import Peer
from qyard.host import daemon, layout
from qyard.host.accounts import import_ahead
from qyard.host.clock import boot_ms
from qyard.host.disk import has_room
from qyard.host.files import read_if_present, remove_if_present, write_durably
from qyard.host.state_dir import Post
from qyard.model import foreign, orders
from qyard.model.attempts import Result
from qyard.model.messages import Visit
from qyard.runner import kept_output, processes
from qyard.volunteering import ledger

if TYPE_CHECKING:
    from qyard.agent.warrants import Warrants

EXIT_ALONE_AFTER_MS = 600_000
# epoll's own clock stands still while the host is suspended, and the lease's does not.
LONGEST_SLEEP_WITH_JOBS_MS = 1_000
LONGEST_SLEEP_MS = 60_000

_decode = foreign.reader(orders.ToAgent)
log = logging.getLogger(__name__)


def serve(directory: str) -> None:
    daemon.begin("qe")
    daemon.lift_open_files()
    os.umask(0o022)  # Runners read their cgroups, and nobody else may write there.
    post = Post(directory, "qe")
    post.occupy()
    Agent(post).run()
    post.vacate()


class Agent:
    def __init__(self, post: Post) -> None:
        daemon.adopt_orphans()
        self._post = post
        self._saved_path = os.path.join(post.directory, "results.msgpack")
        self._fences = Fences(post.directory)  # First, since it thaws what was left frozen.
        mark = replace_mark(os.path.join(post.directory, "qe.mark"))
        self._output_dir = output_dir = os.path.join(post.directory, layout.OUTPUT)
        os.makedirs(output_dir, 0o700, exist_ok=True)
        # The file stays until the next exit: to report a result twice is harmless.
        saved = read_if_present(self._saved_path)
        results = msgspec.msgpack.decode(saved, type=list[Result]) if saved else []
        results += kept_output.salvage(output_dir, {result.serial for result in results})
        self._ledger = ledger.Ledger(f"{mark:x}", results)

        self._poller = select.epoll()
        self._crew = Crew(self._poller, output_dir, mark, self._fences)
        self._warrants: Warrants | None = None
        self._capacity: orders.Capacity | None = None  # As qd was last told.
        self._has_met_qd = self._has_met_later_qd = False
        handled = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        self._signals, _ = processes.wake_on_signals(*handled)
        self._listener = post.listen()
        for source in (self._signals, self._listener):
            self._poller.register(source, select.EPOLLIN)
        self._qd: Peer | None = None
        self._needed_at_ms = self._tended_at_ms = boot_ms()
        self._exiting = False
        post.announce_ready()

    def run(self) -> None:
        while self._ledger.running or not self._exiting:
            now_ms = boot_ms()
            is_watchful = self._ledger.running or self._crew.lacks_room
            longest_ms = LONGEST_SLEEP_WITH_JOBS_MS if is_watchful else LONGEST_SLEEP_MS
            tend_at_ms = min(
                self._tended_at_ms + longest_ms, self._crew.due_ms, self._fences.due_ms
            )
            wake_at_ms = min(tend_at_ms, self._ledger.wake_at_ms() or tend_at_ms)
            for descriptor, _ in self._poller.poll(max(0, wake_at_ms - now_ms) / 1000):
                self._serve(descriptor)
            if (now_ms := boot_ms()) >= wake_at_ms:
                self._tend(now_ms)
        self._listener.close()
        if self._ledger.results and not self._post.is_abolished():
            results = list(self._ledger.results.values())
            self._post.reserve.release()
            write_durably(self._saved_path, msgspec.msgpack.encode(results))
        else:
            remove_if_present(self._saved_path)
        self._crew.disband()
        self._fences.close()

    def _serve(self, descriptor: int) -> None:
        if self._qd and descriptor == self._qd.descriptor:
            for payload in self._qd.serve():
                self._obey(payload)
            if not self._qd.is_open:
                self._qd = None
                if self._crew.terms.is_pilot:
                    self._exit()
        elif descriptor == self._signals:
            is_told = {signal.SIGTERM, signal.SIGINT} & set(os.read(descriptor, 4096))
            if is_told and self._qd and self._crew.terms.is_pilot:
                self._qd.send(orders.Dismissed())  # It has goodbyes to say, and we stay for them.
            elif is_told:
                self._exit()
            self._tend(boot_ms())
        elif descriptor == self._listener.fileno():
            self._attach()
        else:
            for result in self._crew.serve(descriptor, boot_ms()):
                self._finish(result)

    def _attach(self) -> None:
        # What the last qd sent and we have not read must not arrive after the inventory.
        if self._qd:
            self._qd.close()
        self._qd = Peer(self._listener.accept()[0], self._poller)
        # The first qd settles for good whether this is a shared node. Another kind is told so.
        charter_path = os.path.join(self._post.directory, layout.CHARTER)
        if (self._warrants or not self._has_met_qd) and os.path.exists(charter_path):
            self._adopt_charter(charter_path)
        self._has_met_qd = True
        self._step(ledger.Attached())

    def _adopt_charter(self, path: str) -> None:
        from qyard.agent import warrants
        from qyard.agent.quarters import Quarters

        charter = warrants.read_charter(path)
        if self._warrants and self._crew.quarters:
            self._warrants.trust(charter)
            self._crew.quarters.charter = charter
            return
        import_ahead()
        self._warrants = warrants.Warrants(charter, self._ledger.incarnation)
        self._crew.quarters = Quarters(self._output_dir, charter)
        lost = self._crew.quarters.salvage(self._ledger.results, self._crew.terms.max_output_bytes)
        self._step(ledger.Salvaged(tuple(lost)))

    def _obey(self, payload: bytes) -> None:
        order: orders.ToAgent | None = _decode(payload)
        match order:
            case None:
                if not self._has_met_later_qd:
                    log.warning("ignoring orders that cannot be read; qd may be a later version")
                self._has_met_later_qd = True
            case orders.Exit():
                self._exit()
            case orders.Start() if self._exiting:
                pass
            case orders.Start() if self._warrants:
                start, unwarranted = self._warrants.honour(order)
                self._step(start)
                if unwarranted:
                    self._step(ledger.Unwarranted(unwarranted))
            case orders.Warrant(signed):
                if self._warrants and isinstance(visit := self._warrants.open(signed), Visit):
                    self._crew.visit(visit)
            case Visit():
                if not self._warrants:  # On a shared node only the signed one counts.
                    self._crew.visit(order)
            case orders.Fencing():
                self._fences.configure(order, always=bool(self._warrants))
                self._capacity = None
                self._tell_capacity()
            case orders.Terms():
                self._crew.terms = replace(order, directory=self._post.directory)
                self._step(order)
            case orders.Forget(serials) if self._crew.quarters:
                self._crew.quarters.take_back(self._ledger.results.keys() & serials)
                self._step(order)
            case _:
                self._step(order)

    def _finish(self, result: Result) -> None:
        self._step(ledger.Finished(result))
        if self._crew.quarters and not result.has_files:
            self._crew.quarters.take_back([result.serial])

    def _tell_capacity(self) -> None:
        if (capacity := self._fences.capacity) and not capacity.offline and self._crew.lacks_room:
            capacity = replace(capacity, offline=DISK_FULL)
        if self._qd and capacity != self._capacity:
            self._capacity = capacity
            self._qd.send(capacity)

    def _tend(self, now_ms: int) -> None:
        self._tended_at_ms = now_ms
        for result in self._crew.tend(now_ms):
            self._finish(result)
        self._step(ledger.Ticked())
        self._fences.tend(now_ms)
        self._crew.lacks_room = self._crew.lacks_room and not has_room(self._output_dir)
        self._tell_capacity()
        if self._qd and self._crew.uses:
            self._qd.send(orders.Uses(tuple(self._crew.uses.values())))
            self._crew.uses.clear()
        if self._qd or self._ledger.running:
            self._needed_at_ms = now_ms
        elif now_ms - self._needed_at_ms > EXIT_ALONE_AFTER_MS:
            self._exit()

    def _exit(self) -> None:
        self._exiting = True
        self._step(orders.Vacate(now=True))

    def _step(self, event: ledger.Event) -> None:
        now_ms = boot_ms()
        for effect in self._ledger.step(event, now_ms):
            match effect:
                case ledger.Spawn(attempt, template):
                    self._crew.start(attempt, template, now_ms)
                case ledger.Terminate(serial, fate):
                    self._crew.terminate(serial, fate, now_ms)
                case ledger.Freeze(serial, frozen):
                    self._crew.freeze(serial, frozen)
                case ledger.Kill(serial):
                    self._crew.kill(serial)
                case orders.Inventory() if self._qd:
                    self._qd.send(replace(effect, is_shared=bool(self._warrants)))
                case _ if self._qd:
                    self._qd.send(effect)
