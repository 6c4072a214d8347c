"""The promises of the protocol, judged by what ran, what was committed and what users were told.

It never asks a core what it believes, except to compare that with the store after a restart.
"""

from dataclasses import dataclass, field

from msgspec.structs import replace

from qyard.model import orders, records
from qyard.model.ranges import RangeSet
from qyard.model.states import ENDED, Action, Outcome, State
from qyard.scheduling.endings import MAX_LOSSES
from qyard.scheduling.health import SHORTEST_STREAK
from tests.simulation import limits
from tests.simulation.qe import KILL_MS

DURABLE = "promise 1: an accepted submission survives"
ONE_RESULT = "promise 2: one result for an attempt, one outcome for a job"
NO_REPEAT = "promise 3: a job starts again only for cause"
NO_OVERLAP = "promise 4: two attempts never run at once"
NO_HARM = "promise 5: a short outage kills nothing"
PROGRESS = "progress after healing"
LIMITS = "limits and requirements hold"

INTERRUPTIONS = (Outcome.LOST, Outcome.STOPPED, Outcome.EVICTED)


class BrokenError(AssertionError):
    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


@dataclass
class Job:
    name: tuple[int, int]
    spec: object
    state: State
    requests: dict
    owner: str
    has_record: bool = False
    is_placed: bool = False
    serial: int | None = None  # Of the latest attempt in the store.
    runs: list = field(default_factory=list)
    asked_ms: dict = field(default_factory=dict)  # When its owner last asked for each action.
    failures: int = 0  # Recorded since it was submitted or retried by hand, as is `losses`.
    losses: int = 0


@dataclass
class Placed:
    job: Job
    node: str
    at_ms: int
    requests: dict
    preempted: bool = False
    process: object = None
    result: object = None
    excused: bool = False  # Its node was in trouble, so it may count as lost.


