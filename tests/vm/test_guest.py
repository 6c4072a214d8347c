"""Runs other tests in the guest, all in one boot, and reports each here.

Only those that are selected run: `pytest tests/vm -k swap`. QYARD_GUEST=v1 gives it cgroup v1.
"""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.data import ROOT
from tests.live.rig import lines
from tests.vm.machine import boot, need_machine
from tests.vm.reporter import FINISHED

FILES = (
    "tests/vm/hardware.py",
    "tests/cgroups/test_kernel.py",
    "tests/live/test_cgroups.py",
    "tests/live/test_cgroups_rootless.py",
)
# Slow, and the same on any kernel.
LEFT_OUT = {
    "test_a_pool_that_may_make_no_groups_polls_memory",
    "test_an_exit_code_is_not_evidence_of_memory",
}
TESTS = [
    pytest.param(f"{path}::{name}", id=f"{Path(path).stem}.{name}")
    for path in FILES
    for name in re.findall(r"(?m)^def (test_\w+)", (ROOT / path).read_text())
    if name not in LEFT_OUT
]
TIMEOUT_S = 1_800
PATIENCE = 10  # Starting a daemon there can take a minute.


@pytest.fixture(scope="module")
def guest(request, tmp_path_factory):
    """Its reports, and its console."""
    need_machine()
    ours = [item for item in request.session.items if item.path == request.path]
    command = ["env", "CI=true", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", "PYTHONDONTWRITEBYTECODE=1"]
    command += [f"QYARD_TEST_PATIENCE={PATIENCE}"]
    command += [sys.executable, "-m", "pytest", "-q", "--tb=short", "--color=no"]
    command += ["-p", "pytest_timeout", f"--timeout={TIMEOUT_S}"]
    command += ["-p", "tests.vm.reporter", "-p", "no:cacheprovider"]
    command += [item.callspec.params["test"] for item in ours]
    directory, cgroups = tmp_path_factory.mktemp("guest"), os.environ.get("QYARD_GUEST", "v2")
    console = boot(directory, cgroups, shlex.join(command), TIMEOUT_S)
    return list(map(json.loads, lines(directory / "exchange/reports"))), console


@pytest.mark.timeout(TIMEOUT_S + 60)
@pytest.mark.parametrize("test", TESTS)
def test_in_the_guest(guest, test):
    reports, console = guest
    ours = [row for row in reports if row[0].partition("[")[0] == test]
    if faults := [f"{name} {how}:\n{why}" for name, _, how, _, why in ours if how != "passed"]:
        pytest.fail("\n".join(faults), pytrace=False)
    if FINISHED not in reports or not any(stage == "call" for _, stage, *_ in ours):
        pytest.fail(f"the guest did not finish:\n{console[-4000:]}", pytrace=False)
