"""A batch system that is slow, refuses and misleads, and the courier who runs errands to it."""

from dataclasses import dataclass

from msgspec import convert

from qyard.model.batch_system import BatchSystem as Commands
from qyard.model.pilots import Account, Errand, ErrandAsked, PilotRecord, Row, Source, SourceState
from tests.simulation.host import DOMAIN
from tests.simulation.pilot_host import PilotHost
from tests.simulation.whole_qm import caller

PILOTS = "pilots are recorded first, and kept within their limit"
OWNER = "ann"


class Tokens:
    def __init__(self):
        self.valid = {}

    def issue(self, grant, number):
        self.valid[number] = grant.name
        return number

    def discard(self, number):
        self.valid.pop(number, None)


@dataclass
class Entry:
    mark: str
    word: str = ""  # What the system says of it, whatever its host does.
    host: PilotHost | None = None

    @property
    def standing(self):
        host = self.host
        return self.word or ("queued" if not host else "reaped" if host.is_gone else "running")


class BatchSystem:
    def __init__(self, world):
        self._world, self._rng = world, (rng := world.rng)
        time_s = rng.choice((world.weather.longest_ms // 800 + 4, 90))
        terms = {"time_s": time_s, "idle_s": 1, "most": rng.randint(1, 2)}
        self.source = source = Source(
            "abcdef", "b", "b", Commands(), 2, 4096, host=DOMAIN, is_reaping=True, **terms
        )
        self.tokens, self.hosts, self._entries, self._receipts = Tokens(), {}, {}, {}
        self._courier, self._hang_up = 0, None
        world.store.write(PilotRecord(source.id, source=source))
        world.store.write(PilotRecord(source.prefix, state=SourceState(source.id, OWNER, "", 0)))
        self.restart_courier(30)

    def running(self):
        return [one for one in self._entries.values() if one.standing == "running"]

    def restart_courier(self, duration_ms):
        if self._hang_up:
            self._hang_up()
        self._courier += 1
        self._world.timeline.after(duration_ms, self._ask, self._courier, None)

    def leftovers(self):
        if any(one.standing in ("queued", "running", "stuck") for one in self._entries.values()):
            yield "a pilot is still in the batch system"
        if not all(host.is_gone for host in self.hosts.values()) or self.tokens.valid:
            yield "a pilot or its token lives"
        if self._world.qm.yard.berths[self.source.id].fleet.live:
            yield "qm still counts on a pilot"

    def _ask(self, courier, account):
        if courier == self._courier:
            asked = ErrandAsked(self.source.id, account, 10)
            self._hang_up = self._world.request(
                lambda qm: qm.desk.errand(asked, caller(OWNER)),
                lambda answer: self._hear(courier, account, answer),
            )

    def _hear(self, courier, account, answer):
        after = self._world.timeline.after
        if not answer:
            after(300, self._ask, courier, account)
        elif not answer["errand"]:
            self._ask(courier, None)
        elif courier == self._courier:
            account = self._visit(convert(answer["errand"], Errand))
            after(self._rng.randrange(300), self._ask, courier, account)

    def _is_unlucky(self):
        return self._rng.random() < self._world.weather.mishaps

    def _visit(self, errand):
        if errand.kind == "submit":
            (mark,) = errand.marks
            self._receipts[mark] = self._receipts.get(mark) or self._submit(mark)
            return Account(errand, *self._receipts[mark])
        if self._is_unlucky():
            return Account(errand, "it cannot be reached")
        for entry in map(self._entries.get, errand.ids * (errand.kind == "cancel")):
            if entry.host:
                entry.host.signal()
            else:
                entry.word = "ended"
        listed = self._entries.items() if errand.kind == "status" else ()
        return Account(
            errand, rows=tuple(Row(n, e.mark, e.standing, e.standing) for n, e in listed)
        )

    def _submit(self, mark):
        world = self._world
        world.judge.require(mark in world.store.pilots, PILOTS, f"{mark} is not in the store")
        if not self._is_unlucky():
            return "", self._queue(Entry(mark))
        if self._rng.getrandbits(1):
            self._queue(Entry(mark))
        return "it timed out", ""

    def _queue(self, entry):
        self._entries[number := str(len(self._entries))] = entry
        live = [one for one in self._entries.values() if one.standing in ("queued", "running")]
        self._world.judge.require(len(live) <= self.source.most, PILOTS, f"{len(live)} are live")
        entry.word = "stuck" * self._is_unlucky()
        self._world.timeline.after(self._rng.choice((50, 500, 3_000)), self._start, entry)
        return number

    def _start(self, entry):
        if entry.standing == "queued":
            entry.host = PilotHost(self._world, entry.mark, self.source, OWNER)
            self.hosts[entry.mark] = entry.host
