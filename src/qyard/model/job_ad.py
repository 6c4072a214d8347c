"""A job as a ClassAd, with HTCondor's attribute names where it has one."""

import posixpath
import re
import signal
from collections.abc import Iterable, Mapping, Sequence, Set

from qyard.classad import ERROR, Expr, ParseError, parse_expr, unparse
from qyard.model import references
from qyard.model.attempts import Result, Use
from qyard.model.changes import Changes, with_changes
from qyard.model.history import History
from qyard.model.history_ad import history_attributes
from qyard.model.matching import ANY_NAME, UPSTREAM_JOB, UPSTREAM_OWNER, UPSTREAM_POOLS
from qyard.model.records import DeliveryRecord, JobRecord, Origin, SubmissionRecord
from qyard.model.resources import as_attributes, gpus_in, request_attribute
from qyard.model.spec import Dependency, JobSpec, Parallel, Part
from qyard.model.states import FAILURE_CAUSES, STARTED, Outcome, State
from qyard.model.text import Text, fill, variables
from qyard.model.transfer import Entry, Transfer

CHECKSUM_PREFIX = "executable_chksum_"
CHECKSUMS = ("size", "timestamp", "md5", "sha256")
NEEDS_APPTAINER = "TARGET.HasApptainer"  # Joins the Requirements of a job with an image.

_JOB_STATUS = {
    State.WAITING: 1,
    State.IDLE: 1,
    State.RUNNING: 2,
    State.CANCELLED: 3,
    State.DONE: 4,
    State.FAILED: 4,
    State.HELD: 5,
    State.SUSPENDED: 7,
}

_UNIVERSES = {"": 5, "scheduler": 7, "local": 12}
_PARALLEL_UNIVERSE = 11

MAX_DEPENDENCIES_SHOWN = 100
_NEVER_RAN: dict[str, object] = {
    "FailureCause": "dependency",
    "FailureMessage": "it never ran, since a dependency cannot be met",
}

# What only the pool may say about a job.
RESERVED = frozenset(
    {"clusterid", "procid", "owner", "qdate", "jobstate", "jobstatus", "argv", "cmd", "arguments"}
    | {"iwd", "in", "out", "err", "item", "foreground", "boosted", "assignedgpus"}
    | {"withheldattributes", "outputstate", "outputmessage", "hascheckpoint"}
    | {"exitcode", "exitsignal", "exitbysignal", "failurecause", "failuremessage", "numjobstarts"}
    | {"holdreason", "remotehost", "lastremotehost", "jobcurrentstartdate", "completiondate"}
    | {"remotewallclocktime", "remoteusercpu", "remotesyscpu", "residentsetsize", "memoryusage"}
    | {"holdreasoncode", "holdreasonsubcode", "numholds", "enteredcurrentstatus", "removereason"}
    | {"numjobcompletions", "jobstartdate", "numshadowstarts", "jobruncount"}
    | {"containerimage", "retryrequestmemory", "currentmemoryusage", "after", "begintime"}
    | {"allremotehosts", "lastremotehosts", "currenthosts", "parallelplacement", "parallelsame"}
    | {"upstreamjob", "upstreamowner", "upstreampools"}
    | {"parallelonevery"}
)
# Those, and the rest of what a job can gain in the queue.
STATUS = RESERVED.union(
    (f"lastholdreason{part}" for part in ("", "code", "subcode")),
    ("cumulativeremotewallclocktime", "cumulativesuspensiontime", "totalsuspensions"),
)


