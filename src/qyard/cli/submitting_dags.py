"""qs submit FILE.dag."""

import os
from argparse import Namespace
from collections.abc import Iterator
from itertools import chain

from qyard.cli import options, tables
from qyard.cli.program import Parser, say
from qyard.client import dags
from qyard.client.connection import Json
from qyard.client.submission import Options
from qyard.formats.dag.reading import DagFile
from qyard.model.errors import InputError
from qyard.model.workflow import Node, Workflow

MAX_PARENTS_SHOWN = 100


def read(
    parser: Parser, arguments: Namespace, data: bytes, command: list[str]
) -> tuple[DagFile, Options]:
    path, *rest = arguments.file
    if extra := rest + command:
        fix = "write values on VARS lines; for several DAGs as one, there is condor_submit_dag"
        raise InputError(f"{extra[0]!r} follows the DAG file, which takes nothing", fix=fix)
    if (arguments.rescue or 0) < 0:
        raise InputError("--rescue-from takes the number of a rescue file, such as 2")
    chosen = options.job_options(arguments)
    chosen["check"] = None if arguments.check else False
    items = {name: getattr(arguments, name) for name in ("array", "each_line", "each_row")}
    if wrong := dags.unfitting(given := {**items, **chosen}):
        flag, fix = parser.flag_for(wrong[0], given[wrong[0]]), "say it in the nodes' submit files"
        fix = "write RETRY ALL_NODES N" if flag == "--retries" else fix
        raise InputError(f"{flag} does not go with a DAG", fix=fix)
    dag = dags.read(path, data, chosen, options.warn, arguments.rescue)
    if dag.rescue:
        say(f"qs: {dags.progress_in_words(dag)}; --no-rescue starts afresh")
    return dag, chosen


def show(workflow: Workflow, *, as_json: bool) -> int:
    if as_json:
        tables.print_json(_ads(workflow))
        return 0
    rows = (
        [node.name, node.role, _runs(node, workflow), " ".join(parents) + " ..." * has_more]
        for node, parents, has_more in _with_parents(workflow)
    )
    tables.print_table(["NODE", "KIND", "RUNS", "AFTER"], rows)
    return 0


def _runs(node: Node, workflow: Workflow) -> str:
    if node.done or node.noop:
        return "(done)" if node.done else "(noop)"
    if node.description is not None:
        inline = workflow.descriptions[node.description]
        return f"{inline.path}:{inline.line}"
    return node.file + f" in {node.directory}" * bool(node.directory)


def _ads(workflow: Workflow) -> Iterator[Json]:
    for node, parents, has_more in _with_parents(workflow):
        inline = None if node.description is None else workflow.descriptions[node.description]
        hooks = {"PreScript": node.pre, "PostScript": node.post, "HoldScript": node.hold}
        ad = {
            "DAGNodeName": node.name,
            "NodeRole": node.role,
            "JobState": "done" if node.done else "waiting",
            "SubmitFile": node.file or None,
            "SubmitDescription": inline and inline.text,
            "Iwd": os.path.normpath(os.path.join(workflow.settings.directory, node.directory)),
            "Parents": parents,
            "HasMoreParents": has_more or None,
            "Noop": node.noop or None,
            "Vars": {one.name: one.value for one in node.variables} or None,
            **{name: hook and hook.argv for name, hook in hooks.items()},
            "MaxRetries": node.retries,
            "Category": node.category or None,
            "JobPrio": workflow.settings.priority + node.priority,
        }
        yield {name: value for name, value in ad.items() if value is not None}


def _with_parents(workflow: Workflow) -> Iterator[tuple[Node, list[str], bool]]:
    """Only the first parents, and whether there are more: all could be the square of the file."""
    entering: dict[int, list[tuple[int, ...]]] = {}
    for link in workflow.links:
        for child in link.children:
            entering.setdefault(child, []).append(link.parents)
    for place, node in enumerate(workflow.nodes):
        parents: dict[int, None] = {}
        for parent in chain.from_iterable(entering.get(place, ())):
            parents[parent] = None
            if len(parents) > MAX_PARENTS_SHOWN:
                break
        names = [workflow.nodes[parent].name for parent in parents]
        yield node, names[:MAX_PARENTS_SHOWN], len(names) > MAX_PARENTS_SHOWN
