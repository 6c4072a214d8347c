"""The promises as they are for workflows, judged by how jobs and scripts really ended."""

from collections import Counter

from qyard.model import records
from qyard.model.progress import NodeProgress, Phase
from qyard.model.states import ENDED, Action, State
from tests.simulation.gangs import GangJudge
from tests.simulation.judge import LIMITS, NO_OVERLAP, NO_REPEAT, ONE_RESULT
from tests.simulation.whole_qm import Ordered

IN_ORDER = "a workflow's node starts only after its parents have succeeded"


class WorkflowJudge(GangJudge):
    """A node is named by its workflow and its place."""

    def __init__(self, world):
        super().__init__(world)
        self._graphs, self._wishes = world.store.graphs, Counter()
        self._latest, self._tries = {}, Counter()  # The jobs of a node's last try, and how many.
        self._scripts, self._codes = {}, {}  # Those that run; how a node's last of each kind ended.

    def wished(self, command):
        self._wishes[int(command.ids[0].replace("/", ".").partition(".")[0]), command.action] += 1

    def script_started(self, step):
        names = [node.name for node in self._graphs[step.workflow].nodes]
        node = step.workflow, names.index(step.node.name)
        if step.kind != "hold":
            self.require(not self._is_busy(node), NO_OVERLAP, f"a script joins {node}")
            self._scripts[step.workflow, step.ticket] = node, step.kind

    def script_ended(self, key, code):
        if script := self._scripts.pop(key, None):
            self._codes[script] = code

    def committed(self, record):
        super().committed(record)
        match record:
            case Ordered(command):
                self._check_command(command)
                self.asked(command.cluster.id, command.action, command.procs)
            case records.SubmissionRecord(cluster, node=records.NodeOf(workflow, place)):
                size = sum(part.count for part in record.submission.parts)
                self._check_try(node := (workflow, place))
                self._latest[node] = [self.jobs[cluster, proc] for proc in range(size)]
                self._codes.pop((node, "post"), None)
                self._world.users.accepted[cluster] = size
            case NodeProgress(workflow, place, Phase.PRE, stop=None) if record.ticket:
                self._check_parents((workflow, place))

    def _check_command(self, command):
        cluster, action = command.cluster, command.action
        if not command.cause:
            is_wanted = self._wishes[cluster.id, action] or action not in (
                Action.CANCEL,
                Action.HOLD,
            )
            return self.require(is_wanted, ONE_RESULT, f"nobody asked to {action} {cluster.id}")
        number, place = cluster.record.node.workflow, cluster.record.node.place
        jobs, nodes = self._latest[number, place], self._graphs[number].nodes
        has_cause = any(job.state in (State.FAILED, State.CANCELLED) for job in jobs)
        has_cause |= nodes[place].role == "service" or any(node.abort_on for node in nodes)
        has_cause |= self._is_disturbed(number)
        return self.require(has_cause, ONE_RESULT, f"its workflow stops {cluster.id} for nothing")

    def _check_try(self, node):
        number, place = node
        graph, retried = self._graphs[number], self._wishes[number, Action.RETRY]
        self._check_parents(node)
        self.require(not self._is_busy(node), NO_OVERLAP, f"{node} has two tries at once")
        is_ready = not graph.nodes[place].pre or self._codes.get((node, "pre")) == 0
        self.require(is_ready, IN_ORDER, f"{node} is submitted in spite of its PRE script")
        self._tries[node] += 1
        most = (1 + graph.nodes[place].retries) * (1 + retried)
        is_due = self._tries[node] <= most and (retried or not self._has_succeeded(node))
        self.require(is_due, NO_REPEAT, f"{node} is tried again")
        plain = (p for p, one in enumerate(graph.nodes) if one.role != "service")
        others = sum(self._has_live_jobs((number, p)) for p in plain)
        is_throttled = graph.settings.max_jobs and graph.nodes[place].role != "service"
        self.require(not is_throttled or others < graph.settings.max_jobs, LIMITS, "max_jobs")

    def _check_parents(self, node):
        number, place = node
        for link in self._graphs[number].links:
            if place in link.children:
                is_free = all(self._has_succeeded((number, parent)) for parent in link.parents)
                self.require(is_free, IN_ORDER, f"{node} starts before {link.parents}")

    def _has_succeeded(self, node):
        number, place = node
        if (described := self._graphs[number].nodes[place]).pre and self._codes.get((node, "pre")):
            return False
        if described.post:
            return self._codes.get((node, "post")) == 0
        jobs = self._latest.get(node, ())
        return described.noop or {job.state for job in jobs} == {State.DONE}

    def _has_live_jobs(self, node):
        return any(job.state not in ENDED or job.is_placed for job in self._latest.get(node, ()))

    def _is_busy(self, node):
        return self._has_live_jobs(node) or any(n == node for n, _ in self._scripts.values())

    def _is_disturbed(self, number):
        wished = self._wishes[number, Action.CANCEL] or self._wishes[number, Action.RETRY]
        return bool(wished) or Action.CANCEL in self.jobs[number, 0].asked_ms

    def _enter(self, job, state):
        if not job.spec.universe or state is job.state:
            return super()._enter(job, state)
        number, what = job.name[0], f"workflow {job.name[0]} goes from {job.state} to {state}"
        if job.state in ENDED:
            self.require(self._wishes[number, Action.RETRY], ONE_RESULT, what)
        elif state in (State.DONE, State.FAILED):
            roles = {(number, p): one.role for p, one in enumerate(self._graphs[number].nodes)}
            self.require(not any(map(self._is_busy, roles)), ONE_RESULT, f"{what} while it is busy")
            deciding = [node for node, role in roles.items() if role == "final"]
            deciding = deciding or [node for node, role in roles.items() if role != "service"]
            is_sound = all(map(self._has_succeeded, deciding))
            is_excused = state is State.FAILED and self._is_disturbed(number)
            self.require(is_sound == (state is State.DONE) or is_excused, ONE_RESULT, what)
        else:
            return super()._enter(job, state)
        job.state = state
        return None
