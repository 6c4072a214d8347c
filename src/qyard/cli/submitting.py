"""qs submit."""

import json
import os
import sys
from argparse import Namespace

from qyard.cli import options, waiting
from qyard.cli.program import (
    Parser,
    full_id,
    say,
    speak_of,
    split_at_dashes,
    spoken_of,
    whole_number,
)
from qyard.client import pool_ids, submission
from qyard.client.connection import Json
from qyard.client.queue import Queue
from qyard.model.errors import InputError


def submit(words: list[str]) -> int:
    parser = options.parser(
        "submit",
        "Queue a command, a submit file, a DAG, or a #SBATCH or #PBS script, and print its id.",
        "[OPTIONS] -- COMMAND...\n       qs submit [OPTIONS] FILE [NAME=VALUE...]\n"
        "       qs submit [OPTIONS] SCRIPT [--] [ARGS...]",
        "qs submit --each-line files.txt --stdout 'out/{stem}.txt' -- wc -l {}",
    )
    parser.add_argument(
        "file", nargs="*", help="a submit file, and values for its macros; a DAG; or a script"
    )
    parser.add_argument("--wait", action="store_true", help="then wait, as qs wait does")
    add = parser.add_argument_group("to the best of your pools, which qs pools lists").add_argument
    add("--broker", action="store_true", help="the id that is printed names the pool")
    add("--among", action="append", metavar="A,B", help="only of these")
    options.add_job_options(parser)
    rescue = parser.add_argument_group("for a DAG, which goes on from its newest rescue file")
    add = rescue.add_mutually_exclusive_group().add_argument
    add("--no-rescue", dest="rescue", action="store_const", const=0, help="start afresh")
    add("--rescue-from", dest="rescue", type=whole_number, metavar="N", help="an earlier one")
    own, command = split_at_dashes(words)
    arguments, data = parser.read(own), b""
    _settle_pool(arguments)
    if arguments.file:
        from qyard.formats.decoding import display_name, read_bytes
        from qyard.formats.kinds import is_dag

        path = arguments.file[0]
        data = read_bytes(path) if path == "-" or os.path.exists(path) else b""
        if is_dag(data, display_name(path)):
            return _submit_dag(parser, arguments, data, command)
    if arguments.rescue is not None:
        raise InputError("--no-rescue and --rescue-from go only with a DAG")
    body = _body(arguments, data, command)
    if arguments.dry_run:
        from qyard.cli.dry_run import show

        return show(body, as_json=arguments.json)

    if arguments.broker:
        return _submit_by_broker(body, arguments)
    queue = options.open_queue(arguments)
    return _report(queue, queue.submit(body, options.warn, check=arguments.check), arguments)


def _settle_pool(arguments: Namespace) -> None:
    """A job goes where those that it waits for are."""
    arguments.broker |= bool(arguments.among)
    if arguments.broker and arguments.pool:
        raise InputError("--broker chooses the pool, so --pool cannot", fix="use --among A,B")
    if arguments.after:
        pool, arguments.after = pool_ids.pool_of_parents(arguments.after, arguments.pool)
        arguments.pool = pool or arguments.pool
        speak_of(pool)


def _submit_by_broker(body: Json, arguments: Namespace) -> int:
    from qyard.client.brokering.placing import place

    among = arguments.among and ",".join(arguments.among).split(",")
    chosen, warnings = options.job_options(arguments), list[str]()
    try:
        placed = place(body, chosen, warnings.append, among, arguments.pool)
        speak_of(placed.pool)
    finally:  # Only now is it known of which pool they speak.
        for warning in warnings:
            options.warn(warning)
    return _report(placed.queue, placed.answer, arguments)


def _submit_dag(parser: Parser, arguments: Namespace, data: bytes, command: list[str]) -> int:
    from qyard.cli import submitting_dags
    from qyard.client import dags

    if arguments.broker:
        cause = "--broker does not go with a DAG, whose jobs are not known until they are due"
        raise InputError(cause, fix="choose with --pool; qs pools shows each one's room")
    dag, chosen = submitting_dags.read(parser, arguments, data, command)
    if arguments.dry_run:
        return submitting_dags.show(dag.workflow, as_json=arguments.json)
    queue = options.open_queue(arguments)
    return _report(
        queue, dags.submit(queue, dag, chosen, options.warn, arguments.rescue), arguments
    )


def _report(queue: Queue, answer: Json, arguments: Namespace) -> int:
    name = full_id(answer["cluster"])
    if answer["repeated"] and arguments.key:
        say(f"qs: {name} has this key already, so nothing new was queued")
    summary = {"ClusterId": answer["cluster"], "Jobs": answer["count"]}
    if pool := spoken_of():
        summary |= {"Pool": pool, "Id": name}
        pool_ids.note_brokered(name)
    print(json.dumps(summary) if arguments.json else name)
    sys.stdout.flush()
    return waiting.wait_for(queue, [str(answer["cluster"])]) if arguments.wait else 0


def _body(arguments: Namespace, data: bytes, command: list[str]) -> Json:
    if not arguments.file:
        return submission.for_command(command, options.command_options(arguments), options.warn)
    from qyard.formats.decoding import display_name
    from qyard.formats.kinds import script_kind

    path, *assignments = arguments.file
    as_command = f"to queue a command, put -- before it: qs submit -- {' '.join(arguments.file)}"
    if kind := script_kind(data, display_name(path)):
        from qyard.client import scripts

        array, arguments.array = arguments.array, None
        options.refuse_items(arguments)
        words, chosen = [*assignments, *command], options.job_options(arguments)
        body = scripts.for_script(path, data, kind, words, chosen, options.warn, array)
        return scripts.name_pool(body, arguments.pool)
    if command:
        raise InputError(f"{path!r} is neither an option nor part of the command after --")
    if path != "-" and not os.path.exists(path):
        raise InputError(f"there is no submit file {path}", fix=as_command)
    for word in assignments:
        if "=" not in word:
            raise InputError(f"{word!r} is not NAME=VALUE", fix=as_command)
    options.refuse_items(arguments)
    return submission.for_file(
        path, assignments, options.job_options(arguments), options.warn, data=data
    )
