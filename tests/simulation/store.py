"""What qm has committed, and what it gets back from that."""

from types import SimpleNamespace

from qyard.model import records
from qyard.model.progress import NodeProgress
from qyard.model.ranges import RangeSet
from qyard.model.states import LIVE, State


class Store:
    def __init__(self, first_serial=1):
        self.submissions, self.states, self.jobs, self.nodes = {}, {}, {}, {}
        self.usage, self._next_serial = {}, first_serial
        self.graphs, self.progress, self.pilots, self.lodgers, self.tenure = {}, {}, {}, {}, None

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
            case records.GraphRecord(cluster, workflow):
                self.graphs[cluster], self.progress[cluster] = workflow, {}
            case NodeProgress():
                self.progress[record.cluster][record.place] = record
            case records.PilotRecord():
                self.pilots[record.key] = record
            case records.GuestRecord():
                self.lodgers[record.serial] = record
            case records.TenureRecord():
                self.tenure = record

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
        live = [number for number, states in self.states.items() if states.live]
        parents = {one.cluster for n in live for one in self.submissions[n].submission.after}
        return records.Recovered(
            self._next_serial,
            tuple(map(self.cluster, live)),
            tuple(node for node in self.nodes.values() if node.key),
            tuple(self.usage.values()),
            tuple(map(self.cluster, sorted(parents.difference(live)))),
        )


class Connection:
    """The store as qm's own shell asks it."""

    database = SimpleNamespace(name="store", errors=())

    def __init__(self, world, qm):
        self._world, self._store, self._qm = world, world.store, qm
        self.recover = world.store.recover

    def commit(self, batch):
        world = self._world
        if not world.standby or world.standby.may_write(self._qm):
            for record in batch:
                self._store.write(record)
                world.judge.committed(record)

    def cluster(self, number):
        return self._store.cluster(number) if number in self._store.submissions else None

    def cluster_with_key(self, owner, key):
        return next(
            (n for n, r in self._store.submissions.items() if r.submission.key == key), None
        )

    def clusters_from(self, first, owner, limit):
        return [number for number in self._store.submissions if number >= first][:limit]

    def jobs(self, number, procs):
        return [job for proc, job in sorted(self._store.jobs[number].items()) if proc in procs]

    def graph(self, number):
        return self._store.graphs[number], self._store.progress[number]

    def pilots(self):
        return [one for one in self._store.pilots.values() if one.source or one.state or one.pilot]

    def guests(self):
        return [one for one in self._store.lodgers.values() if one.cluster]

    def tenure(self):
        return self._store.tenure
