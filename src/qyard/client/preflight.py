"""Refuses at submit what could not start, as far as that can be known here."""

import os
from collections.abc import Iterator
from itertools import islice

from qyard.client.connection import Json
from qyard.formats.program import why_cannot_start
from qyard.model.errors import InputError
from qyard.model.text import DEFAULT_PATH, Text, fill, variables

MAX_JOBS_CHECKED = 1_000


def check(submission: Json) -> None:
    seen = set()
    for program, cwd, stdin, path in islice(_starts(submission), MAX_JOBS_CHECKED):
        if (program, cwd, stdin, path) in seen or "\0" in program + cwd + stdin + path:
            continue  # The pool names a NUL byte for what it is.
        seen.add((program, cwd, stdin, path))
        if not os.path.isdir(cwd):
            raise InputError(f"the working directory {cwd} does not exist")
        if problem := why_cannot_start(program, cwd, path):
            raise problem
        if not os.path.exists(os.path.join(cwd, stdin)):
            raise InputError(f"the input file {os.path.join(cwd, stdin)} does not exist")


def _starts(submission: Json) -> Iterator[tuple[str, ...]]:
    """For each job in turn, or for a part's first where all are alike: what starting it needs."""
    proc = 0
    for part in submission["parts"]:
        job, repeat = part["job"], part.get("repeat", 1)
        inherited = submission["environment"] if job["inherit_env"] else {}
        path = job["env"].get("PATH", inherited.get("PATH", DEFAULT_PATH))
        texts: list[Text] = [job["argv"][0], job["cwd"], job.get("stdin", os.devnull), path]
        used = {name for text in texts if isinstance(text, tuple) for name in text[1::2]}
        numbers = [range(*bounds) for bounds in part.get("array", ())]
        items = part.get("items") or (str(n) for span in numbers for n in span)
        count = len(part.get("items", ())) or sum(len(span) for span in numbers)
        # The cluster's number is not known yet, so nothing can exist under it.
        rows = () if "cluster" in used else enumerate(items if count else [None])
        if (job.get("transfer") or {}).get("sandbox") == "always":
            rows = ()  # Freezing finds what is missing, and the rest depends on the node.
        for row, item in islice(rows, MAX_JOBS_CHECKED if used else 1):
            cells = [column[row] for column in part.get("columns", ())]
            for step in range(repeat if used else 1):
                values = variables(0, proc + row * repeat + step, step, item, cells)
                yield tuple(fill(text, values) for text in texts)
        proc += (count or 1) * repeat
