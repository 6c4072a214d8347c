"""The manager alone, with nodes that answer at once, for queues too large to simulate."""

import contextlib
from collections import deque
from random import Random

from qyard.model import messages
from qyard.model.attempts import Result
from qyard.model.records import Recovered, SubmissionRecord
from qyard.model.spec import Submission
from qyard.model.states import Outcome
from qyard.scheduling import manager
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.effects import Send
from qyard.scheduling.roster import Hello
from qyard.scheduling.rules import Rules

RUN_MS = 300  # Too long to be sent ahead, and long enough for alarms to ring in between.


class InstantPool:
    def __init__(self, **rules):
        self.now_ms = self.submitted = self.finished = 0
        self.core = manager.Manager(Rules(1 << 40, True, **rules), Recovered(1), Random(0), 0)
        self._is_ticking = True
        self._willing, self._inbox, self._running = [], deque(), deque()

    def add_node(self, cpus, memory=1_000, *, ad="[Requirements = true]", willing=True):
        session = len(self._willing)
        self._willing.append(willing)
        profile = messages.Profile(ad, {"cpus": cpus, "memory": memory})
        self.step(Hello(session, f"n{session}", b"key"))
        self.step(
            manager.Heard(session, messages.Heartbeat(0, 1, profile, messages.Holdings("", (), ())))
        )

    def submit(self, *parts, owner="ann", **options):
        self.submitted += 1
        cluster = Cluster(SubmissionRecord(self.submitted, owner, 1, Submission(parts, **options)))
        self.step(manager.Submitted(cluster))
        return cluster

    def step(self, event):
        effects = self.core.step(event, self.now_ms)
        if self._is_ticking:
            effects += self.core.step(manager.Ticked(0), self.now_ms)
        self._inbox += (effect for effect in effects if isinstance(effect, Send))
        return effects

    def finish(self, jobs):
        """Runs until that many have ended in all."""
        while self.finished < jobs:
            if self._inbox:
                self._answer(self._inbox.popleft())
                continue
            wake_ms = self.core.wake_at_ms()
            if not self._running or wake_ms < self._running[0][2]:
                self.now_ms = max(self.now_ms, wake_ms)
                self.step(manager.Ticked(0))
                continue
            session, serial, end_ms = self._running.popleft()
            self.now_ms, self.finished = end_ms, self.finished + 1
            result = Result(serial, Outcome.EXITED, started_at=1, wall_ms=RUN_MS)
            self.step(manager.Heard(session, messages.Report(results=(result,))))

    def answer_all(self):
        """Lets no job end."""
        while self._inbox:
            self._answer(self._inbox.popleft())

    @contextlib.contextmanager
    def without_ticks(self):
        self._is_ticking = False
        yield
        self._is_ticking = True
        self.step(manager.Ticked(0))

    def answer_late(self, delay_ms, is_over):
        """Lets no job end, and returns how many offers were made."""
        under_way, offers = deque(), 0
        while not is_over():
            assert self.now_ms < 60_000
            while self._inbox:
                under_way.append((self.now_ms + delay_ms, send := self._inbox.popleft()))
                offers += isinstance(send.message, messages.Offer)
            self.now_ms += 20
            with self.without_ticks():
                while under_way and under_way[0][0] <= self.now_ms:
                    self._answer(under_way.popleft()[1])
        return offers

    def _answer(self, send):
        match send.message:
            case messages.Offer(shape) if self._willing[send.session]:
                self.step(manager.Heard(send.session, messages.Volunteer(shape, 1, 1_000)))
            case messages.Offer(shape):
                self.step(manager.Heard(send.session, messages.Decline(shape, 1, None)))
            case messages.Assign(attempts):
                serials = tuple(attempt.serial for attempt in attempts)
                self._running += ((send.session, s, self.now_ms + RUN_MS) for s in serials)
                self.step(manager.Heard(send.session, messages.Report(started=serials)))
