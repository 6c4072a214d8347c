"""Simulated pools in a tree: the real cores of qm, of sites, of qd and of qe."""

from collections import defaultdict
from functools import partial
from itertools import count
from random import Random

from msgspec.structs import replace

from qyard.hosting import guests, site
from qyard.hosting.terms import Hospitality
from qyard.model import messages
from qyard.model.ranges import RangeSet
from qyard.model.records import GuestRecord, SubmissionRecord
from qyard.model.spec import JobSpec, Part, Submission
from qyard.model.states import LIVE
from qyard.model.transfer import Transfer
from qyard.scheduling import manager
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.effects import Send
from qyard.scheduling.roster import Hello
from qyard.scheduling.rules import Rules
from qyard.volunteering import node
from tests.simulation.host import Host
from tests.simulation.network import DOWN, UP, Network
from tests.simulation.qm import Qm
from tests.simulation.store import Store
from tests.simulation.timeline import Alarm, Clock, Timeline
from tests.simulation.weather import CALM

FIRST_NUMBERS = 100_000  # Each pool has a range of its own, so that jobs are told apart.


class Witness:
    """Sees every process, and that no job has two at once."""

    def __init__(self, timeline):
        self.runs, self._timeline = defaultdict(list), timeline

    def started(self, process):
        assert not any(run.alive for run in self.runs[process.job]), f"{process.job} runs twice"
        self.runs[process.job].append(process)

    def ended(self, process, result):
        process.alive, process.result, process.ended_ms = False, result, self._timeline.now

    def committed(self, *_):
        pass

    qe_heard = qe_died = resumed = committed


class SiteStore(Store):
    def __init__(self, first):
        super().__init__()
        self.guests, self.lease_until_ms, self._next_serial = {}, 0, first

    def write(self, record):
        if isinstance(record, int):
            self.lease_until_ms = record
        elif isinstance(record, GuestRecord) and record.cluster:
            self.guests[record.serial] = record
        elif isinstance(record, GuestRecord):
            del self.guests[record.serial]
        super().write(record)


class SiteQm(Qm):
    """It does for the site's core what `qyard.manager.site.upstream` does."""

    def __init__(self, pool):
        super().__init__(pool)
        self.clock, self._pool, store = pool.clock, pool, pool.store
        self.core = manager.Manager(pool.rules, store.recover(), pool.rng, self.clock.now_ms())
        self.last_number = max(store.submissions, default=pool.first_number)
        self._session = self._handshake = self._stored_ms = None
        self._site_alarm = Alarm(pool.timeline, self._after, self._tick_site)
        past = (store.guests.values(), store.lease_until_ms, ())
        self.site = site.Site(self.core, pool.terms, *past, pool.rng)
        self.advance(pool.terms)

    def hello(self, host, handshake):
        self._sessions[session := next(self._pool.numbers)] = host, handshake
        self.step(Hello(session, host.name, host.name.encode(), is_site=isinstance(host, Pool)))

    def step(self, event):
        self._step_pool(event)
        self._alarm.set(self._pool.rng.getrandbits(1))

    def welcome(self, handshake, session):
        if handshake == self._handshake:
            self._handshake, self._session = None, session
            self.advance(node.Welcomed())

    def hear(self, session, message):
        if session == self._session:
            self.advance(message)

    def disowned(self, session):
        self.advance(node.Disowned(names_session=session == self._session))

    def advance(self, event):
        with self._one_commit():
            deeds = self.site.advance(event, self.clock.now_ms())
            until_ms = self.site.guests.lease_until_ms or 0
            if until_ms != self._stored_ms and self.site.guests.by_cluster:
                self._stored_ms = until_ms
                self._when_durable([until_ms])
            for deed in deeds:
                self._do(deed)
        if not isinstance(event, node.Ticked) or deeds:
            self._site_alarm.set(self._pool.rng.getrandbits(1))

    def _one_commit(self):
        return _Batch(self)

    def _step_pool(self, event):
        with self._one_commit():
            self._when_durable(effects := self.core.step(event, self.clock.now_ms()))
            self.advance(site.Observed(event, effects))

    def _tick(self):
        self._step_pool(manager.Ticked(self.clock.wall_s()))
        if (at_ms := self.core.wake_at_ms()) is not None:
            self._alarm.set(self.clock.ms_until(at_ms))

    def _tick_site(self):
        self.advance(node.Ticked(self.clock.wall_s()))
        self._site_alarm.set(self.clock.ms_until(self.site.wake_at_ms()))

    def _do(self, deed):
        pool, upstream = self._pool, self._pool.upstream
        if isinstance(deed, GuestRecord | Send):
            self._when_durable([deed])
        elif isinstance(deed, guests.Fetch):
            self._after(pool.rng.randint(*pool.fetch_ms), self._number, deed)
        elif isinstance(deed, node.Upload):
            self._after(pool.rng.randrange(500), self.advance, node.Uploaded(deed.result))
        elif isinstance(deed, manager.Event):
            self.step(deed)
        elif isinstance(deed, node.Register) and upstream:
            self._session, self._handshake = None, next(pool.numbers)
            upstream.network.send(pool, UP, "hello", upstream.to_qm, "hello", pool, self._handshake)
        elif isinstance(deed, messages.ToManager) and self._session:
            arrival = (upstream.to_qm, "receive", pool, self._session, deed)
            self._when_durable([partial(upstream.network.send, pool, UP, deed, *arrival)])

    def _number(self, fetch):
        self.last_number += 1
        self.advance(site.Fetched(fetch.serial, replace(fetch.record, cluster=self.last_number)))

    def _perform(self, deed):
        if not isinstance(deed, Send) or deed.session in self._sessions:
            super()._perform(deed)


