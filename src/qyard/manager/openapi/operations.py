"""What each route under /v1 does, takes and gives."""

from typing import NamedTuple

from msgspec import Struct

from qyard.manager import requests
from qyard.manager.gazetteer.listing import SitesQuery
from qyard.manager.monitoring.health import Health
from qyard.manager.openapi import replies
from qyard.manager.overview import schemas
from qyard.manager.queue.failures import Failures
from qyard.manager.queue.holds import Holds
from qyard.manager.queue.visiting import Exec
from qyard.manager.usage.reporting import UsageQuery, UsageReport
from qyard.model import pilots
from qyard.model.appraisals import Appraisal, Inquiry
from qyard.model.spec import Submission
from qyard.model.steps import StepsAsked, StepsGiven
from qyard.model.workflow_checks import WorkflowSubmission

BYTES = "application/octet-stream"


class Operation(NamedTuple):
    summary: str
    takes: type[Struct] | None
    gives: tuple[type[Struct] | str, ...]  # Any one of these. Text is a media type.


def _op(summary: str, takes: type[Struct] | None, *gives: type[Struct] | str) -> Operation:
    return Operation(summary, takes, gives or (replies.Empty,))


_QUEUED = (replies.Submitted, replies.Lacking)
GROUPS = {
    "Callers": {
        "login": _op("Trade a password for a token", requests.Login, replies.LoggedIn),
        "logout": _op("Revoke a login's token", requests.Nothing, replies.LoggedOut),
        "whoami": _op("Say who is calling", requests.Nothing, replies.Identity),
        "routes": _op("Say who may call each route", requests.Nothing, replies.RouteTable),
    },
    "Submitting": {
        "terms": _op("Say how jobs get their files", requests.Terms, replies.PoolTerms),
        "appraise": _op("Say how jobs would fare here", Inquiry, Appraisal),
        "submit": _op("Queue jobs", Submission, *_QUEUED),
        "submit_workflow": _op("Queue a workflow", WorkflowSubmission, *_QUEUED),
        "upload": _op("Send pieces of missing files", requests.Upload, replies.Uploaded),
    },
    "Jobs": {
        "jobs": _op("List jobs as ads", requests.Query, replies.JobPage),
        "submissions": _op("List submissions", requests.Query, replies.SubmissionPage),
        "summaries": _op(
            "List submissions, newest first", schemas.SummariesQuery, schemas.Summaries
        ),
        "act": _op("Cancel, hold, retry or change jobs", requests.Command, replies.Acted),
        "wait": _op("Wait until jobs have ended", requests.Wait, replies.Progress),
        "harvest": _op("Wait until any job has ended", requests.Harvest, replies.Harvested),
        "announced": _op("Wait for submit events", requests.Announcement, replies.LogProgress),
        "why": _op("Say why jobs wait or have failed", requests.JobIds, replies.Explanations),
        "failures": _op("Group failed jobs by cause", requests.JobIds, Failures),
        "holds": _op("Find the holds in the way of jobs", requests.JobIds, Holds),
        "attempts": _op("List a job's runs", schemas.OneId, schemas.Attempts),
        "histograms": _op("Sum up run times and memory", schemas.OneId, schemas.Histograms),
        "exec": _op("Run a command inside a job", Exec, replies.Visited),
        "output": _op("Read a job's stdout or stderr", requests.OutputQuery, BYTES),
        "short_outputs": _op(
            "Read those of many jobs that have ended", requests.ShortOutputs, replies.ShortOutputs
        ),
        "outputs": _op("List the files that jobs have left", requests.Query, replies.ParcelPage),
        "download": _op("Read pieces of those files", requests.Download, BYTES),
    },
    "Workflows": {
        "workflow_nodes": _op("List nodes as ads", requests.NodesQuery, replies.WorkflowNodePage),
        "graph": _op("Write a workflow as text", requests.GraphQuery, replies.GraphText),
        "outline": _op("Outline a workflow", schemas.OutlineQuery, schemas.WorkflowOutline),
    },
    "The pool": {
        "nodes": _op("List nodes as ads", requests.NodeQuery, replies.NodeList),
        "node": _op("Show one node", schemas.OneName, schemas.NodeDetail),
        "node_map": _op("Sum up nodes as tiles", schemas.MapQuery, schemas.NodeMap),
        "sites": _op("List the directory", SitesQuery, "application/x-ndjson", "text/plain"),
        "shares": _op("List fair shares and licences", requests.Nothing, replies.Shares),
        "usage": _op("Sum up usage, and suggest requests", UsageQuery, UsageReport),
        "history": _op("Give use over time", schemas.HistoryQuery, schemas.PoolHistory),
        "changes": _op("Wait until anything has changed", schemas.ChangesQuery, schemas.Version),
        "pilots": _op("List sources of pilots", requests.Nothing, replies.PilotList),
        "add_pilots": _op("Add a source of pilots", pilots.Source),
        "remove_pilots": _op("Remove sources of pilots", pilots.Removal),
    },
    "Operating": {
        "health": _op("Say whether the manager can take work", None, Health),
        "metrics": _op("Give metrics for Prometheus", None, "text/plain"),
        "openapi.json": _op("Give this description", None, "application/json"),
        "drain": _op("Drain nodes, or undo that", requests.Drain, replies.Drained),
        "forget": _op("Free a node's name", requests.NodeName),
        "review": _op("End what rests on revoked tokens", requests.Nothing),
    },
    "The courier": {
        "deliveries": _op(
            "Wait for outputs to deliver", requests.Poll, replies.ParcelsDue, replies.ParcelsCounted
        ),
        "delivered": _op("Sign for outputs", requests.Receipts, replies.Signed),
        "events": _op("Wait for events to log", requests.Poll, replies.PagesDue),
        "writing": _op("Begin pages of events", requests.Beginnings, replies.PagesBegun),
        "written": _op("Sign for pages of events", requests.PageReceipts),
        "steps": _op("Wait for workflows' steps", StepsAsked, StepsGiven),
        "pilot_sources": _op("Wait for sources to tend", pilots.SourcesAsked, replies.SourcesGiven),
        "pilot_errand": _op("Wait for a source's errand", pilots.ErrandAsked, replies.ErrandGiven),
    },
}
OPERATIONS = {name: one for group in GROUPS.values() for name, one in group.items()}

REPLY_HEADERS = {
    "output": {
        "Qyard-Status": "running, ended or silent",
        "Qyard-Attempt": "The attempt to ask more of",
        "Qyard-Latest": "The job's latest attempt",
    },
    "sites": {
        "Qyard-Next": "While there are more pages, the JSON to give as start",
        "Qyard-Skipped": "A site on which where took too much work",
    },
}
