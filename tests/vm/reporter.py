"""A plugin for the guest's pytest, which tells the host of each report as it comes."""

import json
import os

FINISHED = ["", "finish", "passed", 0, ""]


def pytest_runtest_logreport(report):
    _tell([report.nodeid, report.when, report.outcome, report.duration, report.longreprtext])


def pytest_sessionfinish():
    _tell(FINISHED)


def _tell(row):
    with open("/var/tmp/reports", "a") as file:
        print(json.dumps(row), file=file, flush=True)
        os.fsync(file)
