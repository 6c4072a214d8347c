"""Nonsense from nodes and users without sockets: much more of it, and the same in each run."""

import contextlib
import json
from collections import Counter
from random import Random

import msgspec
import pytest

from qyard.classad import Ad, to_json
from qyard.manager.sessions.vetting import vetted_report, vetted_usage
from qyard.model import foreign, messages
from qyard.model.bodies import decode_body
from qyard.model.changes import Changes
from qyard.model.errors import InputError
from qyard.model.ranges import RangeSet
from qyard.model.records import JobRecord, Recovered, SubmissionRecord
from qyard.model.spec import JobSpec, Submission
from qyard.model.states import Action
from qyard.model.validation import check_changes, decode_submission
from qyard.scheduling import manager
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.effects import Send
from qyard.scheduling.roster import Hello
from qyard.scheduling.rules import Rules
from tests.fuzz import jobs
from tests.fuzz.nonsense import SCALE, Nonsense
from tests.fuzz.test_nodes import SITE, babble
from tests.live.stand_ins import PROFILE, Node

read = foreign.reader(messages.Upstream)


class World:
    def __init__(self):
        self.core = manager.Manager(Rules(60_000, True), Recovered(1), Random(0), 0)
        self.now_ms, self.inboxes, self.clusters, self.states = 0, {}, {}, Counter()

    def step(self, event):
        self.now_ms += 7
        for one in (event, manager.Ticked(1e9 + self.now_ms / 1000)):
            try:
                effects = self.core.step(one, self.now_ms)
            except InputError as error:  # Here it would stop qm like any other.
                raise AssertionError(one) from error
            for effect in effects:
                if isinstance(effect, Send):
                    self.inboxes[effect.session].append(effect.message)
                if isinstance(effect, msgspec.Struct):
                    msgspec.msgpack.encode(effect, enc_hook=repr)
                if isinstance(effect, JobRecord):
                    msgspec.msgpack.decode(msgspec.msgpack.encode(effect), type=JobRecord)
                    ad = self.clusters[effect.cluster].attributes(effect.proc, effect.state, effect)
                    json.dumps(to_json(Ad(ad)))
                    self.states[effect.state] += 1

    def submit(self, body):
        number, submission = len(self.clusters) + 1, decode_submission(json.dumps(body).encode())
        self.clusters[number] = Cluster(SubmissionRecord(number, "ada", 1, submission))
        self.step(manager.Submitted(self.clusters[number]))


class Wired(Node):
    def __init__(self, world, name, profile):
        self._world, self.name, self.profile, self.session = world, name, profile, None
        self._clock = iter(range(1, 1 << 30))

    def greet(self):
        self.session = len(self._world.inboxes)
        self._world.inboxes[self.session] = []
        self._world.step(Hello(self.session, self.name, b"key", is_site=self.profile is SITE))

    def send(self, message):
        message = read(message if isinstance(message, bytes) else msgspec.msgpack.encode(message))
        vet = {messages.Report: vetted_report, messages.Usage: vetted_usage}.get(type(message))
        if isinstance(message, messages.ToManager):
            self._world.step(manager.Heard(self.session, vet(message) if vet else message))

    def beat(self, holdings=None):
        self.send(self.heartbeat(holdings))
        heard, self._world.inboxes[self.session] = self._world.inboxes[self.session], []
        return heard


@pytest.mark.parametrize("seed", range(2 * SCALE))
def test_the_managers_core_takes_whatever_passes_the_gateway(seed):
    rng, world = Nonsense(seed), World()
    nodes = [Wired(world, "a", PROFILE), Wired(world, "b", PROFILE), Wired(world, "site", SITE)]
    for number in range(60):
        world.submit(jobs.submission(rng))
        for node in nodes:
            if number % 12 == 0:
                node.register()
            for message in babble(rng, node, number):
                node.send(message)
    assert world.states["done"], world.states


@pytest.mark.parametrize("seed", range(2 * SCALE))
def test_the_managers_core_takes_whatever_submission_or_edit_passes_the_checks(seed):
    rng, world = Nonsense(seed, is_json=True, spared=["after", "step", "repeat", "array"]), World()
    nodes = [Wired(world, "a", PROFILE), Wired(world, "site", SITE)]
    for node in nodes:
        node.register()
    for _ in range(300):
        body = jobs.submission(rng)
        body["parts"][0]["job"] = rng.spoil(body["parts"][0]["job"], JobSpec)
        with contextlib.suppress(InputError):
            world.submit(rng.spoil(body, Submission) if rng.random() < 0.2 else body)
        with contextlib.suppress(InputError):
            changes = decode_body(json.dumps(rng.spoil({}, Changes)).encode(), Changes)
            if live := [*world.core.jobs.clusters.values()]:
                check_changes((cluster := rng.choice(live[-3:])).spec(0), changes)
                world.step(manager.Commanded(cluster, Action.EDIT, RangeSet.of([0]), (), changes))
        rng.choice(nodes).work()
    assert world.states["done"] and len(world.clusters) > 30, world.states