def submitted_attributes(
    record: SubmissionRecord,
    part: Part,
    index: int,
    proc: int,
    changes: Changes | None = None,
    matched: dict[str, str] | None = None,
    read: Set[str] | None = None,
) -> dict[str, object]:
    """What was asked of job `proc`, which is number `index` of its part.

    With `read`, the user's own attributes that matching cannot reach from those names are left out.
    """
    job = with_changes(part.job, changes)
    step, item, cells = part.row(index)
    values = variables(record.cluster, proc, step, item, cells)
    if origin := record.origin:
        values = variables(origin.cluster, origin.proc, origin.step, item, cells)
    values |= matched or {}
    attrs = job.attrs if read is None else _within_reach(job, values, read)
    argv = [fill(word, values) for word in job.argv]
    optional = {
        "Item": item,
        "DAGManJobId": record.node and record.node.workflow,
        "DAGNodeName": record.node and record.node.name,
        "JobBatchName": job.name or None,
        "Out": job.stdout and fill(job.stdout, values),
        "Err": job.stderr and fill(job.stderr, values),
        "AllowedExecuteDuration": job.time_limit_s,
        "Foreground": True if record.submission.callback else None,
        "Boosted": True if changes and changes.boosted else None,
        "After": _listed(record.submission.after) if record.submission.after else None,
        "BeginTime": job.begin_at or None,
        "UserLog": log_path(job, values) if job.log else None,
        "SubmitEventNotes": fill(job.log_notes, values) or None,
        "SubmitEventUserNotes": fill(job.log_user_notes, values) or None,
        "JobMaxRetries": job.retries if job.retries or "OnExitRemove" in job.attrs else None,
        "Exclusive": job.exclusive or None,
        "ContainerImage": fill(job.image, values) or None,
        "JobUniverse": _UNIVERSES[job.universe],
        "SubmitHost": record.submission.host if job.universe else None,
        "RetryRequestMemory": list(job.retry_memory) or None,
    }
    return {
        "ClusterId": record.cluster,
        "ProcId": proc,
        "Owner": record.owner,
        "QDate": record.submitted_at,
        "Cmd": argv[0],
        "Arguments": _quote_words(argv[1:]),
        "Argv": argv,
        "Iwd": fill(job.cwd, values),
        "In": fill(job.stdin, values),
        **{name: value for name, value in optional.items() if value is not None},
        "Environment": _quote_words(f"{k}={fill(v, values)}" for k, v in job.env.items()),
        "GetEnv": job.inherit_env,
        **{f"Request{name}": amount for name, amount in as_attributes(job.requests).items()},
        **{request_attribute(name): _expression(text, {}) for name, text in job.formulas.items()},
        "Requirements": _requirements(job, values),
        "Rank": _expression(job.rank, values),
        "JobPrio": job.priority,
        "Preemptible": job.preemptible,
        "MaxRetries": job.retries,
        "FileSystemDomain": record.submission.host,
        **(_transfer(job.transfer, part.inputs_of(index), values) if job.transfer else {}),
        **{name: _expression(text, values) for name, text in attrs.items()},
        **(origin_attributes(origin) if origin else {}),
        **(_parallel(job.parallel) if job.parallel else {}),
        **(_match_attributes(job, values, matched) if matched else {}),
    }


def _within_reach(job: JobSpec, values: Mapping[str, str], read: Set[str]) -> Mapping[str, Text]:
    """Parsing the others would be most of the work. Requests are always shown."""
    unread = {name.lower(): name for name in job.attrs}
    found = {name for name in job.attrs if name.startswith("Request")}
    names, todo = read, [_requirements(job, values), _expression(job.rank, values)]
    todo += (_expression(text, {}) for text in job.formulas.values())
    if len(unread) < len(job.attrs):  # One is spelt in two ways.
        return job.attrs
    while True:
        for name in map(unread.pop, unread.keys() & names):
            found.add(name)
            todo.append(_expression(job.attrs[name], values))
        if not todo:
            return {name: job.attrs[name] for name in job.attrs if name in found}
        if isinstance(expression := todo.pop(), Expr):
            if expression.reads_whole_ad or ANY_NAME in read:
                return job.attrs
            names = expression.references


def origin_attributes(origin: Origin) -> dict[str, object]:
    return {
        UPSTREAM_JOB: f"{origin.cluster}.{origin.proc}",
        UPSTREAM_OWNER: origin.owner,
        UPSTREAM_POOLS: origin.pools,
    }


def _parallel(parallel: Parallel) -> dict[str, object]:
    return {
        "JobUniverse": _PARALLEL_UNIVERSE,
        **dict.fromkeys(("MinHosts", "MaxHosts"), parallel.members),
        "ParallelPlacement": parallel.placement,
        "ParallelOnEvery": parallel.on_every,
        **({"ParallelSame": ",".join(parallel.alike)} if parallel.alike else {}),
    }


