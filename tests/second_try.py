"""Which failures CI may try again, with the machine to themselves.

The suite runs hundreds of real daemons side by side, and a starved one can miss a deadline.
"""

import re

import pytest

LIST = ".pytest_cache/second-try"
FILES_MAX = 3


def worth_trying_again(status, failures):
    """Their ids, or none if anything points to a fault that load cannot explain."""
    has_crash = any("Traceback (most" in report.longreprtext for report in failures)
    # A shared pool's teardown judges all the tests that used it, so a run of one proves nothing.
    outside_a_test = any(report.when not in ("setup", "call") for report in failures)
    files = {report.nodeid.partition("::")[0] for report in failures}
    if status != pytest.ExitCode.TESTS_FAILED or has_crash or outside_a_test:
        return []
    if len(files) > FILES_MAX:
        return []
    return [re.sub(r"@\w+$", "", report.nodeid) for report in failures]  # Without its lane.
