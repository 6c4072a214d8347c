"""A whole pool: a storm, then healing, and then everything must finish."""

from itertools import count
from random import Random

from qyard.model.states import ENDED, Action, State
from qyard.scheduling.manager import Drained
from qyard.scheduling.rules import Rules, Terms
from tests.simulation.batch_system import BatchSystem
from tests.simulation.faults import Faults
from tests.simulation.gang_limits import could_hold
from tests.simulation.host import Host
from tests.simulation.judge import PROGRESS
from tests.simulation.limits import could_start_on, is_open
from tests.simulation.network import Network
from tests.simulation.qm import Qm
from tests.simulation.sites import Site
from tests.simulation.stand_ins import stand_ins
from tests.simulation.standby import Standby
from tests.simulation.store import Store
from tests.simulation.terms_judge import TermsJudge
from tests.simulation.timeline import Clock, Timeline
from tests.simulation.users import Users
from tests.simulation.weather import CALM
from tests.simulation.whole_qm import WholeQm
from tests.simulation.workflows import Workflows

# Longer than the longest outage, lease and job together.
STALLED_AFTER_MS = 150_000
IDLE_AT_MOST_MS = 12_000  # The longest back-offs: to register, and to repeat an offer.
NODE_RANKS = ({}, {}, {"Rank": 'TARGET.Owner == "bob"'}, {"Rank": "TARGET.RequestCpus"})
SHARED_POOL = {
    "resources": {"seat": 3},
    "users": {"bob": Terms(weight=2, max_running=4)},
    "half_life_ms": 30_000,
}
GPUS = {"gpu:A": 1_000, "gpu:B": 1_000}


