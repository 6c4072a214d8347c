"""qs pool."""

import contextlib
import json
import os
import time
from functools import partial

from qyard.cli import program
from qyard.cli.program import Parser, checked, say, whole_number
from qyard.client.connection import Connection, Json
from qyard.client.endpoints import (
    LocalEndpoint,
    find_endpoint,
)
from qyard.client.known_pools import default_pool
from qyard.client.personal import PersonalPool, home_directory, how_to_revive
from qyard.client.queue import Queue
from qyard.host import layout, login_node
from qyard.host.files import read_if_present
from qyard.model.errors import InputError, QyardError, RefusedError
from qyard.wire.addresses import format_address, parse_address

_SUMMARIES = {
    "start": "Start whichever of the personal pool's daemons is down.",
    "stop": "Wait for running jobs, then stop. Queued jobs stay for the next start.",
    "status": "Say whether the personal pool is running.",
    "enable": "Have systemd run the personal pool, also after logout and reboot.",
    "disable": "Wait for running jobs, stop, and undo enable.",
}


def pool(words: list[str]) -> int:
    start = "qs pool start --cpus 4"
    name = program.choose("qs pool", _SUMMARIES, words, "Look after the personal pool.", start)
    example = start if name == "start" else f"qs pool {name}"
    parser = Parser(f"qs pool {name}", _SUMMARIES[name], example=example)
    command = dict(zip(_SUMMARIES, (_start, _stop, _status, _enable, _disable), strict=True))[name]
    command(PersonalPool(home_directory()), parser, words[1:])
    return 0


def _start(personal: PersonalPool, parser: Parser, words: list[str]) -> None:
    parser.add_argument("--cpus", type=whole_number, metavar="N", help="0 computes nothing here")
    parser.add_argument("--listen", type=checked(parse_address), metavar="HOST:PORT")
    parser.add_argument("--take-over", action="store_true", help="from a host that is down")
    arguments = parser.read(words)
    if not 0 <= (arguments.cpus or 0) <= 1_000_000:
        raise InputError("--cpus must be from 0 to 1,000,000")
    listen = arguments.listen and format_address(parse_address(arguments.listen))
    if personal.qm.other_host():
        _take_over(personal, is_meant=arguments.take_over)
    started = personal.start(arguments.cpus, listen)
    if listen:
        host, _ = parse_address(listen)
        for warning in login_node.warnings(host, is_enabled=bool(personal.units())):
            say(f"qs: warning: {warning}")
    _revive_courier(personal)
    what = f"started {' and '.join(started)} of the" if started else "already running: the"
    is_changed = not started and (listen or arguments.cpus is not None)
    say(f"qs: {what} personal pool in {personal.home}" + ", now as set" * bool(is_changed))


def _take_over(personal: PersonalPool, *, is_meant: bool) -> None:
    host = personal.qm.host()
    cause = f"{personal.home} is served by the host {host}"
    try:
        find_endpoint("personal").open().close()
    except (OSError, RefusedError):
        if not is_meant:
            raise RefusedError(f"{cause}, which does not answer", fix=how_to_revive(host)) from None
        personal.take_over()
    else:
        fix = "other commands work from here as they are; to move it, first run qs pool stop there"
        raise RefusedError(f"{cause}, and it is running", fix=fix)


def _revive_courier(personal: PersonalPool) -> None:
    """Any answer does that, if there is work for one. Workflows stand still without it."""
    Connection(LocalEndpoint(personal.home)).call("deliveries", {"only_count": True})


def _stop(personal: PersonalPool, parser: Parser, words: list[str]) -> None:
    parser.add_argument("--now", action="store_true", help="kill running jobs; they stay queued")
    arguments = parser.read(words)
    _mention_pilots(personal)
    was_running = _wind_down(personal, now=arguments.now)
    say("qs: stopped the personal pool" if was_running else "qs: the personal pool is not running")


