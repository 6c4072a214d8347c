"""The same DAG files under a real DAGMan and under qyard: what runs, and how it ends."""

import contextlib
import re
import textwrap

import pytest

from tests.live import dag_cases
from tests.live.rig import lines, until

pytestmark = pytest.mark.timeout(600)


def lay_out(directory, case):
    files = dag_cases.BESIDE | dag_cases.BESIDE_ONE.get(case, {})
    files |= {"main.dag": textwrap.dedent(dag_cases.CASES[case]), "note": dag_cases.NOTE}
    (directory / "sub").mkdir(parents=True)
    for name, text in files.items():
        (directory / name).write_text(text)
    (directory / "note").chmod(0o755)
    (directory / "sub/note").symlink_to("../note")
    for path in (directory, directory / "sub"):
        path.chmod(0o777)


def seen_in(directory, case, exit_code):
    trace = lines(directory / "trace")
    rescues = {
        path.name: sorted(line for line in lines(path) if line.startswith("DONE "))
        for path in directory.glob("main.dag.rescue*")
    }
    return trace if case in dag_cases.IN_ORDER else sorted(trace), exit_code, rescues


@pytest.fixture(scope="module")
def by_dagman(condor_user):
    """All are started at once, since DAGMan mostly sleeps."""
    root = condor_user.cwd / "dags"
    for case in dag_cases.CASES:
        lay_out(root / case, case)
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
    workflow = user.submit("main.dag")
    waited = user.qs("wait", workflow, status=None)
    expected = by_dagman(case)
    assert expected[0], "nothing ran under DAGMan"
    (ad,) = user.jobs("--all", "--where", f"ClusterId == {workflow}", workflow)[:1]
    assert seen_in(user.cwd, case, ad["ExitCode"]) == expected
    assert waited.returncode == bool(expected[1])
