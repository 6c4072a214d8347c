"""Several nodes, as submit files and scripts ask for them."""

from random import Random

import pytest

from qyard.model.errors import InputError
from qyard.model.hostnames import as_runs, from_runs, member_names, shares
from qyard.model.spec import Parallel
from qyard.model.text import fill
from tests.formats.jobs import read
from tests.formats.test_scripts import directive

PARALLEL = "universe = parallel\nexecutable = /bin/true\nmachine_count = 4\n"


@pytest.mark.parametrize(
    ("line", "members", "tasks", "each"),
    [
        ("#SBATCH -N 3", 3, 3, {"cpus": 1}),
        ("#SBATCH --nodes=2-8 -n 5 -c 2 --mem-per-cpu=1G", 2, 5, {"cpus": 6, "memory": 6_144}),
        ("#SBATCH -n 8 --ntasks-per-node=4 --mem=1G", 2, 8, {"cpus": 4, "memory": 1_024}),
        ("#SBATCH -N 2 --ntasks-per-node=3 --gres=gpu:2", 2, 6, {"cpus": 3, "gpus": 2}),
        ("#SBATCH -N 2 --gpus=4", 2, 2, {"cpus": 1, "gpus": 2}),
        ("#SBATCH -N 4 -n 2", 2, 2, {"cpus": 1}),
        ("#PBS -l nodes=2:ppn=4,mem=2gb", 2, 8, {"cpus": 4, "memory": 1_024}),
        ("#PBS -l nodes=a:ppn=2+b:ppn=2", 2, 4, {"cpus": 2}),
        ("#PBS -l select=3:ncpus=4:mpiprocs=2:mem=1gb", 3, 6, {"cpus": 4, "memory": 1_024}),
        ("#PBS -l select=1:ncpus=2+2:ncpus=4", 3, 3, {"cpus": 4}),
    ],
)
def test_what_each_node_of_a_script_gets(line, members, tasks, each):
    job = directive(line)[0].job
    assert (job.parallel.members, job.script.tasks, job.requests) == (members, tasks, each)


def test_only_pbss_chunks_may_share_a_node():
    lines = ("#PBS -l select=2", "#PBS -l select=2,place=scatter", "#PBS -l nodes=2", "#SBATCH -N2")
    placements = [directive(line)[0].job.parallel.placement for line in lines]
    assert placements == ["pack", "spread", "spread", "spread"]
    assert directive("#SBATCH -N 1-4")[0].job.parallel is None


@pytest.mark.parametrize(
    ("line", "said"),
    [("#SBATCH -N 2 -n 9 --ntasks-per-node=4", "more nodes than 2"), ("#SBATCH -N 2000", "1,024")],
)
def test_impossible_numbers_of_nodes(line, said):
    with pytest.raises(InputError, match=said):
        directive(line)


def test_the_parallel_universe(tmp_path):
    more = (
        "arguments = $(Node) $INT(next)\nnext = $(Node) + 1\n+WantParallelSchedulingGroups = True"
    )
    file = read(tmp_path, f"{PARALLEL}{more}\nqueue")
    job = file.parts[0].job
    assert job.parallel == Parallel(4, "pack", ("ParallelSchedulingGroup",), on_every=True)
    assert [fill(word, {"member": "2"}) for word in job.argv[1:]] == ["2", "3"]
    assert not file.warnings


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("machine_count = 0\nqueue", "from 1 to 1,024"),
        ("request_cpus = $(Node)\nqueue", r"cannot depend on \$\(Node\)"),
        ("log = log.$(Node)\nqueue", r"cannot depend on \$\(Node\)"),
        ("input = in.$(Node)\nshould_transfer_files = YES\nqueue", "the same files"),
        ("queue 2", "several queued parts"),
        ("queue\nqueue", "several queued parts"),
    ],
)
def test_what_the_parallel_universe_refuses(tmp_path, more, said):
    with pytest.raises(InputError, match=said) as caught:
        read(tmp_path, PARALLEL + more)
    assert caught.value.where.startswith("job.sub:")


def test_jobs_of_one_machine_may_be_queued_together(tmp_path):
    file = read(tmp_path, PARALLEL + "machine_count = 1\nqueue 3")
    assert [(part.count, part.job.parallel.members) for part in file.parts] == [(3, 1)]
    assert "starts by itself" in "".join(file.warnings)


def test_names_are_distinct_and_counts_survive_slurms_notation():
    rng = Random(1)
    for _ in range(500):
        nodes = rng.choices(["a", "a-m1", "a-m2", "a.org", "a@b", "a-b"], k=rng.randrange(1, 9))
        names = member_names(nodes)
        assert len(set(names)) == len(nodes)
        assert all(names[nodes.index(node)] == node for node in {"a", "a-m1", "a.org"} & {*nodes})
        counts = shares(tasks := rng.randrange(40), len(nodes))
        assert sum(counts) == tasks and from_runs(as_runs(counts)) == counts
