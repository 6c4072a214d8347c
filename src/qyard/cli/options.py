"""The options that several qs commands share."""

import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Mapping
from typing import cast

from qyard.cli.program import Parser, assignment, checked, say, whole_number
from qyard.client import queue
from qyard.client.submission import CommandOptions, Needs, Options
from qyard.model.errors import InputError
from qyard.model.units import parse_seconds, parse_size


def parser(command: str, summary: str, usage: str, example: str) -> Parser:
    made = Parser(f"qs {command}", summary, usage, example)
    made.add_argument("--pool", help="a pool's directory, a user token's file, or an address")
    return made


def open_queue(arguments: Namespace) -> queue.Queue:
    return queue.open_queue(arguments.pool)


def warn(text: str) -> None:
    say(f"qs: warning: {text}")


def add_needs(made: Parser) -> None:
    add = made.add_argument_group("what each job needs").add_argument
    size = checked(lambda text: parse_size(text, unit=1))
    add("--cpus", type=whole_number, metavar="N", help="default: 1")
    add("--memory", type=size, metavar="SIZE", help="such as 512M or 2G")
    add("--disk", type=size, metavar="SIZE")
    add("--gpus", type=_gpus, metavar="N", help="whole ones, or a share of one such as 0.25")
    add(
        "--resource",
        dest="resources",
        type=_amount,
        action="append",
        metavar="NAME=N",
        help="such as a licence",
    )
    add("--time", type=checked(parse_seconds), help="end it after, say, 90s, 2h or 1:30:00")


def add_pty(made: Parser) -> None:
    made.add_argument("--pty", action="store_true", help="give it a terminal, as for a shell")


def add_job_options(made: Parser) -> None:
    add = made.add_argument_group("one job for each item, which {} stands for").add_argument
    add("--array", metavar="RANGES", help="such as 1-1000, 0-99:5 or 1,3,7-9")
    add("--each-line", metavar="FILE", help="- reads stdin; {stem} is the bare file name")
    add("--each-row", metavar="CSV", help="{COLUMN} is a cell")
    add_needs(made)
    add = made.add_argument_group("where").add_argument
    add("--require", metavar="EXPR", action="append", help="a ClassAd condition on the node")
    add("--rank", metavar="EXPR", help="prefer nodes for which this is higher")
    add(
        "--attr",
        dest="attrs",
        type=assignment,
        action="append",
        metavar="NAME=EXPR",
        help="add to the job's ad",
    )
    add("--on", metavar="NODE", help="only this node")
    add("--exclusive", action="store_true", default=None, help="have the node to itself")
    add = made.add_argument_group("a parallel job, whose members each get those needs").add_argument
    add("--nodes", type=whole_number, metavar="N", help="so many members, which start together")
    for word, meaning in (("spread", "a node each: the default"), ("pack", "on the fewest nodes")):
        add(f"--{word}", dest="placement", action="store_const", const=word, help=meaning)
    add("--same", action="append", metavar="ATTR", help="such as CpuModel or Fabric")
    add = made.add_argument_group(
        "in a sandbox on any node, with files carried both ways"
    ).add_argument
    add("--input", dest="inputs", action="append", metavar="PATH", help="a file, directory or URL")
    add(
        "--output", dest="outputs", action="append", metavar="PATH", help="default: all that is new"
    )
    add("--snapshot", action="store_true", default=None, help="the git work tree as it is now")
    add("--sandbox", action="store_true", default=None, help="even without the options above")
    add(
        "--no-sandbox",
        dest="sandbox",
        action="store_false",
        default=None,
        help="whatever the pool's default",
    )
    add("--checkpoint-exit-code", type=whole_number, metavar="N", help="it has saved its state")
    add("--checkpoint-file", dest="checkpoint_files", action="append", metavar="PATH")
    add = made.add_argument_group("how").add_argument
    add("--stdout", metavar="PATH", help="none discards it")
    add("--stderr", metavar="PATH")
    add("--log", metavar="PATH", help="append the jobs' events, in HTCondor's format")
    add("--image", help="run it under Apptainer: a .sif file, a directory or docker://NAME")
    add("--cwd", metavar="DIR", help="default: the current directory")
    add("--env", type=assignment, action="append", metavar="K=V")
    add(
        "--after",
        action="append",
        metavar="ID",
        help="once it has succeeded; or ID:failure, ID:any, ID:start; ID:each goes item by item",
    )
    add("--begin", metavar="TIME", help="not before, say, +2h, 18:30 or 2030-01-31T18:30")
    add("--retries", type=whole_number, metavar="N", help="further tries after a failure")
    add("--retry-memory", metavar="SIZES", help="such as 4G,16G: the next after each lack of it")
    add("--no-rerun", dest="rerun", action="store_false", default=None, help="fail if node is lost")
    add("--priority", type=whole_number, metavar="N", help="higher goes first")
    add("--preemptible", action="store_true", default=None, help="give way to other jobs")
    add("--max-running", type=whole_number, metavar="N")
    add("--hold", action="store_true", default=None, help="wait for qs release")
    add("--name")
    add("--key", help="a second submission with the same key returns the first")
    add("--no-check", dest="check", action="store_false", help="the program is only on the nodes")
    add("--dry-run", action="store_true", help="show the jobs, and submit nothing")
    add("--json", action="store_true")


def needs(arguments: Namespace) -> Needs:
    given = _named(arguments, Needs.__optional_keys__)
    return cast(Needs, given | {"resources": dict(arguments.resources or ())})


def job_options(arguments: Namespace) -> Options:
    conditions = arguments.require or [None]
    combined = " && ".join(f"({text})" for text in conditions) if conditions[1:] else conditions[0]
    tables = {"attrs": dict(arguments.attrs or ()), "env": dict(arguments.env or ())}
    given = _named(arguments, Options.__optional_keys__)
    return cast(Options, {**given, **needs(arguments), **tables, "require": combined})


def command_options(arguments: Namespace) -> CommandOptions:
    options = cast(CommandOptions, {**job_options(arguments), "array": arguments.array})
    if arguments.each_line is not None or arguments.each_row is not None:
        from qyard.formats import items

        if arguments.each_line is not None:
            options["items"] = items.read_lines(arguments.each_line)
        if arguments.each_row is not None:
            header, rows = items.read_rows(arguments.each_row)
            options["rows"] = (dict(zip(header, row, strict=True)) for row in rows)
    return options


def refuse_items(arguments: Namespace) -> None:
    for name in ("array", "each_line", "each_row"):
        if getattr(arguments, name) is not None:
            cause = f"--{name.replace('_', '-')} goes with a command, not with a submit file"
            raise InputError(cause, fix="put -- before a command, or use the file's queue line")


def _named(arguments: Namespace, names: frozenset[str]) -> dict[str, object]:
    given: Mapping[str, object] = vars(arguments)
    return {name: given[name] for name in names if name in given}


def _gpus(text: str) -> float:
    if not re.fullmatch(r"\d{1,9}(\.\d{1,9})?|\.\d{1,9}", text.strip(), re.ASCII):
        raise ArgumentTypeError(f"{text!r} is not a number, such as 2 or 0.25")
    return float(text)


def _amount(text: str) -> tuple[str, int]:
    name, number = assignment(text)
    return name, whole_number(number)
