"""Rescue files, which say how far a failed workflow got. Their names and form are DAGMan's."""

import contextlib
import os
import re
import time
from collections.abc import Mapping, Sequence

from qyard.host.files import read_if_present, replace_whole
from qyard.model.errors import InputError
from qyard.model.workflow import Settings

MAX_RESCUES = 999  # The last is then overwritten.
_WRITTEN_BY = "# Written by qyard: "


def rescue_name(settings: Settings, number: int) -> str:
    """Like `settings.file`, it may be relative to the workflow's directory."""
    return f"{_stem(settings)}{number:03}"


def rescue_numbers(settings: Settings) -> list[int]:
    """Of the files that are there, in order."""
    directory, stem = os.path.split(os.path.join(settings.directory, _stem(settings)))
    try:
        endings = [name[len(stem) :] for name in os.listdir(directory) if name.startswith(stem)]
    except OSError:
        return []
    return sorted(int(ending) for ending in endings if re.fullmatch("(?!000)[0-9]{3}", ending))


def retire_rescues(
    settings: Settings, after: int, undoing: contextlib.ExitStack | None = None
) -> None:
    """Renames the later ones, so that the next to be written is the newest."""
    for number in rescue_numbers(settings):
        if number > after:
            path = os.path.join(settings.directory, rescue_name(settings, number))
            try:
                os.replace(path, f"{path}.old")
            except OSError as error:
                raise InputError(f"cannot rename {path}: {error.strerror}") from None
            if undoing:
                undoing.callback(os.replace, f"{path}.old", path)


def retire_own_rescues(settings: Settings, mark: str) -> None:
    """Renames the newest ones, for as long as their marks begin so."""
    kept = rescue_numbers(settings)
    while kept:
        path = os.path.join(settings.directory, rescue_name(settings, kept[-1]))
        if os.fsencode(f"\n{_WRITTEN_BY}{mark}") not in (read_if_present(path) or b""):
            break
        kept.pop()
    retire_rescues(settings, max(kept, default=0))


def write_rescue(
    settings: Settings,
    done: Sequence[str],
    failed: Sequence[str],
    retries_left: Mapping[str, int],
    *,
    mark: str,
    total: int | None = None,
    umask: int = 0o022,
) -> str:
    """Writes the next rescue file durably, and returns its path. Raises `OSError`.

    `mark` tells this ending from others, so that doing it again makes no second file.
    """
    files = " ".join((settings.file, *settings.other_files)).replace("\n", " ")
    head = f"# Rescue DAG file, created after running\n#   the {files} DAG file\n"
    now = time.gmtime()
    head += f"# Created {now.tm_mon}/{now.tm_mday}/{time.strftime('%Y %H:%M:%S', now)} UTC\n"
    lines = ["# Rescue DAG version: 2.1.0", _WRITTEN_BY + mark, "#"]
    lines += [f"# Total number of Nodes: {total}"] * (total is not None)
    lines += [f"# Nodes premarked DONE: {len(done)}", f"# Nodes that failed: {len(failed)}"]
    lines += ["#   " + ",".join([*failed, "<ENDLIST>"]), "", *(f"DONE {name}" for name in done)]
    if not settings.rescue_resets_retries:
        lines += [f"RETRY {name} {count}" for name, count in retries_left.items()]
    body = os.fsencode("\n".join(lines) + "\n")

    newest = max(rescue_numbers(settings), default=0)
    path = os.path.join(settings.directory, rescue_name(settings, newest))
    if newest and (read_if_present(path) or b"").endswith(body):
        return path
    path = os.path.join(settings.directory, rescue_name(settings, min(newest + 1, MAX_RESCUES)))
    replace_whole(path, os.fsencode(head) + body, umask)
    return path


def _stem(settings: Settings) -> str:
    return settings.file + "_multi" * bool(settings.other_files) + ".rescue"
