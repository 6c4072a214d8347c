"""Slurm's %j and PBS's ^array_index^ in the names of a job's files, and the default names."""

import os
import re
from collections.abc import Mapping, Sequence

from qyard.formats.scripts.request import Request
from qyard.model.text import Text

NO_INDEX = "4294967294"  # What Slurm makes of %a outside an array.
MAX_WIDTH = 10
PBS_VARIABLES = ("PBS_JOBNAME", "PBS_O_WORKDIR", "HOME", "USER")
PBS_INDEXES = ("PBS_ARRAYID", "PBS_ARRAY_INDEX")


class Variable(str):
    """Names a variable of a `Text`."""


def from_home(path: str) -> str:
    """No shell reads a directive, and a directory named ~ is a trap for whoever removes it."""
    return os.path.expanduser("~") + path[1:] if path.partition("/")[0] == "~" else path


def warn_of_variables(request: Request, path: str, where: str, known: Sequence[str] = ()) -> None:
    for name in re.findall(r"\$\{?([A-Za-z_]\w*)", path):
        if name not in known:
            request.warn(
                f"${name[:40]} is not expanded in a directive, and stays in the name", where
            )


def slurm_name(pattern: str, meanings: Mapping[str, str]) -> Text:
    """`meanings` is by letter. A backslash anywhere turns the replacing off, as in Slurm."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    pieces = [""]
    for place, piece in enumerate(re.split(r"(%%|%[0-9]{0,9}[A-Za-z])", pattern)):
        if place % 2 and piece[-1] in meanings:
            is_number = piece[-1] not in "Nux"
            meaning, width = meanings[piece[-1]], min(int(piece[1:-1] or 0), MAX_WIDTH) * is_number
            if isinstance(meaning, Variable):
                pieces += (f"{meaning}:{width}" if width else str(meaning), "")
            else:
                pieces[-1] += meaning.zfill(width) if meaning[:1].isdigit() else meaning
        else:
            pieces[-1] += "%" if place % 2 and piece == "%%" else piece
    return tuple(pieces) if len(pieces) > 1 else pieces[0]


def slurm_streams(request: Request, user: str) -> tuple[Text, Text, Text]:
    number = Variable("task" if request.array else "cluster")
    meanings = {"A": Variable("cluster"), "j": number, "J": number, "a": NO_INDEX, "b": "4"}
    meanings |= {"a": Variable("item"), "b": Variable("digit")} if request.array else {}
    meanings |= {"N": Variable("node"), "r": Variable("starts"), "n": "0", "t": "0", "s": "batch"}
    meanings |= {"u": user, "x": request.name}
    stdout = request.stdout or ("slurm-%A_%a.out" if request.array else "slurm-%j.out")
    stdin, out, err = (
        os.devnull if pattern.lower() == "none" else slurm_name(pattern, meanings)
        for pattern in (request.stdin or "none", stdout, request.stderr or stdout)
    )
    return stdin, out, err


def pbs_streams(request: Request, directory: str, user: str) -> tuple[Text, Text, Text]:
    """They are relative to the `directory` of submission, wherever the job starts."""
    out = _pbs_name(request, pbs_fixed(request, request.stdout, directory, user), directory, "o")
    err = _pbs_name(request, pbs_fixed(request, request.stderr, directory, user), directory, "e")
    return os.devnull, err if request.join == "eo" else out, out if request.join == "oe" else err


def pbs_fixed(request: Request, path: str | None, directory: str, user: str) -> str:
    """Torque puts in these variables, and many sites' PBS has been taught to."""
    known = {"PBS_JOBNAME": request.name, "PBS_O_WORKDIR": directory, "USER": user}
    known["HOME"] = os.path.expanduser("~")
    return re.sub(r"\$\w+|\$\{\w+\}", lambda m: known.get(m[0].strip("${}"), m[0]), path or "")


def _pbs_name(request: Request, written: str, directory: str, letter: str) -> Text:
    path = os.path.join(directory, written)
    if not written:
        stem = f"{path}{request.name.replace('/', '_')}.{letter}"
        return (stem, "cluster", ".", "item", "") if request.array else (stem, "cluster", "")
    job_id = ("cluster", "[", "item", "].qyard") if request.array else ("cluster", ".qyard")
    if written.endswith("/") or os.path.isdir(path):
        ending = job_id[-1] + (".OU" if letter == "o" else ".ER")
        return (os.path.join(path, ""), *job_id[:-1], ending)
    meanings: dict[str, tuple[str, ...]] = {"PBS_JOBID": ("", *job_id)}
    if request.array:
        meanings |= dict.fromkeys(("^array_index^", *PBS_INDEXES), ("", "item", ""))
    pieces = [""]
    for place, piece in enumerate(re.split(r"(\^array_index\^|\$\w+|\$\{\w+\})", written)):
        first, *rest = meanings.get(piece.strip("${}"), (piece,)) if place % 2 else (piece,)
        pieces[-1] += first
        pieces += rest
    pieces[0] = os.path.join(directory, pieces[0])
    if request.array and len(pieces) == 1 and path != os.devnull:
        pieces = [f"{pieces[0]}.", "item", ""]  # Or each would empty the others' output.
    return tuple(pieces) if len(pieces) > 1 else pieces[0]
