"""From a command or a submit file, and options, to the body of a submission."""

import os
import re
import socket
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import UnionType
from typing import TYPE_CHECKING, Literal, TypedDict

from qyard.client import sandboxing
from qyard.client.after import After, dependencies
from qyard.client.connection import Json
from qyard.client.items import Items, Templater, bounded, item_fields
from qyard.client.places import PLACES
from qyard.client.surroundings import current_directory, current_environment, current_umask
from qyard.model.errors import InputError, suggestion
from qyard.model.images import is_reference
from qyard.model.resources import GPU_REQUESTS, gpu_request
from qyard.model.units import KIB, MIB, SUSPICIOUS_MIB, parse_seconds, parse_size

if TYPE_CHECKING:
    from datetime import datetime

    from qyard.formats.submit_file import SubmitFile
    from qyard.model.spec import Part

Word = str | os.PathLike[str]
Warn = Callable[[str], None]
_LITERAL_WORDS = ("true", "false", "undefined", "error")
_KINDS: tuple[tuple[type | UnionType, str, tuple[str, ...]], ...] = (
    (int, "a whole number", ("cpus", "retries", "priority", "max_running", "checkpoint_exit_code")),
    (int, "a whole number", ("nodes",)),
    (str | Iterable, "a name or a list of names", ("same",)),
    (int | float, "a number", ("gpus",)),
    (str | int | float, "text or a number", ("memory", "disk", "time")),
    (bool, "True or False", ("sandbox", "snapshot", "check")),
    (bool, "True or False", ("hold", "rerun", "exclusive", "preemptible")),
    (str | bytes | os.PathLike, "a path", ("stdout", "stderr", "log", "cwd", "image")),
    (Mapping, "a dict", ("resources", "attrs", "env")),
    (Iterable, "a list or a range", ("array", "items", "rows")),
    (str, "text", ("require", "rank", "on", "name", "key")),
)
_KIND_OF = {name: (kind, words) for kind, words, names in _KINDS for name in names}


class Needs(TypedDict, total=False):
    cpus: int | None
    memory: str | int | None  # A bare number is in MiB, as for `disk`.
    disk: str | int | None
    gpus: float | None  # Whole ones, or a fraction of one.
    resources: Mapping[str, int] | None
    time: str | float | None  # A bare number is in seconds.


class Options(Needs, total=False):
    require: str | None
    rank: str | None
    attrs: Mapping[str, str] | None
    on: str | None
    nodes: int | None
    placement: Literal["spread", "pack"] | None
    same: str | Iterable[str] | None
    cwd: Word | None
    image: Word | None
    stdout: Word | None
    stderr: Word | None
    log: Word | None
    env: Mapping[str, str] | None
    inputs: Iterable[Word] | None
    outputs: Iterable[Word] | None
    sandbox: bool | None
    snapshot: bool | None
    checkpoint_exit_code: int | None
    checkpoint_files: Iterable[Word] | None
    after: After | None
    begin: "str | float | datetime | None"  # A number is in seconds since 1970.
    retries: int | None
    retry_memory: str | int | Iterable[str | int] | None  # As a list, or as in "4G,16G".
    rerun: bool | None
    priority: int | None
    max_running: int | None
    preemptible: bool | None
    exclusive: bool | None
    hold: bool | None
    name: str | None
    key: str | None
    check: bool | None


class CommandOptions(Options, Items, total=False):
    pass


def for_command(argv: Sequence[Word], options: CommandOptions, warn: Warn) -> Json:
    refuse_unknown(options, CommandOptions.__optional_keys__)
    if isinstance(argv, str | bytes):
        fix = "give a list, such as ['./fit', '{}']; for a shell, ['sh', '-c', '...']"
        raise InputError("the command is one string, and no shell will split it", fix=fix)
    if not argv:
        raise InputError("there is no command", fix="write it after --, as in: -- echo hello")
    part, names = item_fields(options)
    template = Templater(names, warn)
    part["job"] = {"argv": [*map(template, argv)], "cwd": current_directory(), "inherit_env": True}
    part["job"]["requests"] = {"cpus": 1}
    _apply(part["job"], options, template, warn)
    for stream in ("stdout", "stderr"):
        if names and isinstance(path := part["job"].get(stream), str) and path != os.devnull:
            warn(f"every job writes its {stream} to {path} afresh; put {{}} in the name")
    return of_parts([part], options)


