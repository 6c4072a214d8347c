"""Tells a file's kind from its content, since names say little."""

import re
from typing import Literal

Kind = Literal["submit", "dag", "slurm", "pbs", "script"]

_DAG_LINE = r"(?:job|subdag|splice|final|service|provisioner|parent|submit-description)[ \t]+[^=\s]"


def is_program(data: bytes) -> bool:
    return data.startswith((b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"))


def kind_of(text: str) -> Kind:
    def has_line(pattern: str) -> bool:
        return re.search(rf"^[ \t]*{pattern}", text, re.MULTILINE | re.IGNORECASE) is not None

    first = text.partition("\n")[0]
    script = first.startswith("#!") and not re.search(r"\b(condor_submit\w*|qs)\b", first)
    if not script and has_line(_DAG_LINE):
        return "dag"
    if not script and (has_line(r"queue\b") or has_line(r"executable[ \t]*=")):
        return "submit"
    if has_line(r"#SBATCH\s"):
        return "slurm"
    if has_line(r"#PBS\s"):
        return "pbs"
    # Without #!, a script shows itself by a line that is neither a comment nor an assignment.
    return "script" if script or has_line(r"[^#\s=][^=\n]*$") else "submit"
