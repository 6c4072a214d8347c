"""A simulated pool without faults, and questions to ask of what happened in it."""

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
