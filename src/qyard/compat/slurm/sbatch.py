"""sbatch."""

import os
import sys

from qyard.cli.program import say
from qyard.cli.tables import visible
from qyard.client import scripts
from qyard.client.connection import encode
from qyard.client.queue import Queue, open_queue
from qyard.compat.slurm import ads, calling
from qyard.formats.decoding import read_bytes
from qyard.formats.program import find_program
from qyard.formats.scripts.reading import read_script
from qyard.formats.scripts.slurm import SBATCH
from qyard.model.errors import InputError


def sbatch(words: list[str]) -> int:
    options, rest = calling.read(SBATCH, words, "sbatch [OPTIONS] [SCRIPT [ARGS...]]", mixed=False)
    wrapped = [given.value for given in options if given.name == "wrap"]
    if wrapped and rest:
        fix = "put quotes around the whole command"
        raise InputError(f"--wrap takes no script or arguments, such as {rest[0]!r}", fix=fix)
    if wrapped:
        name, data = "wrap", os.fsencode(f"#!/bin/sh\n{wrapped[-1]}\n")
    else:
        name, data = (rest[0], read_bytes(_found(rest[0]))) if rest else ("sbatch", read_bytes("-"))
    reading = read_script(data, name, "slurm", os.environ, options)
    switches = reading.request.switches

    def warn(text: str) -> None:
        if "quiet" not in switches:
            say(f"sbatch: warning: {text}")

    body = scripts.for_reading(reading, rest[1:], {}, warn)
    if "test-only" in switches:
        from qyard.model.validation import decode_submission

        decode_submission(encode(body))
        say("sbatch: the script is in order, and nothing was submitted")
        return 0
    queue = open_queue()
    cluster = queue.submit(body, warn, check=True)["cluster"]
    if "parsable" in switches:
        print(cluster)
    elif "quiet" not in switches:
        print(f"Submitted batch job {cluster}")
    sys.stdout.flush()
    return _wait(queue, str(cluster)) if "wait" in switches else 0


def _found(name: str) -> str:
    if name == "-" or os.path.exists(name):
        return name
    return find_program(name, ".", os.environ.get("PATH", "")) or name


def _wait(queue: Queue, cluster: str) -> int:
    """The highest exit status, where a job that has none counts as 1."""
    *_, last = queue.watch([cluster])
    status, untold = int(last["counts"]["cancelled"] > 0), ""
    for ad in queue.jobs([cluster], ["failed"]) if last["counts"]["failed"] else ():
        status = max(status, ad.get("ExitCode") or 1)
        if not (untold or "ExitCode" in ad):  # It may have no file in which to look for the cause.
            untold = f"sbatch: job {ads.job_id(ad)} failed: {visible(ad['FailureMessage'])}"
            say(untold)
    return status
