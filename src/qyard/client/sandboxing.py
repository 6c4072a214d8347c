"""Whether a job gets a sandbox: by its options, its submit file, or the pool's default."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from qyard.client.connection import Json
from qyard.model.errors import InputError
from qyard.model.text import Text

_LISTS = ("inputs", "outputs", "checkpoint_files")
_FOR_COMMANDS = {"sandbox": "always", "by_command": True, "keep_paths": True}


def apply(job: Json, options: Mapping[str, Any], template: Callable[[object], Text]) -> None:
    """A command has no `transfer` until it is settled. None means that it runs in place."""
    lists = {name: _paths(name, options[name], template) for name in _LISTS if options.get(name)}
    plain = {name: options.get(name) for name in ("snapshot", "checkpoint_exit_code")}
    given = lists | {
        name: value for name, value in plain.items() if value is not None and value is not False
    }
    if options.get("sandbox") is False:
        if given:
            raise InputError("a job without a sandbox cannot have files carried")
        job["transfer"] = None
    elif given or options.get("sandbox"):
        own = {**(job.get("transfer") or ({} if "transfer" in job else _FOR_COMMANDS))}
        for name in lists:
            given[name] = [*(own.get(name) or ()), *lists[name]]
        job["transfer"] = transfer = own | given | {"sandbox": "always"}
        is_saved = transfer.get("checkpoint_exit_code") is not None
        if "checkpoint_files" in lists and not (
            is_saved or own.get("output_on") == "exit_or_evict"
        ):
            fix = "add --checkpoint-exit-code N"
            raise InputError("nothing would ever save the checkpoint files", fix=fix)


def settled(submission: Json, *, by_default: bool, shared: bool) -> Json:
    """`shared` says that every node sees the submit directory."""
    parts = []
    for part in submission["parts"]:
        transfer = part["job"].get("transfer", _FOR_COMMANDS if by_default else None)
        if transfer and transfer["sandbox"] == "unstated":
            if by_default:
                transfer = transfer | {"sandbox": "always"}
            elif shared:  # Freezing its files would be in vain.
                transfer = transfer | {"sandbox": "never"} if transfer["pin_program"] else None
        parts.append({**part, "job": {**part["job"], "transfer": transfer}})
    return {**submission, "parts": parts}


def _paths(name: str, given: Iterable[object], template: Callable[[object], Text]) -> list[Text]:
    texts = [*map(template, [given] if isinstance(given, str | bytes | os.PathLike) else given)]
    if "" in texts:
        raise InputError(f"one of the {name.replace('_', ' ')} is an empty path")
    return texts
