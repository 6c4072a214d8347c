"""qs pilots add."""

import math
import os
import secrets
import shlex
from argparse import Namespace

import msgspec
from msgspec.structs import replace

from qyard.cli import options, tables
from qyard.cli.program import checked, counted, say, split_at_dashes, whole_number
from qyard.client.personal import home_directory, make_in_home
from qyard.client.pilots import checks
from qyard.client.pilots.batch_site import BatchSite
from qyard.grid import commands
from qyard.grid.batch_systems import find_system
from qyard.model.errors import InputError, QyardError, UnreachableError
from qyard.model.limits import MAX_REQUEST, MAX_TIME_S
from qyard.model.pilot_terms import DEFAULT_IDLE_S
from qyard.model.pilots import MAX_GPUS, MAX_NAME_CHARS, MAX_PILOTS, Source
from qyard.model.units import MIB, SUSPICIOUS_MIB, format_seconds, parse_seconds, parse_size

SHORTEST_TIME_S = 10


def add(summary: str, words: list[str]) -> None:
    own, site_options = split_at_dashes(words)
    arguments = _read(summary, own)
    source = _source(arguments, tuple(site_options))
    checks.check_options(source)
    if arguments.dry_run:
        return _show(BatchSite(source))
    connection = options.open_queue(arguments).connection
    standing = connection.call("pilots", {})
    if not arguments.name:
        taken = {one["name"] for one in standing["sources"]}
        names = (source.name + f"-{n}" * (n > 1) for n in range(1, len(taken) + 2))
        source = replace(source, name=next(name for name in names if name not in taken))
    site = BatchSite(source)
    make_in_home(site.directory)  # Even with ssh: it marks the homes whose couriers tend it.
    try:
        is_reaping = checks.check_site(source, standing["addresses"], options.warn)
    except BaseException:  # Also Ctrl-C, at an ssh that hangs.
        site.forget()
        raise
    try:
        connection.call("add_pilots", msgspec.to_builtins(replace(source, is_reaping=is_reaping)))
    except QyardError as error:
        if not isinstance(error, UnreachableError):
            site.forget()
        raise
    each = f"{counted(source.cpus, 'CPU')} for {format_seconds(source.time_s)}"
    what = f"up to {counted(source.most, 'pilot')} of {each}, whenever jobs wait"
    return say(tables.visible(f"qs: added {source.name}: {what}"))


def _read(summary: str, words: list[str]) -> Namespace:
    usage = "slurm|htcondor|pbs|kubernetes|FILE [OPTIONS] [-- SITE OPTIONS]"
    example = "qs pilots add slurm --cpus 32 --time 4h --max 20 -- --partition=short"
    parser = options.parser("pilots add", summary, usage, example)
    option, time = parser.add_argument, checked(parse_seconds)
    option("system", metavar="SYSTEM", help="its name, or a file that describes it")
    option("--cpus", type=whole_number, default=1, metavar="N", help="of each pilot; default: 1")
    option("--memory", type=checked(lambda text: parse_size(text, unit=MIB)), metavar="SIZE")
    option("--gpus", type=whole_number, default=0, metavar="N")
    option("--time", type=time, default="1h", help="how long each may run; default: 1h")
    option("--max", type=whole_number, default=10, metavar="N", help="at once; default: 10")
    idle = f"{DEFAULT_IDLE_S}s"
    option(
        "--idle", type=time, default=idle, metavar="TIME", help=f"then it leaves; default: {idle}"
    )
    option("--ssh", default="", metavar="HOST", help="run the batch system's commands there")
    option("--setup", default="", metavar="CMD", help="for each pilot's shell, before it starts")
    option("--image", default="", help="for kubernetes")
    option("--name", default="", help="default: the system's")
    option("--dry-run", action="store_true", help="show the commands and the script")
    try:
        return parser.read(words)
    except InputError as error:
        if "has no option" in error.cause and "did you mean" not in error.fix:
            raise InputError(
                error.cause, fix="the batch system's own options go after --"
            ) from None
        raise


def _source(arguments: Namespace, site_options: tuple[str, ...]) -> Source:
    memory = parse_size(arguments.memory, unit=MIB) if arguments.memory else None
    time_s, idle_s = (math.ceil(parse_seconds(text)) for text in (arguments.time, arguments.idle))
    for option, value, low, high, unit in (
        ("--cpus", arguments.cpus, 1, 1_000_000, ""),
        ("--memory", 1 if memory is None else memory, 1, MAX_REQUEST, "M"),
        ("--gpus", arguments.gpus, 0, MAX_GPUS, ""),
        ("--max", arguments.max, 1, MAX_PILOTS, ""),
        ("--time", time_s, SHORTEST_TIME_S, MAX_TIME_S, "s"),
        ("--idle", idle_s, 1, MAX_TIME_S, "s"),
        ("--name", len(arguments.name), 0, MAX_NAME_CHARS, " characters"),
    ):
        if not low <= value <= high:
            raise InputError(f"{option} must be from {low:,}{unit} to {high:,}{unit}")
    if memory and memory < SUSPICIOUS_MIB:
        options.warn(f"--memory is {memory} MiB; for gigabytes write {memory}G")
    if arguments.ssh.startswith("-") or arguments.ssh.split() not in ([], [arguments.ssh]):
        raise InputError("--ssh takes a host, or USER@HOST", fix="put options in ~/.ssh/config")
    if tables.visible(arguments.name) != arguments.name:
        raise InputError("--name holds a control character")
    kind = os.path.basename(arguments.system).removesuffix(".toml")[: MAX_NAME_CHARS - 10] or "own"
    return Source(
        secrets.token_hex(3),
        arguments.name or kind,
        kind,
        find_system(arguments.system, home_directory()),
        cpus=arguments.cpus,
        memory=memory,
        gpus=arguments.gpus,
        time_s=time_s,
        idle_s=idle_s,
        most=arguments.max,
        ssh=arguments.ssh,
        setup=arguments.setup,
        image=arguments.image,
        options=site_options,
        host=os.uname().nodename,
        environment=dict(os.environ),
    )


def _show(site: BatchSite) -> None:
    source, system, mark = site.source, site.source.system, site.source.mark(1)
    values = commands.values_of(source, mark, "SCRIPT") | {"ids": ["ID"], "marks": [mark]}
    where = f"through {shlex.join(site.shell)}" if source.ssh else f"in {site.directory}"
    print(f"# To submit a pilot, {where}:\n{commands.command_line(system.submit, values)}")
    if system.input:
        print(
            "# With this input:\n" + commands.fill(system.input, values).replace("\0", "").strip()
        )
    print(f"\n# To follow all pilots:\n{commands.command_line(system.status, values)}")
    print(f"\n# To cancel some:\n{commands.command_line(system.cancel, values)}")
    print(f"\n# The script, {mark}.sh:\n{site.script(mark, 'TOKEN')}", end="")
