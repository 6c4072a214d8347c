"""The directories that a runner makes for one attempt."""

import os

from qyard.model.attempts import Result
from qyard.model.orders import Terms
from qyard.model.states import Outcome
from qyard.runner.control import Run


def scratch_stem(run: Run, terms: Terms) -> bytes:
    """How their paths begin."""
    return run.room + b"/" if run.room else terms.scratch_prefix


def make_scratch(run: Run, terms: Terms) -> bytes | Result:
    import tempfile  # Most runners never need it, and qe's start is waited for.

    parent, prefix = os.path.split(scratch_stem(run, terms) + b"%d-" % run.attempt.serial)
    try:
        return tempfile.mkdtemp(prefix=prefix, dir=parent)
    except OSError as error:
        failure = f"the node cannot make its scratch directory: {error.strerror}"
        return Result(run.attempt.serial, Outcome.CANNOT_START, message=failure)
