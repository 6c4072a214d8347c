"""DAG files by others, by chance and as saved."""

import json
import random
import subprocess

import msgspec
import pytest

from qyard.formats.dag.reading import read_dag
from qyard.formats.dag.statements import FORMS
from qyard.formats.kinds import is_dag
from qyard.manager.workflows.intake import decode_workflow
from qyard.model.errors import InputError
from tests.data import need, shared_data
from tests.formats.dags import edges, lay_out, nodes, read, refusal, variables
from tests.formats.oracle import CONDOR_SUBMIT, ENVIRON
from tests.formats.test_as_saved import SAVINGS

EVERYTHING = {
    "main.dag": """# résumé
CONFIG my.conf
JOB A "mes données.sub" DIR d
JOB B {
executable = é
}
SPLICE S s.dag
VARS A x="é \\"1\\"" \\
  +Y="2"
SCRIPT DEFER 1 2 POST A post $RETURN
RETRY ALL_NODES 2 UNLESS-EXIT 3
ABORT-DAG-ON B 1 RETURN 2
SET_JOB_ATTR Lab = 1
DOT g.dot UPDATE
ENV SET A=1
PARENT A B CHILD S
""",
    "s.dag": "SUBDAG EXTERNAL I i.dag\nCATEGORY I c\nMAXJOBS c 1\nPIN_IN I 1\n",
    "my.conf": "DAGMAN_MAX_JOBS_SUBMITTED = 4\n",
    "main.dag.rescue001": "DONE A\n",
}


def test_every_real_dag_reads_as_htcondors_checker_counts_it():
    checker = CONDOR_SUBMIT.with_name("condor_dag_checker")
    need(checker.exists(), "condor_dag_checker")
    paths = sorted(shared_data("htcondor/dag").rglob("*.dag"))
    assert len(paths) >= 23
    for path in paths:
        assert is_dag(path.read_bytes(), path.name)
        dag = read_dag(path.name, str(path.parent))
        decode_workflow(msgspec.json.encode({"workflow": dag.workflow}))  # The pool would take it.
        words = [checker, "-json", "-NoJoinNodes", path.name]
        (theirs,) = json.loads(subprocess.check_output(words, cwd=path.parent, env=ENVIRON))
        roles = [node.role for node in dag.workflow.nodes]
        counted = {name.removeprefix("Total"): count for name, count in theirs.items()}
        assert len(roles) == counted["Nodes"], path
        assert len(edges(dag)) == counted.get("NumArcs", 0), path
        assert roles.count("subdag") == counted.get("NumSubDAGs", 0), path
        assert roles.count("final") == ("FinalNode" in counted), path


def test_a_real_rescue_file():
    directory = shared_data("htcondor/dag/pegasus-isi__pegasus")
    name = "hierarchical-workflow-0.dag"
    dag = read_dag(name, str(directory), rescue=f"hierarchical_wf_failure/{name}.rescue001")
    assert (sum(node.done for node in dag.workflow.nodes), len(dag.workflow.nodes)) == (6, 13)


@pytest.mark.parametrize("saving", ["crlf", "cr", "mark", "notepad"])
def test_however_they_were_saved(tmp_path, saving):
    clean = read(tmp_path, "", EVERYTHING)
    assert nodes(clean)["A"].done and variables(nodes(clean)["A"]) == {"x": 'é "1"', "My.Y": "2"}
    saved = {name: SAVINGS[saving](text.rstrip("\n")) for name, text in EVERYTHING.items()}
    assert read(tmp_path, "", saved) == clean


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_comes_back_whatever_the_order_of_its_lines(tmp_path, seed):
    rng = random.Random(seed)
    names = [f"n{n}" for n in range(rng.randrange(2, 12))]
    values = {name: "".join(rng.choices("a \t\"'\\#={é", k=rng.randrange(6))) for name in names}
    lines, expected = [f"JOB {name} a.sub" for name in names], set()
    for name, value in values.items():
        escaped = value.replace("\\", "\\\\").replace('"', '\\"')
        lines.append(f'VARS\t{name} x = "{escaped}"')
    for _ in range(rng.randrange(1, 8)):
        cut = rng.randrange(1, len(names))
        parents, children = rng.choices(names[:cut], k=3), rng.choices(names[cut:], k=2)
        lines.append(
            rng.choice([" ", "\t", " \\\n"]).join(["Parent", *parents, "child", *children])
        )
        expected |= {f"{parent}>{child}" for parent in parents for child in children}
    rng.shuffle(lines)
    dag = read(tmp_path, (text := "\n".join(lines)).encode())
    assert edges(dag) == expected
    assert {name: variables(node)["x"] for name, node in nodes(dag).items()} == values

    spliced = read(tmp_path, "JOB A a\nSPLICE S s\nPARENT A CHILD S", {"s": text.encode()})
    firsts = set(names) - {edge.split(">")[1] for edge in expected}
    inner = {"S+" + edge.replace(">", ">S+") for edge in expected}
    assert edges(spliced) == inner | {f"A>S+{name}" for name in firsts}

    parent, child = rng.choice(sorted(expected)).split(">")
    error = refusal(tmp_path, f"{text}\nPARENT {child} CHILD {parent}".encode())
    assert error.where == f"main.dag:{len(text.split(chr(10))) + 1}"
    assert f"{child} -> {parent}" in error.cause


@pytest.mark.parametrize("seed", range(10))
def test_a_damaged_file_reads_or_is_refused_with_its_place(tmp_path, seed):
    rng = random.Random(seed)
    pieces = [*FORMS, *"\"'\\{}=+#\n\t\x1c\xa0", "@=", "A", "S", "ALL_NODES", "-1", "9" * 5000, ""]
    lay_out(tmp_path, EVERYTHING)
    refused = 0
    for _ in range(100):
        name = rng.choice(["main.dag", *EVERYTHING])
        words = EVERYTHING[name].replace("\n", " \n ").split(" ")
        for _ in range(rng.randrange(1, 4)):
            at = rng.randrange(len(words))
            words[at : at + rng.randrange(2)] = [rng.choice(pieces)]
        try:
            read(tmp_path, EVERYTHING["main.dag"], {name: " ".join(words).encode()})
        except InputError as error:
            refused += 1
            assert error.where.partition(":")[0] in EVERYTHING and len(str(error)) < 1500
        lay_out(tmp_path, {name: EVERYTHING[name]})
    assert 0 < refused < 100
