"""A "submit" step: what a node runs is read, frozen and queued, all at this moment."""

import os

import msgspec

from qyard.classad import unparse
from qyard.client import scripts, submission
from qyard.client.connection import Json
from qyard.client.queue import Queue
from qyard.client.surroundings import standing_in
from qyard.courier.hooks import directory_of
from qyard.formats.decoding import read_bytes
from qyard.formats.kinds import script_kind
from qyard.formats.submit_file import read_submit_file
from qyard.model.steps import Context, Step
from qyard.model.workflow import Node

MAX_PARENT_NAMES_CHARS = 2_000  # As in DAGMan.


def submit_node(queue: Queue, step: Step, node: Node, context: Context) -> None:
    with standing_in(directory := directory_of(node, context), context.environment, context.umask):
        body = _body(step, node, context, directory)
    body["parts"] = [
        part | {"job": _marked(part["job"], step, node, context)} for part in body["parts"]
    ]
    queue.submit(body | naming(step), _unheard, check=True, awaits_log=False)


def naming(step: Step) -> Json:
    """With this key, a step that is done twice queues its job once."""
    return {"step": (step.workflow, step.ticket), "key": f"step {step.workflow} {step.ticket}"}


def _body(step: Step, node: Node, context: Context, directory: str) -> Json:
    if node.submission:
        parts = [submission.in_full(part) for part in node.submission.parts]
        own = msgspec.to_builtins(msgspec.structs.replace(node.submission, parts=()))
        body: Json = submission.of_parts(parts, {}) | own | {"parts": parts}
        return body
    if inline := step.description:  # Its faults are told by the lines of the DAG.
        path, data = inline.path, b"\n" * (inline.line - 1) + os.fsencode(inline.text)
    else:
        path = node.file if node.file != "-" else "./-"
        data = read_bytes(path, cwd=directory)
        if kind := script_kind(data, path):
            env = {one.name: one.value for one in node.variables if one.name.isidentifier()}
            body = scripts.for_script(path, data, kind, (), {}, _unheard)
            body["parts"][0]["job"]["env"] |= env
            return body
    before = [f"{name} = {value.replace('$', '$(DOLLAR)')}" for name, value in _macros(step, node)]
    before += [f"{one.name} = {one.value}" for one in node.variables if not one.is_appended]
    read = read_submit_file(
        path,
        before,
        cwd=directory,
        environ=context.environment,
        appended=[f"{one.name} = {one.value}" for one in node.variables if one.is_appended],
        data=data,
        node=node.name,
    )
    return submission.for_read_file(read, {}, _unheard)


def _macros(step: Step, node: Node) -> list[tuple[str, str]]:
    """MAX_RETRIES is not among them, since it is a command that would have the job retry too."""
    known = [(name, step.facts.get(name, "0")) for name in ("RETRY", "DAG_STATUS", "FAILED_COUNT")]
    return [
        *known,
        ("JOB", node.name),
        ("DAG_NODE_NAME", node.name),
        ("DAG_PARENT_NAMES", _parents(step)),
        ("DAGManJobId", str(step.workflow)),
    ]


def _parents(step: Step) -> str:
    names = ",".join(step.parents)
    return names if len(names) <= MAX_PARENT_NAMES_CHARS else ""


def _marked(job: Json, step: Step, node: Node, context: Context) -> Json:
    """The job as a node's. Where DAGMan's lines come before the file's, the file has its way."""
    settings = context.settings
    ours = {"DAGNodeName": unparse(node.name), "DAGManJobId": str(step.workflow)}
    defaults = {
        "DAGParentNodeNames": unparse(_parents(step)),
        "DAGManNodeRetry": step.facts.get("RETRY", "0"),
    }
    attributes = (*defaults.items(), *job["attrs"].items(), *ours.items())
    batch = settings.name or f"{os.path.basename(settings.file) or 'workflow'}+{step.workflow}"
    return job | {
        "attrs": dict({name.lower(): (name, text) for name, text in attributes}.values()),
        "name": job.get("name") or batch,
        "priority": job.get("priority") or node.priority + settings.priority,
        "log_notes": f"DAG Node: {node.name}",
    }


def _unheard(warning: str) -> None:
    """Nobody is at a terminal."""
