"""The same DAG files under a real DAGMan and under qyard: what runs, and how it ends."""

import contextlib
import re
import shutil
import textwrap

import classad2
import pytest

from tests.live import dag_cases
from tests.live.rig import lines, until


def lay_out(directory, case):
    files = dag_cases.BESIDE | dag_cases.BESIDE_ONE.get(case, {})
    files |= {
        "main.dag": textwrap.dedent(dag_cases.CASES[case]) + "NODE_STATUS_FILE status\n",
        "note": dag_cases.NOTE,
    }
    (directory / "sub").mkdir(parents=True)
    for name, text in files.items():
        (directory / name).write_text(text)
        (directory / name).chmod(0o755 if text.startswith("#!") else 0o644)
    (directory / "sub/note").symlink_to("../note")
    for path in (directory, directory / "sub"):
        path.chmod(0o777)


def seen_in(directory, case, exit_code):
    trace = lines(directory / "trace")
    rescues = {
        path.name: sorted(line for line in lines(path) if re.match("DONE (?!_condor_join)", line))
        for path in directory.glob("main.dag.rescue*")
    }
    statuses = None if case in dag_cases.ODD_STATUS else statuses_in(directory / "status")
    return trace if case in dag_cases.IN_ORDER else sorted(trace), exit_code, rescues, statuses


def statuses_in(path):
    whole, *nodes, end = classad2.parseAds(path.read_text())
    counts = {name: whole[name] for name in whole if re.match("Nodes|JobProcs|DagStatus", name)}
    return counts, {ad["Node"]: ad["NodeStatus"] for ad in nodes}, end["NextUpdate"]


def by_qyard(user, case):
    """In a directory that has been laid out."""
    path = f"{user.qs('compat-path').out.strip()}:{user.env['PATH']}"
    workflow = user.submit("main.dag", env={"PATH": path})
    waited = user.qs("wait", workflow, status=None)
    exit_code = user.job(f"{workflow}.0")["ExitCode"]
    assert waited.returncode == bool(exit_code)
    return seen_in(user.cwd, case, exit_code)


@pytest.fixture(scope="module")
def by_dagman(condor_user, _shared_user, tmp_path_factory):
    """All are started at once, since DAGMan mostly sleeps. One goes on from our rescue file."""
    root = condor_user.cwd / "dags"
    for case in dag_cases.CASES:
        lay_out(root / case, case)
    _shared_user.cwd = tmp_path_factory.mktemp("failed")
    lay_out(_shared_user.cwd, "spliced_failure")
    by_qyard(_shared_user, "spliced_failure")
    lay_out(root / "resumed", "spliced_failure")
    shutil.copy(_shared_user.cwd / "main.dag.rescue001", root / "resumed")
    # Left to itself, HTCondor starts DAGMan again after any exit code above 2.
    start = "condor_submit_dag -append on_exit_remove=true main.dag"
    condor_user.run("sh", "-c", f'for dag in dags/*; do (cd "$dag" && {start}) || exit; done')

    def outcome(case):
        def ending():
            with contextlib.suppress(FileNotFoundError):
                log = (root / case / "main.dag.dagman.out").read_text()
                return re.search(r"EXITING WITH STATUS (\d+)", log)

        return seen_in(root / case, case, int(until(ending, timeout_s=400)[1]))

    yield outcome
    condor_user.run("condor_rm", "-all", status=None)


@pytest.mark.parametrize("case", dag_cases.CASES)
def test_a_dag_means_what_it_means_to_dagman(by_dagman, user, case):
    user.cwd /= case
    lay_out(user.cwd, case)
    seen, expected = by_qyard(user, case), by_dagman(case)
    assert expected[0], "nothing ran under DAGMan"
    assert seen == expected


def test_each_goes_on_from_the_other_s_rescue_file(by_dagman, condor_user, user):
    by_dagman("spliced_failure")
    user.cwd /= "resumed"
    lay_out(user.cwd, "spliced_failure")
    shutil.copy(condor_user.cwd / "dags/spliced_failure/main.dag.rescue001", user.cwd)
    seen = by_qyard(user, "resumed")
    assert seen == by_dagman("resumed") and seen[0] == ["job C in resumed"]
