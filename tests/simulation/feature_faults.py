"""What can befall couriers, pilots, a site, and the hosts of a manager with a standby."""

from qyard.scheduling.manager import Drained
from tests.simulation.network import DOWN, UP


class FeatureFaults:
    def __init__(self, world):
        self._world, self._rng = world, world.rng

    def jump_any_clock(self, _):
        """A manager's as often as all others together."""
        world, most_s = self._world, self._rng.choice((10, 100_000))
        managers = [one.clock for one in world.standby.stations] if world.standby else [world.clock]
        managers += [world.site.clock] if world.site else []
        others = [host.clock for host in (*world.machines, *(one.host for one in self._pilots()))]
        clock = self._rng.choice(self._rng.choice((managers, others or managers)))
        clock.wall_offset_s += self._rng.randint(-most_s, most_s)

    def add_node(self, _):
        """Somewhere for a job to go that has been given up too soon."""
        world = self._world
        if len(world.hosts) <= world.storm.nodes:
            world.add_host(f"n{len(world.hosts)}", 2, Licensed="true")

    def crash_courier(self, duration_ms):
        for errands in filter(None, (self._world.workflows, self._world.batch)):
            errands.restart_courier(duration_ms // 4)

    def steer_workflow(self, _):
        self._world.workflows.steer()

    def cut_pilot(self, duration_ms):
        for entry in self._pilots()[:1]:
            self._cut(entry.host, duration_ms)

    def preempt_pilot(self, _):
        for entry in self._pilots()[-1:]:
            entry.host.signal()

    def kill_pilot(self, _):
        for entry in self._pilots()[:1]:
            entry.host.vanish()

    def disown_pilot(self, duration_ms):
        """The batch system gives up on a machine that is only cut off, and whose jobs run on."""
        for entry in self._pilots()[:1]:
            entry.word = "ended"
            self._cut(entry.host, duration_ms)

    def crash_site(self, duration_ms):
        self._world.site.crash(duration_ms)

    def crash_site_for_long(self, _):
        self._world.site.crash(3 * self._world.rules.lease_ms)

    def reboot_site(self, duration_ms):
        self._world.site.crash(duration_ms, with_its_host=True)

    def reboot_site_into_the_past(self, duration_ms):
        """As a host whose clock has lost its battery."""
        self.reboot_site(duration_ms)
        self._world.site.clock.wall_offset_s -= 100_000

    def cut_site(self, duration_ms):
        self._cut(self._world.site, duration_ms)

    def cut_site_for_long(self, _):
        self._cut(self._world.site, 3 * self._world.rules.lease_ms)

    def evacuate_site(self, duration_ms):
        world, name = self._world, self._world.site.name
        world.judge.evacuated.add(name)
        world.drain(Drained(name, drained=True, now=True))
        world.timeline.after(duration_ms, world.drain, Drained(name, drained=False))

    def crash_station(self, duration_ms):
        self._station(duration_ms).crash(duration_ms)

    def cut_database(self, duration_ms):
        self._station(duration_ms).cut_until_ms = self._world.timeline.now + duration_ms

    def pause_station(self, duration_ms):
        self._station(duration_ms).pause(duration_ms, with_its_clock=False)

    def freeze_station(self, duration_ms):
        self._station(duration_ms).pause(duration_ms, with_its_clock=True)

    def _station(self, duration_ms):
        world, network = self._world, self._world.network
        network.clear_at_ms = max(network.clear_at_ms, world.timeline.now + duration_ms)
        return self._rng.choice((world.standby.leader, *world.standby.stations))

    def _pilots(self):
        return self._world.batch.running() if self._world.batch else []

    def _cut(self, host, duration_ms):
        for direction in self._rng.choice(((UP, DOWN), (UP, DOWN), (UP,), (DOWN,))):
            self._world.network.cut(host, direction, duration_ms)
