"""Reading event logs with HTCondor's own library and tools."""

import os

import classad2  # noqa: F401 (htcondor2 needs it loaded)

from tests.data import ROOT, need

os.environ.setdefault("CONDOR_CONFIG", "ONLY_ENV")
import htcondor2

CONDOR_WAIT = ROOT / ".venv" / "condor" / "bin" / "condor_wait"


def need_condor_wait():
    need(CONDOR_WAIT.exists(), "HTCondor's tools in .venv/condor")


def events(path):
    """All of them, as dicts. The file must hold nothing else."""
    with htcondor2.JobEventLog(str(path)) as log:
        found = [dict(event) | {"kind": event.type.name} for event in log.events(stop_after=0)]
    assert path.read_bytes().splitlines().count(b"...") == len(found)
    return found


def stories(path):
    """Each job's kinds of event, without the image sizes, which a very short job may lack."""
    told = {}
    for event in events(path):
        if event["kind"] != "IMAGE_SIZE":
            job = f"{event['Cluster']}.{event['Proc']}"
            told.setdefault(job, []).append(event["kind"].removeprefix("JOB_").lower())
    return {job: " ".join(kinds) for job, kinds in told.items()}


def last(path, kind):
    return [event for event in events(path) if event["kind"] == kind][-1]
