"""A simulated pool without faults, and questions to ask of what happened in it."""

from msgspec.structs import replace

from qyard.model.states import State
from tests.simulation.weather import CALM
from tests.simulation.world import World


class Pool(World):
    def __init__(self, **rules):
        super().__init__(seed=0, weather=CALM, **rules)

    def wait(self, duration_ms):
        self.timeline.run_for(duration_ms)

    def join(self, name, **options):
        host = self.add_host(name, **options)
        self.wait(1_500)
        return host

    def sent(self, kind, node=None):
        return [
            message
            for _, name, message in self.network.sent
            if isinstance(message, kind) and node in (None, name)
        ]

    def runs(self):
        """Every process so far, in order of assignment."""
        return [placed.process for placed in self.judge.attempts.values() if placed.process]

    def ran_on(self):
        return {run.job: run.host.name for run in self.runs()}

    def done(self):
        return [name for name, job in self.judge.jobs.items() if job.state is State.DONE]

    def busy_ms(self, owner, since_ms=0):
        """CPU time that the owner's jobs have had since then."""
        total = 0
        for run in self.runs():
            if self.judge.jobs[run.job].owner == owner:
                end_ms = run.started_ms + run.result.wall_ms if run.result else self.timeline.now
                total += max(0, end_ms - max(run.started_ms, since_ms)) * run.requests["cpus"]
        return total

    def first_run(self, cluster):
        return next((run for run in self.runs() if run.job[0] == cluster), None)

    def state(self, cluster, proc=0):
        return self.judge.jobs[cluster, proc].state

    def view(self, name):
        return self.qm.core.roster.nodes[name]

    def restart_qm(self):
        self.faults.crash_qm(None, 100)
        self.wait(5_000)

    def change_rules(self, **settings):
        self.rules = replace(self.rules, **settings)
        self.qm.step(self.rules)