class World:
    def __init__(self, seed=0, weather=CALM, **rules):
        self.rng, self.timeline, self.numbers = Random(seed), Timeline(), count(1)
        self.weather = self.storm = weather
        self.gentle, self.healed = weather.gentle, False
        rules = {"set_aside_ms": weather.set_aside_ms, **(SHARED_POOL if weather.shared else rules)}
        if weather.has_shell:
            rules |= {"site_lease_ms": weather.lease_ms, "site_patience_ms": 2_000}
        self.rules = Rules(weather.lease_ms, **rules)
        self.store, self.hosts = Store(), []
        self.network, self.judge = Network(self), TermsJudge(self)
        self.users, self.faults = Users(self), Faults(self)
        self._idle_since, self.meetings = {}, {}
        self.qm = self.clock = self.workflows = self.batch = self.site = self.standby = None
        if not weather.has_shell:
            self.start_qm()

    @property
    def machines(self):
        return self.hosts + self.site.hosts if self.site else self.hosts

    def start_qm(self):
        self.qm = WholeQm(self, self.clock) if self.storm.has_shell else Qm(self)
        self.judge.recovered(self.qm.core.jobs.clusters)

    def to_qm(self, method, *args):
        if qm := self._reached(args[1] if method == "receive" else None):
            getattr(qm, method)(*args)

    def request(self, handler, reply):
        """As `WholeQm.request`. Returns what hangs up, if there is a connection."""
        if qm := self._reached(None):
            return qm.request(handler, reply)
        return self.timeline.after(1, reply, None)

    def drain(self, order):
        if self.qm and order.name in self.qm.core.roster.nodes:
            self.qm.step(order)

    def _reached(self, session):
        return self.standby.reached(session) if self.standby else self.qm

    def add_host(self, name, cpus=1, memory=4096, **options):
        self.hosts.append(host := Host(self, name, cpus, memory, **options))
        host.start()
        return host

    def host(self, name):
        others = [*self.batch.hosts.values()] if self.batch else []
        return next(host for host in (*self.hosts, *others, self.site) if host.name == name)

    def run(self):
        with stand_ins():
            try:
                self._build()
                self._weather_the_storm()
            finally:
                stations = self.standby.stations if self.standby else ()
                for qm in filter(None, (one.qm for one in (self, self.site, *stations) if one)):
                    qm.die()
        return self

    def _build(self):
        rng, weather = self.rng, self.weather
        if weather.has_shell:
            features = weather.features
            self.clock = Clock(self.timeline, rng)
            self.batch = BatchSystem(self) if "pilots" in features else None
            self.standby = Standby(self) if "standby" in features else self.start_qm()
            self.site = Site(self) if "site" in features else None
            self.workflows = Workflows(self) if "workflows" in features else None
        for number in range(weather.nodes):
            # The first node can run every job, so that all of them must end.
            self.add_host(
                f"n{number}",
                cpus=rng.choice((1, 2, 3, 6) if number else (2, 4)),
                memory=rng.choice((512, 1024, 4096) if number else (1024, 4096)),
                leaseless=rng.random() < weather.leaseless,
                resources=GPUS if weather.shared and (not number or rng.random() < 0.5) else {},
                Licensed=rng.choice(("true", "false")) if number else "true",
                **rng.choice(NODE_RANKS),
            )

    def _weather_the_storm(self):
        rng, weather = self.rng, self.weather
        self.users.begin()
        self.timeline.after(rng.randrange(weather.fault_every_ms), self.faults.keep_striking)
        self.timeline.run_for(weather.storm_ms)
        self.weather, self.healed = CALM, True
        self.settle()

    def settle(self):
        """Releases what is held, and runs until nothing is left anywhere."""
        began_ms, judge = self.timeline.now, self.judge
        while True:
            held = {job.name[0] for job in judge.jobs.values() if job.state is State.HELD}
            for cluster in sorted(held & self.users.accepted.keys()):
                self.users.command(cluster, Action.RELEASE)
            stopped = {j.name[0] for j in judge.jobs.values() if j.state is State.SUSPENDED}
            for cluster in sorted(stopped & self.users.accepted.keys()):
                self.users.command(cluster, Action.RESUME)
            for name in [name for name, node in self.store.nodes.items() if node.drained]:
                self.drain(Drained(name, drained=False))
            self._cancel_the_hopeless()
            self.timeline.run_for(1_000)
            self._check_that_room_is_used()
            left = next(self._leftovers(), None)
            if left is None:
                return judge.conclude()
            idle_ms = self.timeline.now - max(began_ms, judge.last_result_ms)
            going = idle_ms < STALLED_AFTER_MS and self.timeline.now - began_ms < 3_600_000
            judge.require(going, PROGRESS, left)

    def _cancel_the_hopeless(self):
        """Last of all, since they must stand in nobody's way."""
        live = [job for job in self.judge.jobs.values() if job.state not in ENDED]
        live = [job for job in live if not job.spec.universe and self.judge.is_free(job)]
        is_clear = self.timeline.now > self.network.clear_at_ms
        if is_clear and all(job.spec.parallel and not could_hold(self, job) for job in live):
            for cluster in sorted({job.name[0] for job in live} & self.users.accepted.keys()):
                self.users.command(cluster, Action.CANCEL)

    def _check_that_room_is_used(self):
        """A forgotten job is often rescued by some later event, so ending is not proof enough."""
        now, idle = self.timeline.now, {}
        if self.qm and now > self.network.clear_at_ms:
            for host in filter(is_open, self.hosts):
                for name in could_start_on(self.judge, self, host):
                    idle[host.name, name] = since = self._idle_since.get((host.name, name), now)
                    waited = now - since > IDLE_AT_MOST_MS
                    self.judge.require(not waited, PROGRESS, f"{name} could run on {host.name}")
        self._idle_since = idle

    def _leftovers(self):
        if self.timeline.now <= self.network.clear_at_ms or not self.qm:
            yield "the storm is not over"
        yield from (f"{key} has no answer" for key in sorted(self.users.unanswered))
        for job in self.judge.jobs.values():
            if job.state not in ENDED:
                yield f"{job.name} is still {job.state}"
        core = self.qm.core
        if core.jobs.clusters or core.backlog.lines or self.store.recover().clusters:
            yield "qm still has a live cluster"
        if core.gangs.bids:
            yield "qm still gathers nodes for a parallel job"
        for node in core.roster.nodes.values():
            awaited = node.attempts or node.uncommitted or node.unstarted or node.stopping
            in_use = {name: n for name, n in node.free.items() if n} != {
                name: n for name, n in node.profile.resources.items() if n
            }
            if awaited or node.by_lane or in_use or node.reservation or node.turning:
                yield f"qm still counts something against {node.name}"
        if any(quota.used for quota in core.quotas.all.values()):
            yield "qm still counts something against a quota"
        if any(account.open_attempts for account in core.accounts.by_owner.values()):
            yield "qm still charges somebody"
        for feature in filter(None, (self.workflows, self.batch, self.site, self.standby)):
            yield from feature.leftovers()
        for host in self.machines:
            if host.paused_until is not None or not (host.qd and host.qd.core):
                yield f"{host.name} is not back"
            elif host.processes or host.qd.core.phases or host.qd.core.busy:
                yield f"qd of {host.name} still holds {host.qd.core.phases}"
            elif host.qe.core.waiting or host.qe.core.running or host.qe.core.results:
                yield f"qe of {host.name} still holds something"
