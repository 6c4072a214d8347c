"""One life of qm: the real `Manager` inside a shell that commits before it speaks."""

from functools import partial

from qyard.model.records import SubmissionRecord
from qyard.model.states import Action
from qyard.scheduling import manager
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.effects import Admit, Close, Log, Send
from tests.simulation.network import DOWN
from tests.simulation.timeline import Alarm, Clock


class Gateway:
    """qm's sessions with its nodes."""

    def __init__(self, world, epoch=0):
        self._world, self.epoch = world, epoch
        self._sessions = {}  # To the host, and the handshake that it answers.

    def knows(self, session):
        return session in self._sessions

    def _greet(self, host, handshake):
        if host.is_admitted():
            self._sessions[session := next(self._world.numbers)] = host, handshake
            self._step(host.hello(session))
        else:
            self._world.network.send(host, DOWN, "refused", host.receive, "refused")

    def _hear(self, host, session, message):
        if session in self._sessions:
            self._step(manager.Heard(session, message))
        else:
            self._world.network.send(host, DOWN, "disowned", host.receive, "disowned", session)

    hello, receive = _greet, _hear

    def _step(self, event):
        self.step(event)

    def _perform(self, deed):
        send = self._world.network.send
        match deed:
            case Send(session, message):
                host, _ = self._sessions[session]
                send(host, DOWN, message, host.receive, "hear", session, message)
            case Admit(session, refusal):
                assert not refusal, refusal
                host, handshake = self._sessions[session]
                terms = (handshake, session, *[self.epoch] * bool(self.epoch))
                send(host, DOWN, "welcome", host.receive, "welcome", *terms)
            case Close(session):
                del self._sessions[session]
            case Log():
                pass
            case reply:
                reply()


class Qm(Gateway):
    def __init__(self, world):
        super().__init__(world)
        self._store = world.store
        self.clock = Clock(world.timeline, world.rng)
        self.core = manager.Manager(
            world.rules, self._store.recover(), world.rng, self.clock.now_ms()
        )
        self._submitted = dict(self._store.submissions)
        self._gathered, self._committing = [], None  # Records and deeds, in order.
        self._alarm = Alarm(world.timeline, self._after, self._tick)
        self._alarm.set(0)

    def submit(self, owner, submission, reply):
        for record in self._submitted.values():
            if record.submission.key == submission.key:
                break
        else:
            record = SubmissionRecord(len(self._submitted) + 1, owner, 1, submission)
            self._submitted[record.cluster] = record
            self.step(manager.Submitted(Cluster(record)))
        self._when_durable([partial(reply, record.cluster)])

    def command(self, number, action, procs, changes, reply):
        failed = ()
        cluster = self.core.jobs.clusters.get(number)
        if action is Action.RETRY:
            if self._committing is not None:  # The store must be read when it is up to date.
                self._after(1, self.command, number, action, procs, changes, reply)
                return
            cluster = cluster or Cluster.restore(self._store.cluster(number))
            failed = self._store.failed(number)
        self._world.judge.asked(number, action, procs)
        if cluster:
            self.step(manager.Commanded(cluster, action, procs, failed, changes))
        self._when_durable([reply])

    def die(self):
        """Its callbacks see that it is no longer the world's."""

    def step(self, event):
        self._when_durable(self.core.step(event, self.clock.now_ms()))
        self._alarm.set(self._world.rng.getrandbits(1))

    def _tick(self):
        self._when_durable(self.core.step(manager.Ticked(self.clock.wall_s()), self.clock.now_ms()))
        if (at_ms := self.core.wake_at_ms()) is not None:
            self._alarm.set(self.clock.ms_until(at_ms))

    def _after(self, delay_ms, action, *args):
        self._world.timeline.after(delay_ms, self._if_alive, action, args)

    def _if_alive(self, action, args):
        if self._world.qm is self:
            action(*args)

    def _when_durable(self, effects):
        for effect in effects:
            if self._committing is None and not self._gathered and _is_deed(effect):
                self._perform(effect)
            else:
                self._gathered.append(effect)
        if self._committing is None and self._gathered:
            self._committing, self._gathered = self._gathered, []
            self._after(self._world.rng.randint(1, self._world.weather.commit_ms), self._commit)

    def _commit(self):
        for record in self._committing:
            if not _is_deed(record):
                self._store.write(record)
                self._world.judge.committed(record)
        # A crash may also fall between the commit and what it allows.
        self._after(self._world.rng.getrandbits(1), self._release)

    def _release(self):
        deeds = list(filter(_is_deed, self._committing))
        waiting, self._committing, self._gathered = self._gathered, None, []
        self._when_durable(deeds + waiting)


def _is_deed(effect):
    return isinstance(effect, Send | Admit | Close | Log) or callable(effect)
