"""One life of qd: the real `Node`, its session keys, and its socket to qe."""

from collections import deque

from qyard.model import messages, orders
from qyard.volunteering import ledger, node
from tests.simulation.network import UP
from tests.simulation.timeline import Alarm


class Pipe:
    """Ordered and lossless, until the qd that it belongs to dies."""

    def __init__(self, qd, world, deliver):
        self._qd, self._world, self._deliver = qd, world, deliver
        self._frames = deque()

    def send(self, frame):
        self._frames.append(frame)
        self._qd.after(int(self._world.rng.random() * self._world.weather.pipe_ms), self._read)

    def _read(self):
        self._deliver(self._frames.popleft())


class Qd:
    def __init__(self, host):
        self._host, self._world = host, host.world
        self.core = None  # Until qe's inventory is here.
        self.leaving = False
        self._session = self._handshake = None
        self._epoch = 0
        self._alarm = Alarm(self._world.timeline, self.after, self._tick)
        self._to_qe = Pipe(self, self._world, host.qe.step)
        self._from_qe = host.qe.pipe = Pipe(self, self._world, self._notice)
        host.qe.step(ledger.Attached())

    def after(self, delay_ms, action, *args):
        self._host.after(delay_ms, self._if_alive, action, args)

    def welcome(self, handshake, session, epoch=0):
        if handshake == self._handshake and epoch >= self._epoch:
            self._handshake, self._session, self._epoch = None, session, epoch
            self.step(node.Welcomed())

    def hear(self, session, message):
        if session == self._session:
            self.step(message)

    def disowned(self, session):
        self.step(node.Disowned(names_session=session == self._session))

    def reconfigure(self):
        if self.core and self._host.qd is self:
            self._to_qe.send(orders.Terms(self._host.resources))
            self.step(node.Reconfigured(self._host.profile))

    def measure(self):
        if self.core and self._host.qd is self:
            self.step(node.Measured(self._host.readings))

    def leave(self, *, now):
        if self.core:
            self.leaving = True
            self.step(node.Leave(now))

    def step(self, event):
        self._perform(self.core.step(event, self._host.clock.now_ms()))
        self._alarm.set(self._world.rng.getrandbits(1))

    def _if_alive(self, action, args):
        if self._host.qd is self:
            action(*args)

    def _notice(self, notice):
        if isinstance(notice, orders.Inventory):
            self.core = node.Node(self._host.profile, notice, self._world.rng, self._host.readings)
            self._to_qe.send(orders.Terms(self._host.resources))
            self._alarm.set(0)
        elif self.core:
            self.step(notice)

    def _tick(self):
        clock = self._host.clock
        self._perform(self.core.step(node.Ticked(clock.wall_s()), clock.now_ms()))
        self._alarm.set(clock.ms_until(self.core.wake_at_ms()))

    def _perform(self, effects):
        world, host = self._world, self._host
        for effect in effects:
            if isinstance(effect, messages.ToManager):
                if self._session is not None:
                    args = ("receive", host, self._session, effect)
                    world.network.send(host, UP, effect, world.to_qm, *args)
            elif isinstance(effect, node.Register):
                self._session, self._handshake = None, next(world.numbers)
                world.network.send(host, UP, "hello", world.to_qm, "hello", host, self._handshake)
            elif isinstance(effect, node.Upload):
                self._upload(effect.result)
            elif isinstance(effect, node.Left):
                self._depart()
                return
            else:
                self._to_qe.send(effect)

    def _upload(self, result):
        self.after(self._world.rng.randrange(1_500), self.step, node.Uploaded(result))

    def _depart(self):
        self._host.kill_qe(clean=True)
        self._host.after(self._world.rng.randrange(self._world.weather.lease_ms), self._host.start)
