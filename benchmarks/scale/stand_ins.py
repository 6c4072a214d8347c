"""Nodes that run nothing, thousands to a process.

Each has its own key and sockets, and qd's own carrier, link and reporter. It lacks qd's policy, so
it volunteers for whatever it is offered, and in place of qe it only keeps count.
"""

import asyncio
import gc
import logging
import os
import resource
from collections import Counter, deque
from multiprocessing.connection import Connection
from random import Random

import uvloop
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.scale import population
from qyard.host.clock import boot_ms
from qyard.host.pacer import Pacer
from qyard.model import messages
from qyard.model.attempts import Result, Use
from qyard.model.resources import times_it_fits
from qyard.model.states import Outcome
from qyard.uplink.carrier import Arrival, Carrier
from qyard.volunteering.link import Link
from qyard.volunteering.node import Disowned, Node, Welcomed
from qyard.volunteering.reporter import Phase, Reporter
from qyard.wire.tokens import Token, parse_token

USAGE_EVERY_MS = 30_000
LONG_JOB_MS = 3_600_000
HELLOS_PER_TURN = 4


class Turnstile:
    """Handshakes go a few to a turn of the loop.

    Real nodes have a CPU each. Here thousands at once would keep the process from reading any
    answer before it is time to try again.
    """

    def __init__(self) -> None:
        self._waiting = deque[StandIn]()

    def enter(self, node: "StandIn") -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._turn)
        self._waiting.append(node)

    def _turn(self) -> None:
        for _ in range(min(HELLOS_PER_TURN, len(self._waiting))):
            self._waiting.popleft().say_hello()
        if self._waiting:
            asyncio.get_running_loop().call_later(0.001, self._turn)


class StandIn:
    def __init__(
        self, number: int, token: Token, rng: Random, tally: Counter[str], turnstile: Turnstile
    ) -> None:
        self._turnstile, self._is_queueing = turnstile, False
        self.name, self.key = f"n{number}", Ed25519PrivateKey.generate()
        self.is_counted = False  # As registered with the present qm.
        self.running: dict[int, None] = {}
        self._profile, self._rng, self._tally = population.node_profile(number), rng, tally
        self._link = Link(rng, Node.patience_ms)
        self._reporter = Reporter(self._link, rng, Node.first_repeat_ms)
        self._carrier = Carrier(token, self, self._hear)
        self._is_short: dict[int, bool] = {}  # By template.
        self._seen: set[int] = set()
        self._floor = 0
        self._usage_due_ms = 0
        self.pacer = Pacer(self._tick)

    def end(self, serial: int, wall_ms: int) -> None:
        self.running.pop(serial, None)
        self._reporter.deliver(Result(serial, Outcome.EXITED, 0, "", 1 << 30, wall_ms, 1, 1, 2000))
        self.pacer.soon()

    def say_hello(self) -> None:
        self._is_queueing = False
        if not self._link.open and self._link.take_turn(boot_ms()):
            self._carrier.register(self._link.tries)
        self.pacer.soon()

    def _hear(self, arrival: Arrival) -> None:
        match arrival:
            case messages.Assign():
                self._take(arrival)
            case messages.Ack(serials):
                self._tally["acknowledged"] += len(self._reporter.forget(serials))
            case messages.Offer(shape, _, requests):
                count = times_it_fits(requests, self._profile.resources)
                self._carrier.send(messages.Volunteer(shape, 1, count))
            case messages.Renewal():
                if not self._link.answered:
                    self._reporter.begin_session()
                    self.is_counted = True
                self._link.renew(arrival, boot_ms())
            case messages.Revoke(serials) | messages.Inquire(serials):
                for serial in serials:
                    self._reporter.repeat(serial)
            case Welcomed():
                self._link.begin()
                self._seen, self._floor, self._is_short = set(self._reporter.phases), 0, {}
            case Disowned(names_session=True) if self._link.answered:
                self._link.close()
            case Disowned():
                self._link.hurry()
        self.pacer.soon()

    def _take(self, assign: messages.Assign) -> None:
        if assign.floor > self._floor:
            self._floor = assign.floor
            self._seen = {serial for serial in self._seen if serial >= assign.floor}
        for template in assign.templates:
            self._is_short[template.id] = template.job.argv[0] == population.SHORT_PROGRAM
        for attempt in assign.attempts:
            if attempt.serial < self._floor or attempt.serial in self._seen:
                self._reporter.repeat(attempt.serial)
            elif attempt.template in self._is_short:
                self._seen.add(attempt.serial)
                self._tally["started"] += 1
                if self._is_short[attempt.template]:
                    self.end(attempt.serial, 1)
                else:
                    self.running[attempt.serial] = None
                    self._reporter.enter(attempt.serial, Phase.RUNNING)

    def _tick(self) -> int | None:
        now_ms, link = boot_ms(), self._link
        if not link.open and now_ms >= link.wake_at_ms():
            if not self._is_queueing:
                self._is_queueing = True
                self._turnstile.enter(self)
            return None
        if link.take_turn(now_ms):
            if link.open:
                self._beat(now_ms)
            else:
                self._carrier.register(link.tries)
        for report in self._reporter.reports(now_ms):
            self._carrier.send(report)
        return min(link.wake_at_ms(), self._reporter.due_ms or link.wake_at_ms())

    def _beat(self, now_ms: int) -> None:
        news = (None, None)
        if not self._link.answered:
            held = messages.Holdings(self.name, tuple(self._reporter.phases), tuple(self.running))
            news = (self._profile, held)
        self._carrier.send(messages.Heartbeat(now_ms, 1, *news, population.readings(self._rng)))
        if self._link.answered and now_ms >= self._usage_due_ms:
            self._usage_due_ms = now_ms + USAGE_EVERY_MS
            uses = [Use(one, now_ms, now_ms, 900, 800_000, 700_000) for one in self.running]
            for start in range(0, len(uses), size := messages.USES_PER_MESSAGE):
                self._carrier.send(messages.Usage(tuple(uses[start : start + size])))


def serve(token: str, numbers: range, orders: Connection) -> None:
    """Answers each order with its counts."""
    os.nice(19)  # Real nodes take none of qm's CPU.
    logging.disable()
    gc.disable()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    uvloop.run(_serve(parse_token(token), numbers, orders))


async def _serve(token: Token, numbers: range, orders: Connection) -> None:
    rng, tally, turnstile = Random(numbers.start), Counter[str](), Turnstile()
    nodes = [StandIn(number, token, rng, tally, turnstile) for number in numbers]
    while True:
        order = await asyncio.to_thread(orders.recv)
        for node in nodes if order != "count" else ():
            if order == "join":
                node.pacer.soon()
            elif order == "count anew":
                node.is_counted = False
            elif order == "end one each" and node.running:
                asyncio.get_running_loop().call_later(
                    rng.uniform(0, 2), node.end, next(iter(node.running)), LONG_JOB_MS
                )
        tally["registered"] = sum(node.is_counted for node in nodes)
        orders.send(tally)
