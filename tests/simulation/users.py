"""People who submit jobs and change their minds, over connections that break."""

from functools import partial

from qyard.model.changes import Changes
from qyard.model.ranges import RangeSet
from qyard.model.spec import Callback, Dependency, JobSpec, Parallel, Part, Submission
from qyard.model.states import Action
from qyard.model.transfer import Transfer
from tests.simulation.host import DOMAIN
from tests.simulation.terms_judge import POLICIES

ASK_AGAIN_MS = 700
EXTRA_REQUESTS = ({"seat": 1}, {"seat": 2}, {"gpus": 1}, {"gpus": 2}, {"milligpus": 400})
EDITS = (Changes({"memory": 200}), Changes({"cpus": 2}), Changes(priority=9), Changes(rank="1"))


def part(duration_ms, count=1, *, failing_percent=0, cpus=1, memory=1, more=None, **spec):
    """`count` jobs of one length, or one job for each length in a list."""
    items = tuple(map(str, duration_ms)) if isinstance(duration_ms, list) else ()
    argv = ("work", ("", "item", "") if items else str(duration_ms), str(failing_percent))
    job = JobSpec(argv, "/", requests={"cpus": cpus, "memory": memory, **(more or {})}, **spec)
    return Part(job, items=items) if items else Part(job, array=((0, count, 1),))