def for_file(
    path: Word,
    assignments: Sequence[str],
    options: Options,
    warn: Warn,
    appended: Sequence[str] = (),
    queue_line: str = "",
    data: bytes | None = None,
) -> Json:
    from qyard.formats.submit_file import read_submit_file

    refuse_unknown(options, Options.__optional_keys__)
    read = read_submit_file(
        os.fspath(path),
        assignments,
        cwd=current_directory(),
        environ=os.environ,
        appended=appended,
        queue_line=queue_line,
        data=data,
    )
    return for_read_file(read, options, warn)


def for_read_file(read: "SubmitFile", options: Options, warn: Warn) -> Json:
    for warning in read.warnings:
        warn(warning)
    parts = [in_full(part) for part in read.parts]
    for number, part in enumerate(parts):
        part["job"]["counts_threads"] = True
        _apply(part["job"], options, Templater({}, warn), warn if number == 0 else lambda _: None)
    places = {kind: place for kind, place in read.places.items() if not options.get(kind)}
    return of_parts(parts, options) | {PLACES: places}


def in_full(part: "Part") -> Json:
    """As plain data, with the defaults spelt out."""
    from msgspec import Struct, to_builtins
    from msgspec.structs import asdict

    job = {k: asdict(v) if isinstance(v, Struct) else v for k, v in asdict(part.job).items()}
    return asdict(part) | {"job": job, "own_inputs": to_builtins(part.own_inputs)}


def with_options(part: Json, options: Options, warn: Warn) -> Json:
    """The submission of one part that was made elsewhere."""
    refuse_unknown(options, Options.__optional_keys__)
    _apply(part["job"], options, Templater({"": "item"} if "array" in part else {}, warn), warn)
    return of_parts([part], options)


def changes(needs: Needs, warn: Warn) -> Json:
    """The requests and time limit among the options, in the pool's own units."""
    requests = {name.lower(): amount for name, amount in (needs.get("resources") or {}).items()}
    if (cpus := needs.get("cpus")) is not None:
        requests["cpus"] = cpus
    if (gpus := needs.get("gpus")) is not None:
        requests |= gpu_request(gpus)
    for name, size, unit in (
        ("memory", needs.get("memory"), MIB),
        ("disk", needs.get("disk"), KIB),
    ):
        if size is not None:
            requests[name] = _size(name, size, unit, warn)
    span = needs.get("time")
    limit_s = span if span is None or isinstance(span, int | float) else parse_seconds(str(span))
    return {"requests": requests} | ({} if limit_s is None else {"time_limit_s": limit_s})


def _size(name: str, size: str | int, unit: int, warn: Warn) -> int:
    is_bare = str(size).strip().replace(".", "", 1).isdigit()
    amount = parse_size(f"{size}M" if is_bare else str(size), unit=unit)
    if is_bare and 0 < amount * unit < SUSPICIOUS_MIB * MIB:
        warn(f"{name} {size} means {size} MiB; for gigabytes write {size}G")
    return amount


def _apply_retry_memory(job: Json, options: Options, warn: Warn) -> None:
    if (given := options.get("retry_memory")) is not None:
        sizes = str(given).split(",") if isinstance(given, str | int | float) else bounded(given)
        job["retry_memory"] = [_size("retry memory", size, MIB, warn) for size in sizes]
    if largest := max(job.get("retry_memory") or [0]):
        if not (first := job["requests"].get("memory")):
            warn(
                "the job asks for no memory at first, so it has no limit to exceed and retry after"
            )
        elif first >= largest:
            warn(f"no size to retry with is larger than the first request of {first:,} MiB")


def _apply_parallel(job: Json, options: Options) -> None:
    nodes, placement, same = options.get("nodes"), options.get("placement"), options.get("same")
    if nodes is None and not (placement or same):
        return
    if nodes is None and not job.get("parallel"):
        raise InputError("--pack, --spread and --same are for a parallel job", fix="add --nodes N")
    if placement not in (None, "spread", "pack"):
        raise InputError(f"the placement is 'spread' or 'pack', not {placement!r}")
    import msgspec

    texts = [same] if isinstance(same, str) else bounded(same or ())
    alike = [name.strip() for text in texts for name in str(text).split(",")]
    given = {"members": nodes, "placement": placement, "alike": [*dict.fromkeys(alike)] or None}
    stated = msgspec.to_builtins(job.get("parallel") or {})
    job["parallel"] = stated | {name: value for name, value in given.items() if value is not None}