class _Batch:
    """As in qm, no commit begins in the middle of one event's consequences."""

    def __init__(self, qm):
        self._qm = qm

    def __enter__(self):
        self._is_outermost = self._qm._committing is None
        if self._is_outermost:
            self._qm._committing = []

    def __exit__(self, *_):
        if self._is_outermost:
            gathered, self._qm._committing, self._qm._gathered = self._qm._gathered, None, []
            self._qm._when_durable(gathered)


class Pool:
    """To its hosts it is the world, and to its upstream a host."""

    def __init__(self, grid, name, upstream, distance_ms, terms, rules):
        self.rng, self.timeline, self.numbers = grid.rng, grid.timeline, grid.numbers
        self.name, self.upstream, self.distance_ms = name, upstream, distance_ms
        self.judge, self.weather, self.meetings = grid.witness, CALM, {}
        self.first_number = FIRST_NUMBERS * len(grid.pools)
        self.network, self.store = Network(self), SiteStore(1 + self.first_number * 1_000)
        self.clock, self.rules = Clock(self.timeline, self.rng), Rules(**rules)
        marks = (name * bool(upstream), name, upstream.name if upstream else "")
        self.terms = Hospitality(*marks, **{"users": {"*": "guest"}, **terms})
        self.hosts, self.fetch_ms = [], (0, 2)
        self.qm = SiteQm(self)

    def to_qm(self, method, *args):
        if self.qm:
            getattr(self.qm, method)(*args)

    receive = to_qm

    def add_host(self, name, cpus=1, memory=4096, **options):
        self.hosts.append(host := Host(self, name, cpus, memory, **options))
        host.start()
        return host

    def crash(self, down_ms):
        if self.qm:
            self.qm = None
            self.timeline.after(down_ms, lambda: setattr(self, "qm", SiteQm(self)))

    def cut(self, duration_ms):
        for direction in (UP, DOWN):
            self.upstream.network.cut(self, direction, duration_ms)

    def submit(self, jobs, run_ms, *, owner="ann", failing_percent=0, **spec):
        job = JobSpec(("job", str(run_ms), str(failing_percent)), "/", transfer=Transfer(), **spec)
        self.qm.last_number = number = self.qm.last_number + 1
        record = SubmissionRecord(number, owner, 1, Submission((Part(job, jobs),)))
        self.qm.step(manager.Submitted(Cluster(record)))
        self.timeline.run_for(self.weather.commit_ms * 3)
        return number

    def command(self, number, action, proc):
        if self.qm and (cluster := self.qm.core.jobs.clusters.get(number)):
            self.qm.step(manager.Commanded(cluster, action, RangeSet.of([proc])))

    def live_guests(self):
        return sum(guest.result is None for guest in self.qm.site.guests.by_serial.values())

    def job(self, number, proc=0):
        return self.store.jobs[number][proc]

    def is_quiet(self):
        busy = any(job.state in LIVE for jobs in self.store.jobs.values() for job in jobs.values())
        held = self.qm is None or self.qm.core.jobs.clusters or self.qm.site.phases
        return not (busy or held or self.store.guests)


class Grid:
    def __init__(self, seed=0, **rules):
        self.rng, self.timeline, self.numbers = Random(seed), Timeline(), count(1)
        self.witness, self.pools, self._rules = Witness(self.timeline), [], rules
        self.top = self.pool("top", None)
        self.wait = self.timeline.run_for

    def pool(self, name, upstream, distance_ms=50, rules=None, **terms):
        made = Pool(self, name, upstream, distance_ms, terms, self._rules | (rules or {}))
        self.pools.append(made)
        return made

    def site(self, name, cpus, *, under=None, **options):
        made = self.pool(name, under or self.top, **options)
        made.add_host(f"{name}1", cpus)
        self.wait(2_000)
        return made

    def settle(self, within_ms=900_000):
        for _ in range(within_ms // 1_000):
            self.wait(1_000)
            if all(pool.is_quiet() for pool in self.pools):
                return
        raise AssertionError(f"{[p.name for p in self.pools if not p.is_quiet()]} never settle")

    def runs(self, number):
        return [run for job, runs in self.witness.runs.items() if job[0] == number for run in runs]
