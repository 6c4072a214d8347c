"""qs pilots, with logs and remove."""

import time
from collections.abc import Collection, Sequence

from qyard.cli import options, program, tables
from qyard.cli.program import counted, say, whole_number
from qyard.client.connection import Connection, Json
from qyard.model.errors import InputError, RefusedError, suggestion
from qyard.model.units import MIB, format_seconds, format_size

REMOVE_WITHIN_S = 90
ENDED_SHOWN, LOG_LINES_SHOWN = 3, 8
MAX_LOG_BYTES = 1 << 20

_SUMMARIES = {
    "add": "Submit pilots to a batch system whenever jobs wait that they could run.",
    "list": "List the sources of pilots, their pilots, and what went wrong. This is the default.",
    "logs": "Show what pilots have written.",
    "remove": "Cancel a source's pilots, and submit no more. Their jobs are queued again.",
}


def pilots(words: list[str]) -> int:
    pool, words = program.split_pool(words)
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help")):
        words = ["list", *words]
    example = "qs pilots add slurm --cpus 32"
    name = program.choose("qs pilots", _SUMMARIES, words, "Draw on other batch systems.", example)
    if name == "add":
        from qyard.cli.pilots_add import add

        add(_SUMMARIES[name], [*pool, *words[1:]])
    else:
        {"list": _list, "logs": _logs, "remove": _remove}[name]([*pool, *words[1:]])
    return 0


def _list(words: list[str]) -> None:
    parser = options.parser("pilots", _SUMMARIES["list"], "[--json]", "qs pilots")
    parser.add_argument("--json", action="store_true")
    arguments = parser.read(words)
    sources = _sources(options.open_queue(arguments).connection)
    if arguments.json:
        return tables.print_json({k: v for k, v in s.items() if k != "source"} for s in sources)
    if not sources:
        return say("qs: you have no pilots; qs pilots add slurm, for example, brings some")
    header = ["NAME", "SYSTEM", "EACH", "QUEUED", "RUNNING", "MAX", "STATE"]
    tables.print_table(header, map(_source_row, sources))
    if rows := [_pilot_row(pilot, one) for one in sources for pilot in _recent(one)]:
        print()
        tables.print_table(["PILOT", "OF", "BATCH ID", "STATE", "FOR", "JOBS", "NOTE"], rows)
    for source in sources:
        _tell_trouble(source)
    return None


def _logs(words: list[str]) -> None:
    import msgspec

    from qyard.client.pilots.batch_site import BatchSite
    from qyard.model.pilots import Source

    parser = options.parser("pilots logs", _SUMMARIES["logs"], "[NAME...]", "qs pilots logs slurm")
    parser.add_argument("names", nargs="*", metavar="NAME", help="a source, pilot or batch id")
    parser.add_argument("--lines", type=whole_number, metavar="N", help="only the last of each")
    arguments = parser.read(words)
    if arguments.lines is not None and arguments.lines < 1:
        raise InputError("--lines must be at least 1")
    sources, names = _sources(options.open_queue(arguments).connection), set(arguments.names)
    known = [word for one in sources for pilot in one["pilots"] for word in _names(pilot, one)]
    _require_known(names, [*known, *(one["name"] for one in sources)])
    shown = 0
    for one in sources:
        started = (p for p in one["pilots"] if p["batch_id"] and p["state"] != "queued")
        if chosen := [p for p in started if not names or names & _names(p, one)]:
            site = BatchSite(msgspec.convert(one["source"], Source))
            logs = site.logs({p["name"]: p["batch_id"] for p in chosen}, MAX_LOG_BYTES)
            for pilot in chosen:
                if lines := (logs.get(pilot["name"]) or pilot["log"] or "").splitlines():
                    title = f"{pilot['name']} of {one['name']}, job {pilot['batch_id']}"
                    _print(
                        [f"==> {title}, {pilot['state']} <==", *lines[-(arguments.lines or 0) :]]
                    )
                    shown += 1
    if not shown:
        say("qs: no pilot has written anything yet; qs pilots says how they stand")