def refuse_unknown(options: Mapping[str, object], known: frozenset[str]) -> None:
    """Checks the names and the kinds of value, as Python would for a function's own arguments."""
    for name, value in options.items():
        if name not in known:
            longer = [other for other in sorted(known) if other.startswith(name)]
            hint = suggestion(name, known) or f"try {', '.join(longer or sorted(known))}"
            raise TypeError(f"there is no option {name!r}; {hint}")
        kind, words = _KIND_OF.get(name, (object, ""))
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name} must be {words}, not {value!r}")


def _apply(job: Json, options: Options, template: Templater, warn: Warn) -> None:
    asked = changes(options, warn)
    outdated = GPU_REQUESTS if options.get("gpus") is not None else ()
    requests = {name: amount for name, amount in job["requests"].items() if name not in outdated}
    job |= asked | {"requests": requests | asked["requests"]}
    _apply_retry_memory(job, options, warn)
    _apply_parallel(job, options)
    plain = {
        "requirements": options.get("require"),
        **{n: options.get(n) for n in ("rank", "retries", "rerun", "priority", "hold", "name")},
        **{name: options.get(name) for name in ("preemptible", "exclusive")},
    }
    job |= {name: value for name, value in plain.items() if value is not None}
    if (begin := options.get("begin")) is not None:
        from qyard.model.moments import parse_moment

        job["begin_at"] = parse_moment(begin, time.time())
    for stream, path in (("stdout", options.get("stdout")), ("stderr", options.get("stderr"))):
        if path == "":
            raise InputError(f"the path for {stream} is empty", fix="to discard it, write none")
        if path is not None:
            job[stream] = os.devnull if path == "none" else template(path)
        if (path := job.get(stream)) == f"/dev/{stream}":
            job[stream] = None
        elif isinstance(path, str) and path.startswith(("/dev/std", "/dev/fd/")):
            fix = "name a file, or leave it out and the pool keeps the stream"
            raise InputError(f"{path} means nothing on the job's node", fix=fix)
    if (log := options.get("log")) is not None:
        if not os.fspath(log):
            raise InputError("the path for the log is empty")
        job["log"] = os.devnull if log == "none" else template(log)
    if options.get("after") and (options.get("inputs") or options.get("snapshot")):
        warn("inputs are copied now, so what the jobs in --after write later will not be in them")
    sandboxing.apply(job, options, template)
    if (cwd := options.get("cwd")) is not None:
        job["cwd"] = template(os.path.join(current_directory(), cwd))
    if (image := options.get("image")) is not None:
        if not (image := os.fsdecode(image)):
            raise InputError("the name of the image is empty")
        is_whole = is_reference(image) or image.startswith("{")  # An item can be either kind.
        job["image"] = template(image if is_whole else os.path.join(current_directory(), image))
    job["env"] = job.get("env", {}) | {
        k: template(v) for k, v in (options.get("env") or {}).items()
    }
    job["attrs"] = job.get("attrs", {}) | {
        k: str(v) for k, v in (options.get("attrs") or {}).items()
    }
    for name, value in (options.get("attrs") or {}).items():
        if re.fullmatch(r"[a-z][a-z0-9_]*", text := str(value)) and text not in _LITERAL_WORDS:
            warn(f"{name}={text} refers to an attribute; for text, write {name}='\"{text}\"'")
        if "_" in name:
            from qyard.formats.condor.meanings.policy import SPELLINGS

            if meant := SPELLINGS.get(name.lower()):
                warn(f"{name} is only an attribute of your own; did you mean {meant[1]}?")
    if (node := options.get("on")) is not None:
        from qyard.classad import unparse

        own = job.get("requirements", "true")
        pieces = [own] if isinstance(own, str) else list(own)
        pieces[0] = f"TARGET.Name == {unparse(node)} && ({pieces[0]}"
        pieces[-1] += ")"
        job["requirements"] = tuple(pieces) if len(pieces) > 1 else pieces[0]


def of_parts(parts: list[Json], options: Options) -> Json:
    inherits = any(part["job"]["inherit_env"] for part in parts)
    return {
        "parts": parts,
        "host": socket.gethostname(),
        "environment": current_environment() if inherits else {},
        "umask": current_umask(),
        "directory": current_directory(),
        "max_running": options.get("max_running"),
        "after": [] if (after := options.get("after")) is None else dependencies(after),
        # With a key, the request can be repeated if its answer is lost.
        "key": options.get("key") or os.urandom(16).hex(),
    }
