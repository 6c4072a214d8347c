"""The "begin", "status" and "end" steps: the files that DAGMan leaves beside a DAG."""

import contextlib
import os
import threading
import time

from qyard.client.connection import Connection
from qyard.client.workflows import graph, status_text
from qyard.courier.log_file import append_once
from qyard.formats.condor.event_log import event_text
from qyard.formats.dag import rescue
from qyard.host.files import replace_whole
from qyard.model.errors import InputError
from qyard.model.events import JobEvent, Kind
from qyard.model.steps import Context, Step
from qyard.model.workflow import Settings

# After a restart of qm two steps can write one file, and the later text must come later.
_STATUS_LOCKS = [threading.Lock() for _ in range(64)]


def begin(connection: Connection, step: Step, context: Context) -> None:
    if name := context.settings.dot:
        _write("DOT", name, graph(connection, step.workflow, states=False), context)


def write_status(connection: Connection, step: Step, context: Context) -> None:
    if name := context.settings.status_file:
        with _STATUS_LOCKS[step.workflow % len(_STATUS_LOCKS)]:
            _write("status", name, status_text(connection, step.workflow), context)


def _write(kind: str, name: str, text: str, context: Context) -> None:
    path = os.path.join(context.settings.directory, name)
    try:
        replace_whole(path, os.fsencode(text), context.umask)
    except OSError as error:
        raise InputError(f"cannot write the {kind} file {path}: {error.strerror}") from None


def end(connection: Connection, step: Step, context: Context) -> None:
    code = int(step.facts["RETURN"])
    with contextlib.ExitStack() as afterwards:  # One that fails keeps back no other.
        afterwards.callback(log_own_events, context.settings, step.workflow, context.umask, code)
        afterwards.callback(write_status, connection, step, context)
        _settle_rescue(step, context)


def log_path(settings: Settings) -> str:
    return os.path.join(settings.directory, f"{settings.file}.dagman.log")


def log_own_events(settings: Settings, workflow: int, umask: int, code: int | None = None) -> None:
    """Those that condor_wait looks for. Whoever comes first writes that it was submitted."""
    if settings.log_since is None:
        return
    now_s, host = int(time.time()), os.uname().nodename
    events = [JobEvent(Kind.SUBMIT, host, at_s=now_s)]
    events += [JobEvent(Kind.TERMINATED, code=code, at_s=now_s)] * (code is not None)
    texts = [os.fsencode(event_text(event, workflow, 0, None)) for event in events]
    try:
        append_once(log_path(settings), texts, settings.log_since, umask)
    except OSError as error:
        raise InputError(f"cannot write {log_path(settings)}: {error.strerror}") from None


def _settle_rescue(step: Step, context: Context) -> None:
    settings, mark = context.settings, f"workflow {step.workflow},"
    if not settings.file:
        return None
    if step.facts["SUCCESS"] == "True":
        # The next submission would skip what they call done. A SUBDAG's are of its earlier tries.
        return rescue.retire_own_rescues(settings, "" if settings.within else mark)
    try:
        rescue.write_rescue(
            settings,
            step.done,
            step.failed,
            step.retries_left,
            mark=f"{mark} step {step.ticket}",
            total=int(step.facts["NODE_COUNT"]),
            umask=context.umask,
        )
    except OSError as error:
        raise InputError(
            f"cannot write a rescue file for {settings.file}: {error.strerror}"
        ) from None