class Judge:
    def __init__(self, world):
        self._world, self._timeline = world, world.timeline
        self.jobs, self.attempts, self.running = {}, {}, {}
        self.last_result_ms = 0
        self.evacuated = set()  # Nodes that an admin has drained with --now.
        self._told = {}
        self._terms, self._lease_until, self._troubled_ms = {}, {}, {}

    def require(self, condition, promise, detail):
        if not condition:
            raise BrokenError(promise, f"{detail}, at {self._timeline.now} ms")

    # Users.

    def asked(self, cluster, action, procs):
        for proc in procs:
            self.jobs[cluster, proc].asked_ms[action] = self._timeline.now

    def told_accepted(self, submission, cluster):
        first = self._told.setdefault(submission.key, cluster)
        self.require(first == cluster, DURABLE, f"one key gave clusters {first} and {cluster}")
        stored = self._world.store.submissions.get(cluster)
        self.require(stored and stored.submission == submission, DURABLE, f"{cluster} isn't stored")

    def told_done(self, cluster, action, procs):
        if action is Action.CANCEL:
            jobs = (self.jobs[cluster, proc] for proc in procs)
            # qm's own shell answers late, and a retry may come between.
            jobs = (
                j for j in jobs if not (self._world.storm.has_shell and Action.RETRY in j.asked_ms)
            )
            live = [job.name[1] for job in jobs if job.state not in ENDED]
            self.require(not live, ONE_RESULT, f"{cluster}.{live} outlive their cancellation")

    def recovered(self, clusters):
        for (number, proc), job in self.jobs.items():
            state = clusters[number].state_of(proc) if number in clusters else None
            state = State.IDLE if state is State.WAITING else state
            intact = state is job.state or (state is None and job.state in ENDED)
            self.require(intact, DURABLE, f"{job.name} was {job.state} and came back {state}")

    # Nodes.

    def qe_heard(self, host, order):
        match order:
            case orders.Terms():
                self._terms[host.name] = order.resources
            case orders.Lease(until_ms):
                self._last_trouble_ms(host)
                self._lease_until[host.name] = max(until_ms, self._lease_until.get(host.name, 0))
            case orders.Vacate(now=True):
                self._troubled_ms[host.name] = self._timeline.now

    def qe_died(self, host):
        self._troubled_ms[host.name] = self._timeline.now
        self._lease_until[host.name] = 0

    def resumed(self):
        self._timeline.after(KILL_MS + 5, lambda: list(map(self._check_alone, self.running)))

    def started(self, process):
        job, placed = self.jobs[process.job], self.attempts.get(process.serial)
        what = f"attempt {process.serial} at {job.name}"
        recorded = placed and placed.job is job and placed.node == process.host.known_as
        self.require(recorded, ONE_RESULT, f"{what} is not in the store")
        self.require(not placed.process, ONE_RESULT, f"{what} runs a second time")
        placed.process = process
        self.running[process] = None
        self._check_alone(process)
        if job.runs:
            self._check_cause(job, self.attempts[job.runs[-1].serial])
        job.runs.append(process)
        for fault in limits.broken_by(self, self._world, process, self._terms[process.host.name]):
            self.require(False, LIMITS, f"{what} {fault}")

    def ended(self, process, result):
        process.alive, process.result = False, result
        del self.running[process]
        if self._world.gentle and not process.host.is_ending:
            killed = result is None or result.outcome is Outcome.LOST
            self.require(not killed, NO_HARM, f"{process.job} was killed")

    def is_supervised(self, process):
        """Promise 4 holds as long as the node's qe is running."""
        host = process.host
        being_killed = process.started_ms < host.resumed_ms >= self._timeline.now - KILL_MS
        asleep = host.paused_until is not None or being_killed
        return host.qe is process.qe and (host.leaseless or not asleep)

    def _check_alone(self, process):
        copies = [p for p in self.running if p.job == process.job and self.is_supervised(p)]
        where = [copy.host.name for copy in copies]
        self.require(len(copies) < 2, NO_OVERLAP, f"{process.job} runs on {where}")

    def _check_cause(self, job, previous):
        result, what = previous.result, f"{job.name} starts again"
        self.require(result, NO_REPEAT, f"{what}, and its last run has no result")
        self.require(not result.succeeded, NO_REPEAT, f"{what} after a success")
        self.require(job.failures <= job.spec.retries, NO_REPEAT, f"{what} without retries left")
        if result.outcome in INTERRUPTIONS and not job.spec.rerun:
            asked = self._was_asked(previous, Action.HOLD, Action.RETRY)
            self.require(asked, NO_REPEAT, f"{what} in spite of --no-rerun")

    def _last_trouble_ms(self, host):
        """When the node was last without a qe or a lease, or was being stopped."""
        if host.clock.now_ms() >= self._lease_until.get(host.name, 0):
            self._troubled_ms[host.name] = self._timeline.now
        below = map(self._last_trouble_ms, getattr(host, "hosts", ()))  # Those of a site.
        return max((self._troubled_ms.get(host.name, -1), *below))

    def _was_asked(self, placed, *actions):
        # A command is heard before the commit that holds both it and the placement.
        since_ms = placed.at_ms - 2 * (self._world.storm.commit_ms + 1)
        return any(placed.job.asked_ms.get(action, since_ms - 1) >= since_ms for action in actions)

    # The store.

    def committed(self, record):
        match record:
            case records.JobRecord():
                self._job_committed(self.jobs[record.cluster, record.proc], record)
            case records.ResultRecord():
                self._result_committed(self.attempts[record.result.serial], record.result)
            case records.SubmissionRecord():
                specs = [part.job for part in record.submission.parts for _ in range(part.count)]
                for proc, spec in enumerate(specs):
                    name, state = (record.cluster, proc), State.HELD if spec.hold else State.IDLE
                    self.require(name not in self.jobs, DURABLE, f"{name} is overwritten")
                    self.jobs[name] = Job(name, spec, state, spec.requests, record.owner)
            case records.StatesRecord():
                for changes, bounds in record.edits:
                    for job in (self.jobs[record.cluster, proc] for proc in RangeSet(bounds)):
                        job.requests = job.spec.requests | changes.requests
                for state, bounds in record.bounds.items():
                    for job in (self.jobs[record.cluster, proc] for proc in RangeSet(bounds)):
                        agrees = state is job.state or not job.has_record
                        self.require(agrees, ONE_RESULT, f"{job.name} is {job.state} and {state}")
                        self._enter(job, state)

    def _job_committed(self, job, record):
        placement = record.placement
        job.has_record, job.is_placed = True, placement is not None
        if record.failures < job.failures and job.state not in ENDED:
            self._check_excuse(job, record)
        if placement and placement.serial != job.serial:
            self.require(placement.serial not in self.attempts, ONE_RESULT, "a number is reused")
            self.require(job.state is State.IDLE, NO_REPEAT, f"{job.name} is placed {job.state}")
            job.serial = placement.serial
            self.attempts[job.serial] = Placed(
                job, placement.node, self._timeline.now, job.requests
            )
        if placement and placement.preempted:
            self._check_preemption(job, self.attempts[job.serial])
        self._enter(job, record.state)

    def _check_excuse(self, job, record):
        ended = [
            p.process.result
            for p in self.attempts.values()
            if p.process and p.node == record.last_node
        ]
        failed = sum(bool(result and result.code) for result in ended)
        is_fair = job.spec.rerun and failed >= SHORTEST_STREAK
        self.require(is_fair, NO_REPEAT, f"{job.name} is let off a failure on a sound node")
        job.failures, job.losses = record.failures, job.losses + 1

    def may_give_way(self, job):
        return job.spec.preemptible

    def _check_preemption(self, job, placed):
        placed.preempted = True
        is_ranked = "Rank" in self._world.host(placed.node).attributes
        has_cause = self.may_give_way(job) or is_ranked or placed.node in self.evacuated
        self.require(has_cause, NO_REPEAT, f"{job.name} is preempted for nothing")

    def _result_committed(self, placed, result):
        job, what = placed.job, f"attempt {result.serial} at {placed.job.name}"
        self.require(not placed.result, ONE_RESULT, f"{what} has a second result")
        placed.result, self.last_result_ms = result, self._timeline.now
        if result.outcome is Outcome.LOST:
            job.losses += 1
            host = self._world.host(placed.node)
            placed.excused = self._last_trouble_ms(host) >= placed.at_ms and not self._world.gentle
            promise = NO_HARM if self._world.gentle else NO_REPEAT
            self.require(placed.excused or not placed.process, promise, f"{what} is given up")
            return
        real = placed.process and placed.process.result
        if result.outcome is Outcome.EVICTED:
            has_policy = placed.process and "Evict" in placed.process.host.attributes
            has_policy = has_policy or (placed.node == "site" and job.spec.preemptible)
            if result.message == "its site stopped it":  # As it may when it is in trouble.
                trouble_ms = self._last_trouble_ms(self._world.host(placed.node))
                # A site that starts again has forgotten that it was asked to.
                has_policy = has_policy or trouble_ms >= placed.at_ms or placed.preempted
            self.require(has_policy, NO_REPEAT, f"{what} is evicted by no policy")
            result = replace(result, message="")
            real = real and replace(real, outcome=Outcome.EVICTED)
        self.require(real == result, ONE_RESULT, f"{what} ended as {real}, not as {result}")
        if result.outcome is Outcome.STOPPED:
            asked = self._was_asked(placed, Action.HOLD, Action.CANCEL)
            self.require(asked or placed.preempted, NO_REPEAT, f"{what} was stopped unasked")
        elif result.outcome is not Outcome.EVICTED:
            job.failures += not result.succeeded

    def _enter(self, job, state):
        if state is job.state:
            return
        what = f"{job.name} goes from {job.state} to {state}"
        if job.state in ENDED:
            retried = job.state is State.FAILED and Action.RETRY in job.asked_ms
            self.require(retried and state is State.IDLE, ONE_RESULT, what)
            job.failures = job.losses = 0
        last = self.attempts.get(job.serial)
        if state is State.DONE:
            self.require(last.result and last.result.succeeded, ONE_RESULT, what)
        elif state is State.FAILED and last.result and last.result.outcome is Outcome.LOST:
            self.require(
                last.excused or last.preempted, NO_HARM, f"{what} though its node was well"
            )
            self.require(not job.spec.rerun or job.losses >= MAX_LOSSES, ONE_RESULT, what)
        elif state is State.FAILED and last.result and last.result.outcome in INTERRUPTIONS:
            self.require(not job.spec.rerun, ONE_RESULT, f"{what} for having given way")
        elif state is State.FAILED:
            self.require(job.failures > job.spec.retries, ONE_RESULT, f"{what} with retries left")
        elif state is State.CANCELLED:
            self.require(Action.CANCEL in job.asked_ms, ONE_RESULT, f"{what} unasked")
        elif state is State.HELD:
            self.require(Action.HOLD in job.asked_ms, ONE_RESULT, f"{what} unasked")
        elif job.state is State.HELD:
            self.require(Action.RELEASE in job.asked_ms, NO_REPEAT, f"{what} unasked")
        job.state = state

    def conclude(self):
        for serial, placed in self.attempts.items():
            self.require(placed.result or not placed.process, ONE_RESULT, f"{serial} has no result")
