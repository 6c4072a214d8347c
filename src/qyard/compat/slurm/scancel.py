"""scancel."""

import os
import signal

from qyard.cli.program import say
from qyard.client.queue import LIVE_STATES, Queue, job_id, open_queue
from qyard.compat.slurm import ads, calling, finding, folding
from qyard.formats.scripts import values
from qyard.formats.scripts.getopt import Given, Grammar
from qyard.formats.scripts.jobs import KIND_ATTRIBUTE
from qyard.host import steps
from qyard.model.errors import InputError, RefusedError

_FILTERS = ("A,account=", "n,name=", "jobname=", "w,nodelist=", "p,partition=", "t,state=")
_GRAMMAR = Grammar(
    "scancel",
    [
        *calling.COMMON,
        *_FILTERS,
        "u,user=",
        "me",
        "b,batch",
        "f,full",
        "s,signal=",
        "Q,quiet",
        "here",
    ],
)


def scancel(words: list[str]) -> int:
    options, rest = calling.read(_GRAMMAR, words, "scancel [OPTIONS] [ID...]")
    options = [one._replace(name=one.name.replace("jobname", "name")) for one in options]
    last = {given.name: given.value for given in options}
    number = values.signal_number(last.get("signal", "KILL"))
    if "here" in last and steps.VARIABLE in os.environ:  # How one scancel has another do its work.
        to_shell, to_steps = bool(last.keys() & {"batch", "full"}), "batch" not in last
        steps.Steps(os.environ[steps.VARIABLE]).send(
            number, shell=to_shell, steps=to_steps, below_shell="full" in last
        )
        return 0
    filters = [
        one
        for one in options
        if one.name in ("account", "name", "nodelist", "partition", "state", "user")
    ]
    if empty := next((one for one in filters if not one.value.strip(", ")), None):
        raise InputError(f"--{empty.name} is empty")  # Ignored, it would mean all jobs.
    if not ((slurm_ids := finding.split_ids(rest)) or filters or "me" in last):
        raise InputError("no jobs are named", fix="give their ids, or --me for all of yours")
    queue = open_queue()
    filters += [Given("user", queue.owner())] * ("me" in last)
    ids = finding.named(queue, slurm_ids)
    if not slurm_ids and all(one.name == "user" for one in filters):  # No need to see each job.
        owners = finding.owners(filters)
        ids = [str(one["ClusterId"]) for one in queue.submissions() if one["Owner"] in owners]
    elif filters and (ids or not slurm_ids):
        chosen = finding.filtered(queue.jobs(ids, LIVE_STATES, fold=True), filters)
        ids = [*map(job_id, folding.unfolded(chosen))]
    if number != signal.SIGKILL:
        if not ids and slurm_ids:
            raise RefusedError(finding.NO_SUCH_JOB)
        scope = [f"--{name}" for name in ("batch", "full") if name in last][-1:]
        return _send(queue, ids, ["scancel", "--here", f"--signal={number}", *scope])
    if ids:
        queue.act("cancel", ids)
    return 0


def _send(queue: Queue, ids: list[str], command: list[str]) -> int:
    from qyard.cli import executing

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # Or the command would be given our caller's.
    status = 0
    for ad in list(queue.jobs(ids, ["running"])) if ids else ():
        try:
            if ad.get(KIND_ATTRIBUTE) != "slurm":
                raise RefusedError("it is no Slurm script", fix=f"qs exec {job_id(ad)} -- kill ...")
            status |= bool(executing.exec([job_id(ad), "--", *command]))
        except RefusedError as error:
            say(f"scancel: job {ads.job_id(ad)} got no signal: {error}")
            status = 1
    return status