class Users:
    def __init__(self, world):
        self._world, self._rng = world, world.rng
        self.accepted = {}  # Cluster to its number of jobs.
        self.unanswered = set()

    def begin(self):
        weather = self._world.weather
        for _ in range(weather.submissions):
            self._world.timeline.after(self._rng.randrange(weather.storm_ms), self._invent)
        if "loops" in weather.features:
            self._world.timeline.after(self._rng.randrange(weather.storm_ms), self._loop, 24)
        self._keep_commanding()

    def submit(self, *parts, owner="ann", **options):
        submission = Submission(parts, DOMAIN, key=f"key-{next(self._world.numbers)}", **options)
        self.send(owner, submission)

    def send(self, owner, submission, *workflow):
        self.unanswered.add(submission.key)
        self._send(owner, submission, workflow)

    def command(self, cluster, action, procs=None, changes=None):
        procs = procs or RangeSet.span(0, self.accepted[cluster])
        reply = partial(self._world.judge.told_done, cluster, action, procs)
        self._world.to_qm("command", cluster, action, procs, changes, reply)

    def _send(self, owner, submission, workflow, *, regardless=False):
        if regardless or submission.key in self.unanswered:
            reply = partial(self._hear, owner, submission, workflow)
            self._world.to_qm("submit", owner, submission, reply, *workflow)
            self._world.timeline.after(ASK_AGAIN_MS, self._send, owner, submission, workflow)

    def _hear(self, owner, submission, workflow, cluster):
        world = self._world
        if self._rng.random() < world.weather.loss:
            return
        world.judge.told_accepted(submission, cluster)
        self.accepted[cluster] = sum(part.count for part in submission.parts)
        self.unanswered.discard(submission.key)
        if self._rng.random() < world.weather.repeats:
            again = partial(self._send, owner, submission, workflow, regardless=True)
            world.timeline.after(self._rng.randrange(20_000), again)

    def _invent(self):
        rng, weather = self._rng, self._world.storm
        workload = rng.choice(weather.workloads)
        kinds = rng.choices(("short", "medium", "failing"), k=3) if workload == "parts" else None
        self.submit(
            *map(self.invent_part, kinds or [workload]),
            owner=rng.choice(weather.owners),
            max_running=None if weather.overrides else rng.choice((None, None, None, 1, 3)),
            callback=Callback("secret", DOMAIN) if workload == "single" else None,
            after=self._invent_dependencies() if "dependencies" in weather.features else (),
        )

    def _invent_dependencies(self):
        rng, found = self._rng, {}
        for cluster in rng.sample(list(self.accepted), min(len(self.accepted), rng.randint(1, 2))):
            job = rng.choice((f"{cluster}", f"{cluster}.{rng.randrange(self.accepted[cluster])}"))
            found[
                Dependency(job, rng.choice(("success", "success", "failure", "any", "start")))
            ] = 1
        return tuple(found)

    def _loop(self, left):
        """Single jobs in quick succession. One of the last may be no short one."""
        weather = self._world.storm
        duration_ms = self._rng.choice((5, 5, 1_500)) if left < 6 else 5
        self.submit(part(duration_ms, **weather.overrides), owner=weather.owners[0])
        if left:
            self._world.timeline.after(self._rng.choice((1, 5, 20)), self._loop, left - 1)

    def invent_part(self, workload):
        rng, weather = self._rng, self._world.storm
        long_ms = 3 * weather.lease_ms
        durations, count = {
            "short": (rng.randint(1, 40), rng.randint(5, 40)),
            "mixed": (rng.choices((5, 30, long_ms), (10, 5, 1), k=20), 0),
            "deceptive": ([5] * 30 + [long_ms] * 8, 0),
            "medium": (rng.randint(300, 3_000), rng.randint(2, 8)),
            "long": (rng.randint(long_ms // 2, long_ms), rng.randint(1, 3)),
            "failing": (rng.choice((10, 500)), rng.randint(2, 6)),
            "single": (rng.randint(1, 5_000), 1),
        }.get(workload) or {
            "burst": (rng.randint(1, 40), rng.randint(3, 6)),
            "pair": (rng.choice((10, 300, 1_500)), rng.randint(1, 2)),
            "frail": (rng.choice((10, 500)), rng.randint(1, 2)),
            "lasting": (rng.randint(weather.longest_ms // 2, weather.longest_ms), 1),
        }[workload]
        spec = {
            "failing_percent": 60 if workload in ("failing", "frail") else 0,
            "cpus": rng.choice((1, 1, 1, 2)),
            "memory": rng.choice((1, 1, 700)),
            "retries": rng.choice((0, 0, 2)),
            "rerun": rng.random() > 0.25,
            "priority": rng.choice((0, 0, 0, 5, -5)),
            "hold": rng.random() < 0.1,
            "requirements": rng.choice(("true", "true", "true", "TARGET.Licensed")),
            "rank": rng.choice(("0", "0", "TARGET.Cpus", "-TARGET.Cpus")),
        }
        if weather.shared:
            spec |= {
                "more": rng.choice(({},) * 6 + EXTRA_REQUESTS),
                "preemptible": rng.random() < 0.25,
                "exclusive": rng.random() < 0.1,
                "time_limit_s": rng.choice((None, 4 * long_ms / 1000, 8 * long_ms / 1000)),
            }
        if "preemption" in weather.features:
            spec |= {"cpus": 2, "preemptible": rng.random() < 0.8 - 0.4 * len(self.accepted)}
        if "policies" in weather.features:
            spec["attrs"] = rng.choice(POLICIES)
        if "site" in weather.features and rng.random() < 0.9:
            spec["transfer"] = Transfer()
        if weather.gangs and rng.random() < weather.gangs:
            placement, alike = rng.choice(("spread", "pack")), rng.choice(((), (), ("Licensed",)))
            spec["parallel"] = Parallel(rng.randint(1, 4), placement, alike, rng.random() < 0.3)
            durations = durations[-4:] if isinstance(durations, list) else durations
            count = min(count, 4)
        return part(durations, count, **spec | weather.overrides)

    def _keep_commanding(self):
        rng, world = self._rng, self._world
        if world.healed or not world.weather.commands:
            return
        world.timeline.after(
            rng.randrange(2 * world.weather.command_every_ms), self._keep_commanding
        )
        if not self.accepted:
            return
        cluster = rng.choice(list(self.accepted)[-3:])
        size, name = self.accepted[cluster], rng.choice(world.weather.commands)
        procs = RangeSet.of(rng.sample(range(size), rng.choice((size, rng.randint(1, size)))))
        if name == "hold_briefly":
            self.command(cluster, Action.HOLD, procs)
            world.timeline.after(rng.randrange(300), self.command, cluster, Action.RELEASE, procs)
        elif name in ("edit", "boost"):
            changes = rng.choice(EDITS) if name == "edit" else Changes(boosted=True)
            self.command(cluster, Action.EDIT, procs, changes)
        else:
            changes = rng.choice((None, Changes({"memory": 300}))) if name == "retry" else None
            self.command(cluster, Action(name), procs, changes)
