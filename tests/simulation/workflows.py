"""Random workflows, and the courier who does their steps: at least once, and sometimes twice."""

from functools import partial

from msgspec import convert

from qyard.manager.requests import Command
from qyard.model.spec import Submission
from qyard.model.states import Action
from qyard.model.steps import StepResult, StepsAsked, StepsGiven
from qyard.model.workflow import Hook, Link, Node, Settings, Workflow
from qyard.model.workflow_checks import WorkflowSubmission, checked
from tests.simulation.host import DOMAIN
from tests.simulation.whole_qm import caller

OWNER = "ann"
DEFER, KILLED = 4, -9
HOOKS = (None, None, None, Hook(("script",)), Hook(("script",), defer=(DEFER, 1)))


def invent(rng, *, is_inner=False):
    count = rng.randint(1, 2) if is_inner else rng.randint(2, 4)
    nodes = [_node(rng, f"N{place}", is_inner) for place in range(count)]
    pairs = [(a, b) for b in range(count) for a in range(b) if rng.random() < 0.6]
    for role in ("service", "final"):
        if not is_inner and rng.random() < 0.15:
            nodes.append(Node(role, role, "job"))
    status_file = "status" * (rng.random() < 0.2)
    settings = Settings("/", max_jobs=rng.choice((0, 1)), status_file=status_file, status_every_s=2)
    return Workflow(settings, tuple(nodes), tuple(Link((a,), (b,)) for a, b in pairs))


def _node(rng, name, is_inner):
    return Node(
        name,
        "subdag" if not is_inner and rng.random() < 0.1 else "job",
        "file",
        noop=rng.random() < 0.1,
        pre=rng.choice(HOOKS),
        post=rng.choice(HOOKS),
        hold=rng.choice(HOOKS),
        retries=rng.choice((0, 0, 1)),
        abort_on=1 if rng.random() < 0.1 else None,
    )


class Workflows:
    def __init__(self, world):
        self._world, self._rng = world, world.rng
        self._slips = {}  # How each script ended, or None while it runs. They outlive a courier.
        self._held, self._life, self._hang_up = {}, 0, None
        self.restart_courier(30)
        workflow, key = invent(self._rng), f"key-{next(world.numbers)}"
        submission = checked(WorkflowSubmission(workflow, DOMAIN, key=key))
        at_ms = self._rng.randrange(world.weather.storm_ms // 4)
        world.timeline.after(at_ms, world.users.send, OWNER, submission, workflow)

    def steer(self):
        """Cancels or retries a workflow, or one node of it."""
        if graphs := self._world.store.graphs:
            number = self._rng.choice(list(graphs))
            node = self._rng.choice((None, *graphs[number].nodes))
            action = self._rng.choice((Action.CANCEL, Action.RETRY, Action.RETRY))
            name = f"{number}/{node.name}" if node else str(number)
            self._world.to_qm("act", Command(action, (name,)), lambda: None)

    def restart_courier(self, duration_ms):
        if self._hang_up:
            self._hang_up()
        self._held, self._life = {}, self._life + 1
        self._after(duration_ms, self._poll)

    def leftovers(self):
        if self._world.qm.conductor.runs or None in self._slips.values():
            yield "a workflow or its script is still under way"

    def _after(self, delay_ms, action, *args):
        self._world.timeline.after(delay_ms, self._if_alive, self._life, action, *args)

    def _if_alive(self, life, action, *args):
        if life == self._life:
            action(*args)

    def _request(self, handler, reply):
        return self._world.request(handler, partial(self._if_alive, self._life, reply))

    def _poll(self):
        asked = StepsAsked(10, held=tuple(self._held))
        self._hang_up = self._request(lambda qm: qm.steps.poll(asked, caller(OWNER)), self._hear)

    def _hear(self, answer):
        given = convert(answer, StepsGiven, str_keys=True) if answer else StepsGiven()
        for step in given.steps:
            if (key := (step.workflow, step.ticket)) not in self._held:
                self._held[key] = step
                self._after(self._rng.choice((0, 5, 200)), self._do, key, step)
        for key in given.withdrawn:
            if key in self._slips:
                self._end_script(key, KILLED)
            else:
                self._slips[key] = KILLED
            self._tell(key, self._slips[key])
        self._after(20 if answer else 300, self._poll)

    def _do(self, key, step):
        if step.kind == "submit":
            self._submit(key, step)
        elif step.node is None:
            self._tell(key, 0)
        elif key not in self._slips:
            self._slips[key] = None
            self._world.judge.script_started(step)
            code = self._rng.choice((0,) * 5 + (1,) + (DEFER,) * 2 * (not self._world.healed))
            self._world.timeline.after(self._rng.choice((5, 600)), self._end_script, key, code)
        elif self._slips[key] is not None:
            self._tell(key, self._slips[key])

    def _end_script(self, key, code):
        if self._slips[key] is None:
            self._slips[key] = code
            self._world.judge.script_ended(key, code)
            if key in self._held:
                self._tell(key, code)

    def _tell(self, key, code):
        asked = StepsAsked(0, (StepResult(*key, code),), (key, *self._held))

        def hear(answer):
            self._release(key) if answer else self._after(300, self._tell, key, code)

        self._held.setdefault(key, None)
        self._request(lambda qm: qm.steps.poll(asked, caller(OWNER)), hear)

    def _submit(self, key, step):
        terms, workflow = {"key": f"step-{key}", "step": key}, None
        if step.node.role == "subdag":
            workflow = invent(self._rng, is_inner=True)
            submission = checked(WorkflowSubmission(workflow, DOMAIN, **terms))
        else:
            part = self._world.users.invent_part(self._rng.choice(("pair", "pair", "frail")))
            submission = Submission((part,), DOMAIN, **terms)

        def hear(answer):
            self._after(300, self._submit, key, step) if answer is None else self._release(key)

        self._request(lambda qm: qm.enqueue(OWNER, submission, workflow), hear)

    def _release(self, key):
        self._held.pop(key, None)
