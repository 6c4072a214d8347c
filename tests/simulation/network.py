"""Datagrams between the manager and each node: lost, repeated, delayed and so reordered."""

UP, DOWN = "up", "down"


class Network:
    def __init__(self, world):
        self._world = world
        self._cut_until = {}
        self._spent = set()
        self.clear_at_ms = 0  # When the last cut ends and the last straggler arrives.
        self.sent = []  # (time, node, message)

    def cut(self, host, direction, duration_ms):
        until_ms = self._cut_until[host.name, direction] = self._world.timeline.now + duration_ms
        self.clear_at_ms = max(self.clear_at_ms, until_ms)

    def send(self, host, direction, message, deliver, *args):
        world = self._world
        weather, rng, now = world.weather, world.rng, world.timeline.now
        self.sent.append((now, host.name, message))
        if now < self._cut_until.get((host.name, direction), 0):
            return
        late_ms = host.distance_ms
        for ambush in weather.ambushes:
            if ambush.when(message) and rng.random() < ambush.chance and ambush not in self._spent:
                if ambush.once:
                    self._spent.add(ambush)
                late_ms += rng.randint(*ambush.late_ms)
                if ambush.fault:
                    world.timeline.after(0, world.faults.strike, ambush.fault, host)
        for _ in range(1 + (rng.random() < weather.repeats)):
            if rng.random() < weather.loss:
                continue
            delay_ms = late_ms + 1 + int(rng.random() * weather.delay_ms)
            if rng.random() < weather.stragglers:
                delay_ms += int(rng.random() ** 2 * 2.5 * weather.lease_ms)
            if delay_ms > 500:
                self.clear_at_ms = max(self.clear_at_ms, now + delay_ms)
            world.timeline.after(delay_ms, deliver, *args)