def log_path(job: JobSpec, values: Mapping[str, str]) -> str:
    return posixpath.join(fill(job.cwd, values), fill(job.log, values))


def _match_attributes(
    job: JobSpec, values: dict[str, str], matched: Mapping[str, str]
) -> dict[str, object]:
    quoted = values | {name: unparse(text)[1:-1] for name, text in matched.items()}
    found: dict[str, object] = {}
    for name, text in job.attrs.items():
        if isinstance(text, tuple) and not matched.keys().isdisjoint(text[1::2]):
            found[name] = found[f"MATCH_EXP_{name}"] = _expression(text, quoted)
    named = ((references.attribute(reference), text) for reference, text in matched.items())
    return found | {f"MATCH_{name}": text for name, text in named if name}


def _listed(after: Sequence[Dependency]) -> str:
    shown = ",".join(map(str, after[:MAX_DEPENDENCIES_SHOWN]))
    return shown + ",..." * (len(after) > MAX_DEPENDENCIES_SHOWN)


def _transfer(
    transfer: Transfer, inputs: Sequence[Entry], values: Mapping[str, str]
) -> dict[str, object]:
    def listed(texts: Iterable[Text] | None) -> str | None:
        return None if texts is None else ",".join(fill(text, values) for text in texts)

    remaps = ";".join(f"{fill(old, values)}={fill(new, values)}" for old, new in transfer.remaps)
    checksums = next((entry.checksums for entry in inputs if entry.role == "program"), {})
    found = {
        "ShouldTransferFiles": {"always": "YES", "never": "NO"}.get(transfer.sandbox, "IF_NEEDED"),
        "WhenToTransferOutput": f"ON_{transfer.output_on.upper()}",
        "TransferExecutable": transfer.program,
        "TransferInput": listed(transfer.inputs or None),
        "TransferInputSizeMB": sum(entry.total or entry.size for entry in inputs) >> 20,
        "TransferOutput": listed(transfer.outputs),
        "TransferOutputRemaps": remaps or None,
        "TransferCheckpoint": listed(transfer.checkpoint_files),
        "PreserveRelativePaths": transfer.keep_paths or None,
        "SuccessCheckpointExitCode": transfer.checkpoint_exit_code,
        **{CHECKSUM_PREFIX + name: checksums.get(name) for name in CHECKSUMS},
    }
    return {name: value for name, value in found.items() if value is not None}


def varying_attributes(part: Part, job: JobSpec) -> set[str]:
    """The lower-case names of the submitted attributes that can differ within a part."""
    if part.count == 1:
        return set()
    varying = templated_attributes(job) | {"procid"}
    if part.own_inputs:
        varying |= {"transferinputsizemb", *(CHECKSUM_PREFIX + name for name in CHECKSUMS)}
    return varying | ({"item"} if part.items or part.array else set())


def templated_attributes(job: JobSpec) -> set[str]:
    """The lower-case names of those whose text has a variable."""
    sources: dict[str, Iterable[Text | None]] = {
        "cmd": job.argv[:1],
        "arguments": job.argv[1:],
        "argv": job.argv,
        "iwd": [job.cwd],
        "containerimage": [job.image],
        "userlog": [job.log, job.log and job.cwd],
        "submiteventnotes": [job.log_notes],
        "submiteventusernotes": [job.log_user_notes],
        "in": [job.stdin],
        "out": [job.stdout],
        "err": [job.stderr],
        "environment": job.env.values(),
        "requirements": [job.requirements],
        "rank": [job.rank],
        **{name.lower(): [text] for name, text in job.attrs.items()},
    }
    if job.transfer:
        sources["transferinput"], sources["transferoutput"] = (
            job.transfer.inputs,
            job.transfer.outputs or (),
        )
        sources["transferoutputremaps"] = [text for pair in job.transfer.remaps for text in pair]
        sources["transfercheckpoint"] = job.transfer.checkpoint_files or ()
    return {name for name, texts in sources.items() if tuple in map(type, texts)}


