"""qs submit."""

import json
import os
import sys
from argparse import Namespace

from qyard.cli import options, waiting
from qyard.cli.program import say
from qyard.client import submission
from qyard.client.connection import Json
from qyard.model.errors import InputError


def submit(words: list[str]) -> int:
    parser = options.parser(
        "submit",
        "Queue a command, an HTCondor submit file, or a #SBATCH or #PBS script, and print its id.",
        "[OPTIONS] -- COMMAND...\n       qs submit [OPTIONS] FILE [NAME=VALUE...]\n"
        "       qs submit [OPTIONS] SCRIPT [--] [ARGS...]",
        "qs submit --each-line files.txt --stdout 'out/{stem}.txt' -- wc -l {}",
    )
    parser.add_argument(
        "file", nargs="*", help="a submit file, and values for its macros; or a script"
    )
    parser.add_argument("--wait", action="store_true", help="then wait, as qs wait does")
    options.add_job_options(parser)
    split = words.index("--") if "--" in words else len(words)
    arguments = parser.read(words[:split])
    body = _body(arguments, words[split + 1 :])
    if arguments.dry_run:
        from qyard.cli.dry_run import show

        return show(body, as_json=arguments.json)

    queue = options.open_queue(arguments)
    answer = queue.submit(body, options.warn, check=arguments.check)
    if answer["repeated"] and arguments.key:
        say(f"qs: {answer['cluster']} has this key already, so nothing new was queued")
    summary = {"ClusterId": answer["cluster"], "Jobs": answer["count"]}
    print(json.dumps(summary) if arguments.json else answer["cluster"])
    sys.stdout.flush()
    return waiting.wait_for(queue, [str(answer["cluster"])]) if arguments.wait else 0


def _body(arguments: Namespace, command: list[str]) -> Json:
    if not arguments.file:
        return submission.for_command(command, options.command_options(arguments), options.warn)
    from qyard.formats.decoding import display_name, read_bytes
    from qyard.formats.kinds import script_kind

    path, *assignments = arguments.file
    as_command = f"to queue a command, put -- before it: qs submit -- {' '.join(arguments.file)}"
    data = read_bytes(path) if path == "-" or os.path.exists(path) else b""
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
