"""The directories that a runner makes for one attempt, and which attempts need a sandbox."""

import os

from qyard.model.attempts import Template
from qyard.model.orders import Terms
from qyard.runner.control import Run
from qyard.runner.launch import CannotStartError


def scratch_stem(run: Run, terms: Terms) -> bytes:
    """How their paths begin."""
    return run.room + b"/" if run.room else terms.scratch_prefix


def make_scratch(run: Run, terms: Terms) -> bytes:
    import tempfile  # Most runners never need it, and qe's start is waited for.

    parent, prefix = os.path.split(scratch_stem(run, terms) + b"%d-" % run.attempt.serial)
    try:
        return tempfile.mkdtemp(prefix=prefix, dir=parent)
    except OSError as error:
        raise CannotStartError("the node cannot make its scratch directory", error) from None


def is_sandboxed(template: Template, terms: Terms) -> bool:
    transfer = template.job.transfer
    if transfer is None or not transfer.may_run_anywhere:
        return False
    return transfer.sandbox == "always" or template.domain not in (None, *terms.domains)


def is_carried(template: Template, terms: Terms) -> bool:
    """Whether any of its files travel, if only the program."""
    transfer = template.job.transfer
    return transfer is not None and (transfer.pin_program or is_sandboxed(template, terms))
