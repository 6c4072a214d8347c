"""Rescue files, in and out."""

import contextlib
import subprocess

import pytest
from msgspec.structs import replace

from qyard.formats.dag.rescue import retire_rescues, write_rescue
from qyard.model.errors import InputError
from tests.data import need
from tests.formats.dags import nodes, read, refusal
from tests.formats.oracle import CONDOR_SUBMIT, ENVIRON

DAG = "JOB A a\nJOB B b\nRETRY B 3 UNLESS-EXIT 9\nSPLICE S s.dag"
BESIDE = {"s.dag": "JOB I i"}


def done(dag):
    return [node.name for node in dag.workflow.nodes if node.done]


def rescues(directory):
    return sorted(path.name.removeprefix("main.dag") for path in directory.glob("*rescue*"))


@pytest.fixture
def settings(tmp_path):
    return read(tmp_path, DAG, BESIDE).workflow.settings


def test_the_newest_is_obeyed_unless_another_is_named(tmp_path, settings):
    write_rescue(settings, ["A"], ["B"], {"B": 0}, mark="first")
    write_rescue(settings, ["A", "S+I"], ["B"], {"B": 0}, mark="second")
    (tmp_path / "main.dag.rescue003.old").write_text("DONE B")
    newest = read(tmp_path, DAG)
    assert (newest.rescue, done(newest)) == ("main.dag.rescue002", ["A", "S+I"])
    assert nodes(newest)["B"].retries_left is None
    assert done(read(tmp_path, DAG, rescue=1)) == ["A"]
    assert done(read(tmp_path, DAG, rescue=0)) == []
    assert done(read(tmp_path, f"{DAG}\nCONFIG c", {"c": "DAGMAN_AUTO_RESCUE = false"})) == []
    assert "cannot read main.dag.rescue007" in refusal(tmp_path, DAG, rescue=7).cause


def test_retries_are_carried_over_if_the_configuration_says_so(tmp_path, settings):
    text = f"{DAG}\nCONFIG c"
    keeping = read(tmp_path, text, {"c": "DAGMAN_RESET_RETRIES_UPON_RESCUE = False"})
    write_rescue(keeping.workflow.settings, [], ["A"], {"B": 1}, mark="")
    node = nodes(read(tmp_path, text))["B"]
    assert (node.retries, node.retries_left, node.unless_exit) == (3, 1, 9)


def test_writing_one_again_makes_no_second(tmp_path, settings):
    for mark in ("one", "one", "two"):
        path = write_rescue(settings, ["A"], ["B"], {}, mark=mark, umask=0o027)
    assert rescues(tmp_path) == [".rescue001", ".rescue002"]
    assert (tmp_path / path).stat().st_mode & 0o777 == 0o640
    write_rescue(replace(settings, other_files=("s.dag",)), ["1.I"], [], {}, mark="")
    assert done(read(tmp_path, DAG, others=["s.dag"])) == ["1.I"]
    assert "_multi.rescue001" in rescues(tmp_path)


def test_later_ones_are_renamed_and_that_can_be_undone(tmp_path, settings):
    for mark in "123":
        write_rescue(settings, [], ["A"], {}, mark=mark)
    with pytest.raises(InputError), contextlib.ExitStack() as undoing:
        retire_rescues(settings, 1, undoing)
        assert rescues(tmp_path) == [".rescue001", ".rescue002.old", ".rescue003.old"]
        raise InputError("refused")
    assert rescues(tmp_path) == [".rescue001", ".rescue002", ".rescue003"]


def test_dagmans_own_join_nodes_are_passed_over_but_no_other_stranger(tmp_path, settings):
    lines = "DONE _condor_join_node0\nDONE S+_condor_join_node1\nDONE A\n"
    assert done(read(tmp_path, DAG, {"main.dag.rescue001": lines})) == ["A"]
    error = refusal(tmp_path, DAG, {"main.dag.rescue001": lines + "DONE gone"})
    assert (error.where, error.cause) == ("main.dag.rescue001:4", "there is no node 'gone'")
    assert "start afresh" in error.fix


def test_htcondors_checker_reads_ours(tmp_path, settings):
    need((checker := CONDOR_SUBMIT.with_name("condor_dag_checker")).exists(), checker.name)
    keeping = replace(settings, rescue_resets_retries=False)
    path = write_rescue(keeping, ["A"], ["B"], {"B": 2}, mark="workflow 1", total=2)
    for text, status in (("JOB A a\nJOB B b", 0), ("JOB B b", 1)):
        (tmp_path / "both.dag").write_text(f"{text}\nINCLUDE {path}\n")
        assert subprocess.call([checker, "both.dag"], cwd=tmp_path, env=ENVIRON) == status
