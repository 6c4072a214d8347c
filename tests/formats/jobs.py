"""Reads a submit file's text, and spells out its jobs as the pool would."""

from types import SimpleNamespace

import msgspec

from qyard.formats.submit_file import read_submit_file
from qyard.model.text import fill, variables

CLUSTER = 7
ENVIRON = {"FOO": "foo", "FOX": "fox", "BAR": "$(Process)"}


def read(folder, text, *assignments):
    (folder / "job.sub").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_submit_file("job.sub", assignments, cwd=str(folder), environ=ENVIRON)


def spelt_out(file):
    jobs = []
    for part in file.parts:
        for index in range(part.count):
            values = variables(CLUSTER, len(jobs), *part.row(index))
            job = SimpleNamespace(**msgspec.structs.asdict(part.job))
            job.argv = [fill(word, values) for word in job.argv]
            for name in ("cwd", "stdin", "stdout", "stderr", "requirements", "rank"):
                setattr(job, name, getattr(job, name) and fill(getattr(job, name), values))
            for name in ("env", "attrs"):
                setattr(job, name, {k: fill(v, values) for k, v in getattr(job, name).items()})
            jobs.append(job)
    return jobs