def status_attributes(state: State, job: JobRecord | None, history: History) -> dict[str, object]:
    """What has become of a job."""
    status: dict[str, object] = {
        "JobState": state.value,
        "JobStatus": _JOB_STATUS[state],
        "NumJobStarts": job.starts if job else 0,
        **history_attributes(state, job, history),
    }
    if history.cause and history.cause.result:
        ending = _ending(history.cause.result, state)
        return status | ending | {"CompletionDate": history.entered_at}
    if job is None:
        return status | _NEVER_RAN if state is State.FAILED else status
    if job.checkpoint:
        status["HasCheckpoint"] = True
    if job.last_node:
        status["LastRemoteHost"] = job.last_node
    if job.last_hosts:
        status["LastRemoteHosts"] = ",".join(job.last_hosts)
    if job.placement and state in STARTED:
        if gang := job.placement.gang:
            status["AllRemoteHosts"] = ",".join(one.node for one in gang.members)
            status["CurrentHosts"] = gang.results.count(None)
        status["NumJobStarts"] = job.starts + 1
        status["RemoteHost"] = job.placement.node
        status["JobCurrentStartDate"] = job.placement.started_at
        if gpus := gpus_in(job.placement.claim or {}):
            status["AssignedGPUs"] = ",".join(gpus)
        claim = job.placement.claim or {}
        had = {name: n for name, n in claim.items() if name in ("cpus", "memory", "disk")}
        status |= {f"{name}Provisioned": n for name, n in as_attributes(had).items()}
    elif job.last:
        status |= _usage(job.last)
        if state in (State.DONE, State.FAILED):
            status |= _ending(job.last, state)
        elif state is State.HELD:
            status |= exit_attributes(job.last)
    return status


def delivery_attributes(record: DeliveryRecord) -> dict[str, object]:
    if record.delivered_at:
        state, message = "delivered", record.note
    else:
        state, message = ("blocked", record.problem) if record.problem else ("waiting", "")
    return {"OutputState": state, **({"OutputMessage": message} if message else {})}


def live_attributes(use: Use) -> dict[str, object]:
    return _amounts(use) | {"CurrentMemoryUsage": -(-use.now_kib // 1024)}


def _usage(result: Result) -> dict[str, object]:
    if not result.started_at:
        return {}
    return {"JobCurrentStartDate": result.started_at, **_amounts(result)}


def _amounts(used: Result | Use) -> dict[str, object]:
    return {
        "RemoteWallClockTime": used.wall_ms / 1000,
        "RemoteUserCpu": used.user_ms / 1000,
        "RemoteSysCpu": used.system_ms / 1000,
        "ResidentSetSize": used.peak_kib,
        "MemoryUsage": -(-used.peak_kib // 1024),
    }


def exit_attributes(result: Result) -> dict[str, object]:
    if result.outcome is Outcome.EXITED:
        return {"ExitBySignal": False, "ExitCode": result.code}
    if result.outcome is Outcome.SIGNALLED:
        return {"ExitBySignal": True, "ExitSignal": result.code}
    return {}


def _ending(result: Result, state: State) -> dict[str, object]:
    ending, message = exit_attributes(result), result.message
    if result.started_at:
        ending["CompletionDate"] = result.started_at + result.wall_ms // 1000
    if result.outcome is Outcome.EXITED:
        message = f"exited with status {result.code}"
    elif result.outcome is Outcome.SIGNALLED:
        names = {known.value: f" ({known.name})" for known in signal.Signals}
        message = f"killed by signal {result.code}{names.get(result.code, '')}"
    if state is State.FAILED:
        ending |= {"FailureCause": FAILURE_CAUSES[result.outcome], "FailureMessage": message}
    return ending


def _requirements(job: JobSpec, values: Mapping[str, str]) -> object:
    own = _expression(job.requirements, values)
    if not job.image or own is ERROR:
        return own
    text = NEEDS_APPTAINER if job.requirements == "true" else f"({own}) && {NEEDS_APPTAINER}"
    return _expression(text, values)


def _expression(text: Text, values: Mapping[str, str]) -> object:
    try:
        return parse_expr(fill(text, values))
    except ParseError:
        return ERROR  # Only a part's first job is checked at submit.


def _quote_words(words: Iterable[str]) -> str:
    """HTCondor's quoting of arguments and environments."""
    return " ".join(
        "'" + word.replace("'", "''") + "'" if re.search(r"^$|[\s']", word) else word
        for word in words
    )