def _remove(words: list[str]) -> None:
    usage = "[NAME...] [--force]"
    parser = options.parser("pilots remove", _SUMMARIES["remove"], usage, "qs pilots remove slurm")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all of your sources")
    parser.add_argument("--force", action="store_true", help="forget them, and cancel nothing")
    arguments = parser.read(words)
    connection = options.open_queue(arguments).connection
    sources = _sources(connection)
    _require_known(set(arguments.names), [one["name"] for one in sources])
    chosen = {s["id"]: s["name"] for s in sources if s["name"] in (arguments.names or [s["name"]])}
    connection.call("remove_pilots", {"sources": [*chosen], "force": arguments.force})
    _await_removal(connection, chosen)
    say(tables.visible(f"qs: removed {', '.join(chosen.values())}" if chosen else "qs: no pilots"))


def _await_removal(connection: Connection, ids: Collection[str]) -> None:
    deadline, told = time.monotonic() + REMOVE_WITHIN_S, set[str]()
    while left := [one for one in _sources(connection) if one["id"] in ids]:
        if all(one["unreachable"] for one in left) or time.monotonic() > deadline:
            fix = "the courier keeps trying; qs pilots remove --force gives up"
            raise RefusedError("\n".join(map(_still_there, left)), fix=fix)
        # It is no reason to stop: a cancel also fails for a pilot that has just ended.
        for error in {one["cancel_error"] for one in left if one["cancel_error"]} - told:
            say(tables.visible(f"qs: warning: the cancel failed: {' '.join(error.split())}"))
            told.add(error)
        time.sleep(0.1)


def _still_there(source: Json) -> str:
    pilots = f"{counted(source['queued'] + source['running'], 'pilot')} of {source['name']}"
    absence = "" if source["courier"] else f"its courier on {source['source']['host']} is absent"
    cause = source["unreachable"] or source["cancel_error"] or absence
    return f"{pilots} may still be there" + f": {cause}" * bool(cause)


def _sources(connection: Connection) -> list[Json]:
    return list(connection.call("pilots", {})["sources"])


def _require_known(names: set[str], known: Sequence[str]) -> None:
    if unknown := sorted(names.difference(known)):
        fix = suggestion(unknown[0], known) or "qs pilots lists them"
        raise RefusedError(f"you have no pilots called {unknown[0]!r}", fix=fix)


def _names(pilot: Json, source: Json) -> set[str]:
    return set(filter(None, (pilot["name"], pilot["batch_id"], source["name"])))


def _recent(source: Json) -> list[Json]:
    ended = [pilot for pilot in source["pilots"] if pilot["state"] in ("ended", "failed")]
    return [*ended[-ENDED_SHOWN:], *source["pilots"][len(ended) :]]


def _source_row(one: Json) -> list[str]:
    each = [counted(one["cpus"], "CPU"), one["memory"] and format_size(one["memory"] * MIB)]
    each += [one["gpus"] and counted(one["gpus"], "GPU"), format_seconds(one["time"])]
    state = "failing" if one["error"] else "ok"
    if one["removed"] or not one["courier"]:
        state = "being removed" if one["removed"] else "waits for its courier"
    elif one["retry_in"]:
        state = f"failing; next try in {format_seconds(int(one['retry_in']) + 1)}"
    system = one["system"] + f" on {one['ssh']}" * bool(one["ssh"])
    counts = (str(one[key]) for key in ("queued", "running", "max"))
    return [one["name"], system, ", ".join(filter(None, each)), *counts, state]


def _pilot_row(pilot: Json, source: Json) -> list[str]:
    age = format_seconds(max(0, int(time.time()) - pilot["since"]))
    which = [pilot["name"], source["name"], pilot["batch_id"] or "-"]
    return [*which, pilot["state"], age, str(pilot["jobs"]), pilot["message"].partition("\n")[0]]


def _tell_trouble(source: Json) -> None:
    if not source["error"]:
        return
    lines = ["", f"{source['name']}:", *(f"  {line}" for line in source["error"].splitlines())]
    if failed := [pilot for pilot in source["pilots"] if pilot["log"]]:
        lines.append(f"  The end of the log of {failed[-1]['name']}:")
        lines += (f"    {line}" for line in failed[-1]["log"].splitlines()[-LOG_LINES_SHOWN:])
    _print(lines)


def _print(lines: Sequence[str]) -> None:
    print("\n".join(tables.visible(line.expandtabs()) for line in lines))
