"""Refuses at submit what could not start, as far as that can be known here."""

import os
import shlex
from collections.abc import Iterator
from itertools import islice

from qyard.client.connection import Json
from qyard.client.parts import count_jobs, each_job
from qyard.client.places import PathError
from qyard.formats.program import fault_in_interpreter, why_cannot_start
from qyard.model.images import may_travel
from qyard.model.text import DEFAULT_PATH, MATCHED, ONLY_ON_THE_NODE, Text, fill, source_of

MAX_JOBS_CHECKED = 1_000
_CLUSTER = "$(Cluster)"
_UNKNOWN_YET = ("cluster", "task", *ONLY_ON_THE_NODE, MATCHED)


def check(submission: Json) -> None:
    seen = set()
    for start in islice(_starts(submission), MAX_JOBS_CHECKED):
        if start in seen or "\0" in "".join(start):
            continue  # The pool names a NUL byte for what it is.
        seen.add(start)
        program, cwd, stdin, path, image = start
        if not os.path.isdir(cwd):
            cause, fix = (
                f"the working directory {cwd} does not exist",
                f"mkdir -p {shlex.quote(cwd)}",
            )
            raise PathError("cwd", cause, fix)
        if image:
            _check_image(image, cwd)  # The program may be in it.
        elif script := submission["parts"][0]["job"].get("script"):
            if problem := fault_in_interpreter(" ".join(script["interpreter"]).split(), cwd, path):
                raise problem.at(f"{program}:1")
        elif problem := why_cannot_start(program, cwd, path):
            raise PathError("executable", problem.cause, problem.fix, problem.where)
        if not os.path.exists(source := os.path.join(cwd, stdin)):
            fix = "check the name; if only the nodes have it, give --no-check"
            raise PathError("stdin", f"the input file {source} does not exist", fix)


def check_logs(submission: Json) -> None:
    """Logs are written on this host, whatever the nodes have."""
    for path, is_named in dict.fromkeys(islice(_logs(submission), MAX_JOBS_CHECKED)):
        directory, fix = os.path.dirname(path), "name a file that you may write"
        if "\0" in path or path == os.devnull:
            continue
        if is_named and os.path.exists(path):
            problem = "" if os.access(path, os.W_OK) else "permission is denied"
            problem = problem if os.path.isfile(path) else "it is not a plain file"
        elif os.path.isdir(directory):
            problem = "" if os.access(directory, os.W_OK | os.X_OK) else "permission is denied"
        else:
            problem, fix = "its directory does not exist", f"mkdir -p {shlex.quote(directory)}"
        if problem:
            raise PathError("log", f"the log {path} cannot be written: {problem}", fix)


def _logs(submission: Json) -> Iterator[tuple[str, bool]]:
    """Each path, and whether its last name is known yet."""
    proc = 0
    for part in submission["parts"]:
        texts = [part["job"]["cwd"], part["job"].get("log")]
        count = None if any(isinstance(text, tuple) for text in texts) else 1
        for values in islice(each_job(part, proc), count) if texts[1] else ():
            path = os.path.join(*(fill(text, values | {"cluster": _CLUSTER}) for text in texts))
            if _CLUSTER not in os.path.dirname(path):
                yield path, _CLUSTER not in path
        proc += count_jobs(part)


def _check_image(image: str, cwd: str) -> None:
    if may_travel(image) and not os.path.exists(path := os.path.join(cwd, image)):
        fix = "for one in a registry write docker://NAME; for one that only nodes have, file://PATH"
        raise PathError("image", f"the image {path} does not exist", fix)


def _starts(submission: Json) -> Iterator[tuple[str, ...]]:
    """For each job in turn, or for a part's first where all are alike: what starting it needs."""
    proc = 0
    for part in submission["parts"]:
        job = part["job"]
        inherited = submission["environment"] if job["inherit_env"] else {}
        path = job["env"].get("PATH", inherited.get("PATH", DEFAULT_PATH))
        texts: list[Text] = [job["argv"][0], job["cwd"], job.get("stdin", os.devnull), path]
        texts.append(job.get("image", ""))
        used = {source_of(name) for t in texts if isinstance(t, tuple) for name in t[1::2]}
        # Freezing finds what a sandbox lacks, and the rest depends on the node.
        is_sandboxed = (job.get("transfer") or {}).get("sandbox") == "always"
        # The cluster's number is not known yet, so nothing can exist under it.
        if not (is_sandboxed or any(name.startswith(_UNKNOWN_YET) for name in used)):
            for values in islice(each_job(part, proc), None if used else 1):
                yield tuple(fill(text, values) for text in texts)
        proc += count_jobs(part)
