"""A whole pool: a storm, then healing, and then everything must finish."""

from itertools import count
from random import Random

from qyard.model.states import ENDED, Action, State
from qyard.scheduling.manager import Drained
from qyard.scheduling.rules import Rules, Terms
from tests.simulation.faults import Faults
from tests.simulation.gang_limits import could_hold
from tests.simulation.gangs import GangJudge
from tests.simulation.host import Host
from tests.simulation.judge import PROGRESS
from tests.simulation.limits import could_start_on, is_open
from tests.simulation.network import Network
from tests.simulation.qm import Qm
from tests.simulation.store import Store
from tests.simulation.timeline import Timeline
from tests.simulation.users import Users
from tests.simulation.weather import CALM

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
        self.rules = Rules(weather.lease_ms, **rules)
        self.store, self.hosts = Store(), []
        self.network, self.judge = Network(self), GangJudge(self)
        self.users, self.faults = Users(self), Faults(self)
        self._idle_since, self.meetings = {}, {}
        self.start_qm()

    def start_qm(self):
        self.qm = Qm(self)
        self.judge.recovered(self.qm.core.jobs.clusters)

    def to_qm(self, method, *args):
        if self.qm:
            getattr(self.qm, method)(*args)

    def add_host(self, name, cpus=1, memory=4096, **options):
        self.hosts.append(host := Host(self, name, cpus, memory, **options))
        host.start()
        return host

    def host(self, name):
        return next(host for host in self.hosts if host.name == name)

    def run(self):
        rng, weather = self.rng, self.weather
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
        self.users.begin()
        self.timeline.after(rng.randrange(weather.fault_every_ms), self.faults.keep_striking)
        self.timeline.run_for(weather.storm_ms)
        self.weather, self.healed = CALM, True
        self.settle()
        return self

    def settle(self):
        """Releases what is held, and runs until nothing is left anywhere."""
        began_ms, judge = self.timeline.now, self.judge
        while True:
            held = {job.name[0] for job in judge.jobs.values() if job.state is State.HELD}
            for cluster in sorted(held & self.users.accepted.keys()):
                self.users.command(cluster, Action.RELEASE)
            stopped = {j.name[0] for j in judge.jobs.values() if j.state is State.SUSPENDED}
            for cluster in sorted(stopped):
                self.users.command(cluster, Action.RESUME)
            for name in [name for name, node in self.store.nodes.items() if node.drained]:
                self.to_qm("step", Drained(name, drained=False))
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
        for host in self.hosts:
            if host.paused_until is not None or not (host.qd and host.qd.core):
                yield f"{host.name} is not back"
            elif host.processes or host.qd.core.phases or host.qd.core.busy:
                yield f"qd of {host.name} still holds {host.qd.core.phases}"
            elif host.qe.core.waiting or host.qe.core.running or host.qe.core.results:
                yield f"qe of {host.name} still holds something"
