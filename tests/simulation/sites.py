"""A site: a pool of its own that is one node of the world's, and how its guests are judged."""

import dataclasses
from functools import partial
from types import SimpleNamespace

from msgspec.structs import replace

from qyard.hosting import site
from qyard.manager.site.upstream import Upstream
from qyard.model import messages, orders, records
from qyard.scheduling.roster import Hello
from qyard.scheduling.rules import Rules
from qyard.volunteering import node
from tests.simulation.host import Host
from tests.simulation.judge import ONE_RESULT
from tests.simulation.network import UP
from tests.simulation.store import Store
from tests.simulation.timeline import Clock
from tests.simulation.whole_qm import WholeQm

_DIRECTORY = SimpleNamespace(derive=lambda _: bytes(32), fingerprint=lambda: b"site", file=str)
_SETTINGS = SimpleNamespace(
    upstream=SimpleNamespace(token="token", policy="true", users={"*": "*"}),
    access=SimpleNamespace(admins=(), banned=()),
)


class SiteQm(WholeQm):
    """With the real `Upstream`. It is also that one's carrier, and its lobby without files."""

    def __init__(self, pool):
        super().__init__(pool, pool.clock)
        pool.qm, self.token, self.address = self, pool.token, ("upstream", 0)
        self.files = SimpleNamespace(discard=id)
        self.deliver = self._session = self._handshake = None
        with self.loop.entered():
            self.upstream = Upstream(_DIRECTORY, self.engine, self.connection, _SETTINGS)
            self.upstream.lobby = self
            self.upstream.configure(_SETTINGS)

    def open(self, *_):
        pass

    def fetch(self, serial, record):
        def admit(number):
            self.upstream.step(site.Fetched(serial, replace(record, cluster=number)))

        delay_s = self._world.rng.choice((0, 0, 0.8)) * self._world.rng.random()
        numbering = partial(self.commands.number_guest, None, admit)
        self.loop.call_later(delay_s, lambda: self.loop.create_task(numbering()))

    def upload(self, result):
        self.loop.call_later(self._world.rng.random(), self.upstream.step, node.Uploaded(result))

    def register(self, tries):
        pool = self._world
        self._session, self._handshake = None, next(pool.numbers)
        pool.network.send(pool, UP, "hello", pool.above.to_qm, "hello", pool, self._handshake)

    def send(self, message):
        if (pool := self._world) and self._session:
            arrival = (pool.above.to_qm, "receive", pool, self._session, message)
            pool.network.send(pool, UP, message, *arrival)

    def welcome(self, handshake, session, epoch=0):
        if handshake == self._handshake and epoch >= self._world.epoch:
            self._handshake, self._session, self._world.epoch = None, session, epoch
            self.deliver(node.Welcomed())

    def hear(self, session, message):
        if session == self._session:
            if isinstance(message, messages.Renewal):
                lease = orders.Lease(message.sent_ms + message.lease_ms)
                self._world.above.judge.qe_heard(self._world, lease)
            self.deliver(message)

    def disowned(self, session):
        self.deliver(node.Disowned(names_session=session == self._session))


class Site:
    """To its hosts it is the world, and to the world a host."""

    name, attributes = "site", {}
    batch = standby = None
    token = SimpleNamespace(name=name, id=b"", fingerprint=b"above")

    def __init__(self, world):
        self.above, self.rng, self.timeline = world, world.rng, world.timeline
        self.numbers, self.network = world.numbers, world.network
        self.store, self.judge, self.hosts = Store(first_serial=1 << 30), Interpreter(self), []
        self.distance_ms, self.epoch, self.qm = self.rng.choice((0, 40)), 0, None
        self.rules = Rules(world.rules.lease_ms * self.rng.choice((1, 1, 10)), set_aside_ms=4_000)
        self._boot()
        SiteQm(self)
        for number in range(self.rng.choice((1, 1, 2))):
            self.hosts.append(host := Host(self, f"s{number}", 2, 4096, Licensed="true"))
            host.known_as = self.name
            host.start()

    @property
    def weather(self):
        return self.above.weather

    def hello(self, session):
        return Hello(session, self.name, b"site", is_site=True)

    def is_admitted(self):
        return True

    def connect(self, deliver):
        self.qm.deliver = deliver
        return self.qm

    def to_qm(self, method, *args):
        if self.qm:
            getattr(self.qm, method)(*args)

    def receive(self, kind, *args):
        if self.qm:
            self.qm.loop.call_soon(getattr(self.qm, kind), *args)

    def crash(self, duration_ms, *, with_its_host=False):
        if self.qm:
            self.qm.die()
            self.qm, self.epoch = None, 0
            self.timeline.after(duration_ms, SiteQm, self)
            if with_its_host:
                self.above.judge.qe_died(self)
                wall_offset_s = self.clock.wall_offset_s
                self._boot()
                self.clock.wall_offset_s = wall_offset_s

    def leftovers(self):
        if not self.qm:
            yield "the site is not back"
        elif self.qm.core.jobs.clusters or self.qm.upstream.core.phases:
            yield f"the site still holds {self.qm.upstream.core.phases}"
        if self.qm and self.qm.connection.guests():
            yield "the site still stores a guest"

    def _boot(self):
        self.clock, self.boot = Clock(self.timeline, self.rng), b"%d" % next(self.numbers)


class Interpreter:
    """Tells the world's judge what runs at the site, under the numbers that it has upstream."""

    def __init__(self, pool):
        self._judge = judge = pool.above.judge
        self._of_cluster, self._of_serial, self._twins = {}, {}, {}
        self.qe_died, self.resumed = judge.qe_died, judge.resumed

    def committed(self, record):
        if isinstance(record, records.GuestRecord) and record.cluster:
            self._of_cluster[record.cluster] = record.serial
        elif isinstance(record, records.JobRecord) and record.placement:
            self._of_serial[record.placement.serial] = self._of_cluster.get(record.cluster)

    def qe_heard(self, host, order):
        if isinstance(order, orders.Lease):  # A guest needs the site's lease too.
            order = orders.Lease(min((order.until_ms, *order.guests_until_ms)))
        self._judge.qe_heard(host, order)

    def started(self, process):
        serial = self._of_serial.get(process.serial)
        self._judge.require(serial, ONE_RESULT, f"{process.job} is not in the site's store")
        self._twins[process] = twin = dataclasses.replace(process, serial=serial)
        self._judge.started(twin)

    def ended(self, process, result):
        process.alive, twin = False, self._twins.pop(process)
        self._judge.ended(twin, result and replace(result, serial=twin.serial))
