"""What qm has committed, and what it gets back from that."""

from qyard.model import records
from qyard.model.ranges import RangeSet
from qyard.model.states import LIVE, State


class Store:
    def __init__(self):
        self.submissions, self.states, self.jobs, self.nodes = {}, {}, {}, {}
        self.usage, self._next_serial = {}, 1

    def write(self, record):
        match record:
            case records.JobRecord():
                self.jobs[record.cluster][record.proc] = record
            case records.SerialRecord(next_serial):
                self._next_serial = next_serial
            case records.SubmissionRecord():
                self.submissions[record.cluster], self.jobs[record.cluster] = record, {}
            case records.StatesRecord():
                self.states[record.cluster] = record
            case records.UsageRecord():
                self.usage[record.owner] = record
            case records.NodeRecord():
                self.nodes[record.name] = record

    def cluster(self, number):
        jobs = [job for _, job in sorted(self.jobs[number].items())]
        newer = {
            state: tuple(RangeSet.of(job.proc for job in jobs if job.state is state).bounds)
            for state in State
        }
        in_memory = tuple(job for job in jobs if job.state in LIVE or job.placement)
        return records.StoredCluster(
            self.submissions[number], self.states[number], newer, in_memory
        )

    def failed(self, number):
        return tuple(job for job in self.jobs[number].values() if job.state is State.FAILED)

    def recover(self):
        return records.Recovered(
            self._next_serial,
            tuple(self.cluster(number) for number, states in self.states.items() if states.live),
            tuple(node for node in self.nodes.values() if node.key),
            tuple(self.usage.values()),
        )
