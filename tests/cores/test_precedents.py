"""A submission that follows a precedent gets the shape that it would have had by itself."""

from random import Random

import pytest

from qyard.model.records import NodeOf, SubmissionRecord
from qyard.model.spec import Callback, Dependency, JobSpec, Part, Submission
from qyard.model.transfer import Transfer
from qyard.scheduling import backlog
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.precedents import Precedents
from tests.cores.instant import InstantPool
from tests.simulation.users import part

BY_JOB = ("", "proc", "")
JOB = {
    "argv": [("a",), ("b",), ("a", "x"), ("a", BY_JOB)],
    "cwd": ["/a", "/b"],
    "stdin": ["/dev/null", "in"],
    "stdout": [None, "out", BY_JOB],
    "stderr": [None, "err"],
    "env": [{}, {"A": "1"}],
    "name": ["", "one", "two"],
    "log": ["", "log"],
    "log_notes": ["", "note", ("", "cluster", "")],
    "priority": [0, 1],
    "requests": [{"cpus": 1}, {"cpus": 2}],
    "transfer": [None, Transfer(), Transfer(inputs=(("", "cluster", ""),))],
    "requirements": ["MY.Own > 1", "true", "NumJobStarts < 3", ("1 < ", "cluster", "")],
    "attrs": [
        {"Own": "1", "Other": "1", "RequestToken": "1"},
        {"Own": "2", "Other": "1", "RequestToken": "1"},
        {"Own": "1", "Other": "1", "RequestToken": "2"},
        {"Own": "Other", "Other": "1", "RequestToken": "1"},
        {"Own": "Other", "Other": "2", "RequestToken": "1"},
        {"Own": "Other", "Other": ("", "cluster", ""), "RequestToken": "1"},
        {"Own": "1", "Other": "1", "RequestToken": ("", "cluster", "")},
        {"Own": "Cmd", "Other": "1", "RequestToken": "1"},
        {"Own": "1", "Other": "1", "RequestToken": "1", "AccountingGroup": '"x"'},
    ],
}
REST = {
    "owner": ["ann", "bob"],
    "host": ["here", "there"],
    "callback": [None, Callback("secret", "here")],
    "after": [(), (Dependency("1"),)],
    "node": [None, NodeOf(1, 0, "A", 1), NodeOf(2, 0, "B", 1)],
    "array": [(), ((0, 1, 1),), ((5, 6, 1),), ((0, 3, 1),)],
}
CHOICES = JOB | REST


def cluster_of(number, chosen):
    parts = (Part(JobSpec(**{name: chosen[name] for name in JOB}), array=chosen["array"]),)
    submission = Submission(parts, **{name: chosen[name] for name in ("host", "callback", "after")})
    return Cluster(
        SubmissionRecord(number, chosen["owner"], number, submission, b"", chosen["node"])
    )


def every_attribute():
    return sorted(cluster_of(1, {name: ones[-1] for name, ones in CHOICES.items()}).submitted(0))


@pytest.mark.parametrize("read", ["Nothing", "*", *every_attribute()])
def test_whatever_a_node_reads(read, monkeypatch):
    def shapes():
        rng, queue, found = Random(read), InstantPool().core.backlog, []
        queue.nodes_read([read.lower()])
        usual = {name: ones[0] for name, ones in CHOICES.items()}
        changes = [{name: one} for name, ones in CHOICES.items() for one in ones] * 2
        for number, change in enumerate(rng.sample(changes, len(changes)), 1):
            lane = queue.lane_for(cluster_of(number, usual | change), 0)
            shape = lane.shape
            found.append((shape.text, shape.extras, shape.travels, shape.is_homebound))
            found.append((lane.reads_history, lane.line.account.name))
        return found

    with_precedents = shapes()
    monkeypatch.setattr(Precedents, "find", lambda *_: None)
    assert with_precedents == shapes()


def test_submissions_that_differ_in_what_nothing_reads_are_shaped_once(monkeypatch):
    pool, shaped, shape = InstantPool(), [], backlog.Backlog._shape
    monkeypatch.setattr(
        backlog.Backlog, "_shape", lambda *a, **k: shaped.append(a[1].id) or shape(*a, **k)
    )
    for number in range(6):
        attrs = {"Seed": str(number), "Size": str(number % 2)}
        pool.submit(part(1, requirements="MY.Size < 5", attrs=attrs, name=f"run{number}"))
    assert shaped == [1, 2]
    pool.add_node(cpus=1, ad="[Requirements = TARGET.Seed > 2]")
    assert shaped == [1, 2, 1, 2, 3, 4, 5, 6]
