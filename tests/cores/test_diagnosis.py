"""What `qs why` and the warning at submit make of nodes that refuse only for now."""

import pytest

from qyard.scheduling.diagnosis import Diagnosis
from qyard.scheduling.remedies import Remedy
from tests.cores.pool import Pool
from tests.simulation.users import part

BUSY = {"readings": {"LoadAvg": 2}}


@pytest.mark.parametrize(
    ("node", "job", "is_for_now", "step"),
    [
        ({"Requirements": "LoadAvg < 1", **BUSY}, {}, True, "wait until LoadAvg < 1"),
        ({"Suspend": "LoadAvg > 1", **BUSY}, {}, True, "wait until !(LoadAvg > 1)"),
        ({"Evict": "TotalJobRunTime >= 0"}, {}, False, "drop !(TotalJobRunTime >= 0)"),
        ({"resources": {"gpu:A": 0}}, {"more": {"gpus": 1}}, True, "wait until TARGET.GPUs >= 1"),
        ({"Requirements": "TARGET.Size < 5"}, {"attrs": {"Size": "7"}}, False, "and it is 7"),
        ({"Speed": 3}, {"requirements": "4 < Speed"}, False, "to Speed >= 3"),
    ],
)
def test_a_refusal_is_told_from_a_delay(node, job, is_for_now, step):
    pool = Pool()
    pool.join("n", **node)
    pool.users.submit(part(5, **job))
    pool.wait(1_000)
    diagnosis = Diagnosis(pool.qm.core, pool.qm.core.jobs.clusters[1], 0)
    list(diagnosis.examine(pool.view("n")))
    list((remedy := Remedy(diagnosis)).search())
    assert not pool.runs() and not diagnosis.matching()
    assert diagnosis.could_ever_run_on(pool.view("n")) == is_for_now
    assert step in remedy.steps[0]


@pytest.mark.parametrize(
    ("node", "job", "edits", "said"),
    [
        ({}, {"cpus": 8, "requirements": "RequestCpus <= 4"}, {"RequestCpus": "1"}, "1 cpus"),
        ({"Requirements": "TARGET.RequestCpus > 1"}, {"cpus": 8}, {}, "RequestCpus > 1"),
        (
            {"OpSys": '"LINUX"'},
            {"requirements": "OpSys == LINUX"},
            {"Requirements": 'OpSys == "LINUX"'},
            "needs double quotes",
        ),
        ({}, {"more": {"matlb": 1}}, {"RequestMatlb": "0"}, "did you mean matlab?"),
    ],
    ids=["mends a clause", "breaks a clause", "lost quotes", "misspelt licence"],
)
def test_the_smallest_change_is_enough_and_no_more(node, job, edits, said):
    pool = Pool(resources={"matlab": 1})
    pool.join("n", **node)
    pool.users.submit(part(5, **job))
    pool.wait(100)
    diagnosis = Diagnosis(pool.qm.core, pool.qm.core.jobs.clusters[1], 0)
    list(diagnosis.examine(pool.view("n")))
    list((remedy := Remedy(diagnosis)).search())
    assert remedy.edits() == edits
    assert said in remedy.steps[-1]
