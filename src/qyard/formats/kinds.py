"""Tells a file's kind from its content, since names say little."""

import re
from typing import Literal

from qyard.formats.decoding import decode

Kind = Literal["submit", "dag", "slurm", "pbs", "script"]

_DAG_LINE = r"(?:job|subdag|splice|final|service|provisioner|parent|submit-description)[ \t]+[^=\s]"


def is_program(data: bytes) -> bool:
    return data.startswith((b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"))


def script_kind(data: bytes, name: str) -> Literal["slurm", "pbs"] | None:
    kind = None if is_program(data) else kind_of(decode(data, name))
    return "slurm" if kind == "slurm" else "pbs" if kind == "pbs" else None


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
    if not script and has_line(_DAG_LINE):
        return "dag"
    if not script and (has_line(r"queue\b") or has_line(r"executable[ \t]*=")):
        return "submit"
    # Without #!, a script shows itself by a line that is neither a comment nor an assignment.
    return "script" if script or has_line(r"[^#\s=][^=\n]*$") else "submit"
