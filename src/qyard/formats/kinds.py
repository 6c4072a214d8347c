"""Tells a file's kind from its content, since names say little."""

import re
from typing import Literal

from qyard.formats.decoding import decode

Kind = Literal["submit", "dag", "slurm", "pbs", "script"]

_DAG_WORDS = "job|node|subdag|splice|final|service|provisioner|parent|submit[-_]description"
_DAG_LINE = rf"(?:{_DAG_WORDS})[ \t]+[^=\s]"
_SUBMIT_LINE = r"(?:executable[ \t]*=|include\b[^=:\n]*:|iterate\b)"


def is_program(data: bytes) -> bool:
    return data.startswith((b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"))


def script_kind(data: bytes, name: str) -> Literal["slurm", "pbs"] | None:
    kind = None if is_program(data) else kind_of(decode(data, name))
    return "slurm" if kind == "slurm" else "pbs" if kind == "pbs" else None


def is_dag(data: bytes, name: str) -> bool:
    """Only where the content says nothing, as with a mistyped JOB, does the name decide."""
    if is_program(data):
        return False
    if (kind := kind_of(text := decode(data, name))) == "dag" or not name.endswith(".dag"):
        return kind == "dag"
    return not re.search(rf"(?im)^[ \t]*(#!|#SBATCH|#PBS|queue\b|{_SUBMIT_LINE})", text)


def kind_of(text: str) -> Kind:
    def has_line(pattern: str) -> bool:
        return re.search(rf"^[ \t]*{pattern}", text, re.MULTILINE | re.IGNORECASE) is not None

    first = text.partition("\n")[0]
    script = first.startswith("#!") and not re.search(r"\b(condor_submit\w*|qs)\b", first)
    # A PBS script needs no #!, and may well set a variable named queue.
    if script or not (has_line(r"queue(\s|$)") and has_line(r"executable[ \t]*=")):
        if has_line(r"#SBATCH(\s|--)"):
            return "slurm"
        if has_line(r"#PBS\s"):
            return "pbs"
    # Whichever comes first: a DAG may hold a queue statement, and a list of items any words.
    telling = re.search(rf"^[ \t]*+(?:({_DAG_LINE})|queue\b)", text, re.MULTILINE | re.IGNORECASE)
    if not script and telling and telling[1]:
        return "dag"
    if not script and (telling or has_line(_SUBMIT_LINE)):
        return "submit"
    if not script and has_line(r"include[ \t]+[^=:\s]"):
        return "dag"
    # Without #!, a script shows itself by a line that is neither a comment nor an assignment.
    return "script" if script or has_line(r"[^#\s=][^=\n]*$") else "submit"
