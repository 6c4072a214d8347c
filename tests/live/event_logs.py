"""Reading event logs with HTCondor's own library and tools."""

import os

import classad2  # noqa: F401 (htcondor2 needs it loaded)

from tests.data import ROOT, need

os.environ.setdefault("CONDOR_CONFIG", "ONLY_ENV")
import htcondor2

TOOLS = ROOT / ".venv" / "condor" / "bin"
_OFFLINE = ("CONDOR_CONFIG=ONLY_ENV", "_CONDOR_NETWORK_INTERFACE=127.0.0.1", "_CONDOR_NO_DNS=true")


def real(tool):
    """The words that start one of HTCondor's own tools."""
    need((TOOLS / tool).exists(), "HTCondor's tools in .venv/condor")
    return ("env", *_OFFLINE, "_CONDOR_DEFAULT_DOMAIN_NAME=example.org", TOOLS / tool)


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
