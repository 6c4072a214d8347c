"""The "begin" and "end" steps: the files that DAGMan leaves beside a DAG."""

import os

from qyard.client.connection import Connection
from qyard.client.workflows import graph
from qyard.formats.dag import rescue
from qyard.model.errors import InputError
from qyard.model.steps import Context, Step


def begin(connection: Connection, step: Step, context: Context) -> None:
    if name := context.settings.dot:
        text = graph(connection, step.workflow, states=False)
        path = os.path.join(context.settings.directory, name)
        try:
            flags, mode = os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY, 0o666 & ~context.umask
            is_new = not os.path.exists(path)
            with open(os.open(path, flags | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
                if is_new:
                    os.fchmod(file.fileno(), mode)  # The process's own umask is another job's.
                file.write(os.fsencode(text))
        except OSError as error:
            raise InputError(f"cannot write the DOT file {path}: {error.strerror}") from None


def end(connection: Connection, step: Step, context: Context) -> None:
    settings, mark = context.settings, f"workflow {step.workflow},"
    if not settings.file:
        return None
    if not (step.failed or step.done):
        # The next submission would skip what they call done. A SUBDAG's are of its earlier tries.
        return rescue.retire_own_rescues(settings, "" if settings.within else mark)
    try:
        rescue.write_rescue(
            settings,
            step.done,
            step.failed,
            step.retries_left,
            mark=f"{mark} step {step.ticket}",
            umask=context.umask,
        )
    except OSError as error:
        raise InputError(
            f"cannot write a rescue file for {settings.file}: {error.strerror}"
        ) from None
