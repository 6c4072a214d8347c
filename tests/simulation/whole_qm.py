"""One life of qm with its own shell too: engine, journal, commands, conductor and pilot yard."""

from functools import partial
from typing import NamedTuple

from qyard.manager import engine
from qyard.manager.catalog import Caller, Catalog
from qyard.manager.files.undelivered import Undelivered
from qyard.manager.pilots.desk import PilotDesk
from qyard.manager.pilots.yard import PilotYard
from qyard.manager.queue.commands import Commands
from qyard.manager.requests import Command
from qyard.manager.workflows.conductor import Conductor
from qyard.manager.workflows.node_names import NodeNames
from qyard.manager.workflows.steering import Steering
from qyard.manager.workflows.steps import Steps
from qyard.model.progress import Course
from qyard.scheduling.manager import Commanded
from qyard.workflow.flow import Flow
from qyard.workflow.graph import Graph
from tests.simulation.loop import Loop
from tests.simulation.qm import Gateway
from tests.simulation.stand_ins import INTAKE
from tests.simulation.store import Connection


class Ordered(NamedTuple):
    """For the judge, in the commit that has the command's effects."""

    command: Commanded


class Engine(engine.Engine):
    def step(self, event):
        if type(event) is Commanded:
            self.journal.save(Ordered(event))
        super().step(event)


def caller(owner):
    return Caller(owner, is_admin=True)


class WholeQm(Gateway):
    def __init__(self, world, clock, epoch=0):
        super().__init__(world, epoch)
        self.clock, self.loop, self._requests = clock, Loop(world, clock), {}
        self.connection = store = Connection(world, self)
        with self.loop.entered():
            self.engine = engine = Engine(store, world.rules)
            self.core, self.catalog = engine.core, Catalog(engine, store)
            undelivered = Undelivered(engine, ())
            engine.to_nodes, engine.on_record = self._perform, undelivered.hear
            self.conductor = conductor = Conductor(engine, self.catalog, undelivered, store)
            self.steps = steps = Steps(engine, conductor, 0)
            names = NodeNames(self.catalog, conductor)
            steering = Steering(engine, self.catalog, conductor, names, steps)
            last = max(world.store.submissions, default=0)
            self.commands = Commands(engine, self.catalog, INTAKE, steps, steering, last)
            self.commands.awaits_pilots = None
            if batch := world.batch:
                self.yard = yard = PilotYard(engine, batch.tokens, store.pilots())
                self.desk = PilotDesk(yard, engine, None, batch.tokens, None, undelivered)
                self.loop.create_task(yard.run())

    def hello(self, *args):
        self.loop.call_soon(self._greet, *args)

    def receive(self, *args):
        self.loop.call_soon(self._hear, *args)

    def step(self, event):
        self.loop.call_soon(self.engine.step, event)

    def submit(self, owner, submission, reply, workflow=None):
        self.request(
            lambda qm: qm.enqueue(owner, submission, workflow),
            lambda answer: answer and reply(answer["cluster"]),
        )

    def enqueue(self, owner, submission, workflow):
        flow = workflow and Flow(0, Graph(workflow), Course(), {})
        return self.commands.submit(submission, caller(owner), 0, flow)

    def command(self, number, action, procs, changes, reply):
        is_whole = len(procs) == self._world.users.accepted[number]
        ids = [str(number)] if is_whole else [f"{number}.{proc}" for proc in procs]
        self.act(Command(action, tuple(ids), changes=changes), reply)

    def act(self, command, reply):
        self._world.judge.wished(command)
        self.request(
            lambda qm: qm.commands.act(command, caller("admin")), lambda answer: answer and reply()
        )

    def request(self, handler, reply):
        """The reply gets None if the connection breaks, and False for a refusal."""
        self._requests[task := self.loop.create_task(handler(self))] = reply
        task.add_done_callback(self._answer)
        return partial(self.loop.call_soon, task.cancel)

    def die(self):
        self.loop.kill()
        requests, self._requests = self._requests, {}
        for reply in requests.values():
            self._world.timeline.after(1, reply, None)

    def _step(self, event):
        self.engine.step(event)

    def _answer(self, task):
        reply = self._requests.pop(task)
        if not task.cancelled():
            self._world.timeline.after(0, reply, not task.exception() and task.result())

    def _perform(self, deed):
        if standby := self._world.standby:
            standby.check_turn(self)
        if deed.session in self._sessions:
            super()._perform(deed)
