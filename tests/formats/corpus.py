"""A scratch copy of other people's submit files, with stand-ins for what they name."""

import re
import shutil
from pathlib import Path

from tests.data import shared_data
from tests.formats.oracle import RefusedError, by_condor

_SUFFIXES = (".sub", ".submit", ".cmd", ".jdl", ".condor")
_WANTS_CREDENTIALS = re.compile("jobsub_lite|HH4b|glideinWMS")  # The oracle would fetch them.
_ABSOLUTE = re.compile(rb"/(?:home|scratch)/USER/|/usr/sbin/condor_master")
_MISSING = {
    "program": r"access executable file (.*): No such",
    "directory": r"No such directory: (.*)",
    "items": r"on Line \d+ of .*can't open file",
}


def copy_corpus(top):
    for kind in ("submit", "dag"):
        shutil.copytree(shared_data("htcondor") / kind, top / kind, copy_function=shutil.copyfile)
    for path in top.rglob("*"):
        path.chmod(0o755)
    files = [path for path in sorted(top.rglob("*")) if path.suffix in _SUFFIXES]
    for path in files:
        text = _ABSOLUTE.sub(lambda found: bytes(top) + found[0], path.read_bytes())
        path.write_bytes(re.sub(rb"(\$RANDOM_CHOICE\(\w+)[^)]*", rb"\1", text))  # One choice.
    return [path for path in files if not _WANTS_CREDENTIALS.search(str(path))]


def with_stand_ins(path, top):
    """The oracle's jobs, or None if it refuses the file for more than a missing path."""
    for _ in range(20):
        try:
            return by_condor(path, "-append", "max_idle=")  # With it, no job would be printed.
        except RefusedError as error:
            if not _stand_in(str(error), path, top):
                return None
    return None


def _stand_in(message, path, top):
    for kind, pattern in _MISSING.items():
        if not (found := re.search(pattern, message)):
            continue
        name = re.search(r"from +(\S+)", path.read_text())[1] if kind == "items" else found[1]
        missing = Path(path.parent, name).resolve()
        if not missing.is_relative_to(top):
            return False
        (missing if kind == "directory" else missing.parent).mkdir(parents=True, exist_ok=True)
        if kind != "directory":
            missing.write_text("#!/bin/sh\n" if kind == "program" else "first\nsecond\n")
        return True
    return False
