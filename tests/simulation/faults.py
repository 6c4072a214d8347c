"""What can befall the pool. Each fault also schedules its own end."""

from msgspec.structs import replace

from qyard.scheduling.manager import Drained
from tests.simulation.feature_faults import FeatureFaults
from tests.simulation.network import DOWN, UP
from tests.simulation.weather import FEATURES, OUTAGES

POLICIES = (
    "false",
    'TARGET.Owner == "ann"',
    "TARGET.RequestCpus > 1",
    "TARGET.ProcId % 2 == 0",
    "time() % 20 < 10",
)
ALL_OUTAGES = {*OUTAGES, *(fault for outages, _ in FEATURES.values() for fault in outages)}


class Faults:
    def __init__(self, world):
        self._world, self._rng = world, world.rng
        self._of_features = FeatureFaults(world)
        self._rest_until_ms = world.weather.lease_ms // 4

    def keep_striking(self):
        world = self._world
        if world.weather.faults:
            fault = self._rng.choice(world.weather.faults)
            self.strike(fault, self._rng.choice(world.machines or [None]))
            world.timeline.after(
                self._rng.randrange(2 * world.weather.fault_every_ms), self.keep_striking
            )

    def strike(self, fault, host):
        world = self._world
        duration_ms = int(self._rng.choice((0.03, 0.5, 2.5)) * self._rng.random() * self._lease_ms)
        if world.weather.gentle and fault in ALL_OUTAGES:
            if world.timeline.now < self._rest_until_ms:
                return
            duration_ms = min(duration_ms, self._lease_ms // 2)
            self._rest_until_ms = world.timeline.now + duration_ms + self._lease_ms // 2
        if hasattr(self._of_features, fault):
            getattr(self._of_features, fault)(duration_ms)
        elif fault == "crash_qm" or (host in world.machines and host.paused_until is None):
            getattr(self, fault)(host, duration_ms)

    def crash_qm(self, _, duration_ms):
        if self._world.standby:
            self._world.standby.leader.end_fork()
        elif self._world.qm:
            self._world.qm.die()
            self._world.qm = None
            self._world.timeline.after(duration_ms, self._world.start_qm)

    def crash_qd(self, host, duration_ms):
        host.kill_qd()
        host.after(duration_ms, host.start)

    def crash_qe(self, host, duration_ms):
        host.kill_qe()
        host.after(duration_ms, host.start)

    def restart_qe(self, host, _):
        self.crash_qe(host, 10)

    def power_off(self, host, duration_ms):
        self.crash_qe(host, duration_ms)
        host.end_processes()

    def stop_qe(self, host, duration_ms):
        if host.qe:
            host.kill_qd()
            host.qe.stop(back_after_ms=duration_ms)

    def drain(self, host, _):
        if host.qd:
            host.qd.leave(now=False)

    def evict(self, host, _):
        if host.qd:
            host.qd.leave(now=True)

    def admin_drain(self, host, duration_ms, *, now=False):
        self._order(Drained(host.name, drained=True, now=now))
        self._world.timeline.after(duration_ms, self._order, Drained(host.name, drained=False))

    def evacuate(self, host, duration_ms):
        self._world.judge.evacuated.add(host.name)
        self.admin_drain(host, duration_ms, now=True)

    def break_node(self, host, duration_ms):
        host.is_broken = True
        self._world.timeline.after(duration_ms, setattr, host, "is_broken", False)

    def suspend_by_policy(self, host, duration_ms, name="Suspend"):
        host.reconfigure(**{name: "true"})
        self._world.timeline.after(duration_ms, lambda: host.reconfigure(**{name: "false"}))

    def evict_by_policy(self, host, duration_ms):
        self.suspend_by_policy(host, duration_ms, "Evict")

    def pause(self, host, duration_ms):
        host.pause(duration_ms)

    def pause_past_lease(self, host, _):
        host.pause(self._past_lease_ms())

    def cut_upstream(self, host, duration_ms):
        self._world.network.cut(host, UP, duration_ms)

    def cut_downstream(self, host, duration_ms):
        self._world.network.cut(host, DOWN, duration_ms)

    def cut_both_ways(self, host, duration_ms):
        self.cut_upstream(host, duration_ms)
        self.cut_downstream(host, duration_ms)

    def cut_past_lease(self, host, _):
        self.cut_both_ways(host, self._past_lease_ms())

    def deafen_for_a_lease(self, host, _):
        """Ends the lease at the node, and is over before the manager gives up."""
        self.cut_downstream(host, self._lease_ms)

    def change_lease(self, _host, _duration_ms):
        world = self._world
        world.rules = replace(world.rules, lease_ms=self._rng.choice((4_000, 8_000, 20_000)))
        if world.qm:
            world.qm.step(world.rules)

    def jump_wall_clock(self, host, _):
        machine = self._rng.choice((host, self._world.qm or host))
        machine.clock.wall_offset_s += self._rng.randint(-100_000, 100_000)

    def restrict_policy(self, host, duration_ms, policy=None):
        host.reconfigure(Requirements=policy or self._rng.choice(POLICIES))
        self._world.timeline.after(duration_ms, lambda: host.reconfigure(Requirements="true"))

    def close_briefly(self, host, _):
        self.restrict_policy(host, 1_000, "false")

    def resize(self, host, duration_ms):
        host.reconfigure({"cpus": self._rng.randint(1, 6), "memory": self._rng.choice((512, 4096))})
        self._world.timeline.after(duration_ms, host.reconfigure, host.built_with)

    def shrink_briefly(self, host, _):
        host.reconfigure({"cpus": 1, "memory": 1})
        self._world.timeline.after(100, host.reconfigure, host.built_with)

    def _order(self, order):
        self._world.drain(order)

    @property
    def _lease_ms(self):
        return self._world.rules.lease_ms

    def _past_lease_ms(self):
        return self._lease_ms + self._rng.randint(2_000, 4_000)