def _mention_pilots(personal: PersonalPool) -> None:
    if os.path.isdir(os.path.join(personal.home, layout.PILOTS)) and personal.qm.is_ready():
        with contextlib.suppress(QyardError):
            sources = Connection(LocalEndpoint(personal.home)).call("pilots", {}, 0)["sources"]
            if count := sum(source["queued"] + source["running"] for source in sources):
                jobs = sum(pilot["jobs"] for source in sources for pilot in source["pilots"])
                say(f"qs: warning: this leaves {program.counted(count, 'pilot')} at batch systems")
                if jobs:
                    say(f"  their jobs ({jobs:,}) run again unless the pool is back in a minute")
                say("  each leaves after minutes without the pool; qs pilots remove cancels them")


def _enable(personal: PersonalPool, parser: Parser, words: list[str]) -> None:
    from qyard.host.units import ask_systemd

    parser.read(words)
    personal.enable(before_handover=partial(_wind_down, personal, now=False))
    _revive_courier(personal)
    say(f"qs: systemd runs the personal pool in {personal.home}")
    try:
        ask_systemd("loginctl", "--no-ask-password", "enable-linger")
    except RefusedError as error:
        cause = f"it will stop at your last logout, because {error.cause}"
        raise RefusedError(
            cause, fix=f"ask root for: loginctl enable-linger {os.getuid()}"
        ) from None


def _disable(personal: PersonalPool, parser: Parser, words: list[str]) -> None:
    parser.read(words)
    if personal.units():
        _mention_pilots(personal)
    if personal.disable(before=partial(_wind_down, personal, now=False)):
        say("qs: stopped the personal pool, and systemd no longer starts it")
    else:
        say("qs: the personal pool was not enabled")


def _wind_down(personal: PersonalPool, *, now: bool) -> bool:
    if not now and personal.pids()["qm"] and personal.qm.is_ready():
        nodes = Queue(Connection(LocalEndpoint(personal.home))).nodes()
        name = read_if_present(os.path.join(personal.qd.directory, layout.NODE_NAME)) or b""
        if running := sum(node["RunningJobs"] for node in nodes if node["Name"] == name.decode()):
            say(f"qs: waiting for running jobs ({running}); qs pool stop --now kills them")
    was_running = personal.stop(now=now, before_qm=partial(_last_deliveries, personal, now))
    Connection(LocalEndpoint(personal.home)).courier.dismiss()
    return was_running


def _last_deliveries(personal: PersonalPool, now: bool) -> None:
    if not now and personal.qm.is_ready():
        connection = Connection(LocalEndpoint(personal.home))
        while connection.call("deliveries", {"only_count": True})["coming"]:
            time.sleep(0.05)


def _status(personal: PersonalPool, parser: Parser, words: list[str]) -> None:
    parser.add_argument("--json", action="store_true")
    arguments = parser.read(words)
    elsewhere = personal.qm.other_host()
    pids = dict.fromkeys(("qm", "qd", "qe")) if elsewhere else personal.pids()
    endpoint = json.loads(read_if_present(os.path.join(personal.home, layout.ENDPOINT)) or "{}")
    listen = format_address((endpoint["host"], endpoint["port"])) if endpoint else None
    state = "running" if all(pids.values()) else "partly down" if any(pids.values()) else "stopped"
    state = "elsewhere" if elsewhere else state
    if arguments.json:
        place: Json = {"directory": personal.home, "host": personal.qm.host(), "listen": listen}
        place["enabled"] = personal.units() is not None
        print(json.dumps({"state": state, "running": state == "running", **place, "pids": pids}))
        return
    print(
        f"{f'served by {elsewhere}' if elsewhere else state}: the personal pool in {personal.home}"
    )
    if (name := default_pool()) != "personal":
        say(f"qs: other commands use the pool {name}")
    if any(pids.values()):
        print(", ".join(f"{name} {pid or 'down'}" for name, pid in pids.items()) + f", on {listen}")
