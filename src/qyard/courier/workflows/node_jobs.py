"""A "submit" step: what a node runs is read, frozen and queued, all at this moment."""

import os

import msgspec
from msgspec.structs import replace

from qyard.classad import unparse
from qyard.client import scripts, submission
from qyard.client.connection import Json
from qyard.client.queue import Queue
from qyard.client.surroundings import standing_in
from qyard.client.workflows import submit_workflow
from qyard.courier.workflows.hooks import directory_of
from qyard.formats.decoding import read_bytes
from qyard.formats.kinds import script_kind
from qyard.formats.submit_file import read_submit_file
from qyard.model.errors import InputError
from qyard.model.steps import Context, Step
from qyard.model.workflow import Node


def submit_node(queue: Queue, step: Step, node: Node, context: Context) -> None:
    directory = directory_of(node, context)
    if node.role == "subdag":
        return _submit_dag(queue, step, node, context, directory)
    warnings: list[str] = []
    with standing_in(directory, context.environment, context.umask):
        body = _body(step, node, context, directory, warnings.append)
    body["parts"] = [
        part | {"job": _marked(part["job"], step, node, context)} for part in body["parts"]
    ]
    naming = {"step": (step.workflow, step.ticket), "key": _key(step), "warnings": warnings}
    queue.submit(body | naming, warnings.append, check=True, awaits_log=False)
    return None


def _key(step: Step) -> str:
    """With this, a step that is done twice queues its job once."""
    return f"step {step.workflow} {step.ticket}"


def _submit_dag(queue: Queue, step: Step, node: Node, context: Context, directory: str) -> None:
    from qyard.formats.dag.reading import read_dag
    from qyard.formats.dag.rescue import retire_rescues

    outer = context.settings
    within = (*outer.within, os.path.realpath(os.path.join(outer.directory, outer.file)))
    if os.path.realpath(os.path.join(directory, node.file)) in within:
        fix = "to repeat a DAG, give its node a POST script and RETRY"
        raise InputError(f"{node.file} would run within itself", fix=fix)
    read = read_dag(_not_stdin(node.file), directory, rescue=0 if step.is_afresh else None)
    inner = read.workflow.settings
    if step.is_afresh:
        retire_rescues(inner, 0)
    settings = replace(
        inner,
        within=within,
        is_afresh=step.is_afresh,
        name=inner.name or _batch_name(step, context),
        priority=inner.priority + node.priority + outer.priority,
        always_run_post=inner.always_run_post or outer.always_run_post,
    )
    submit_workflow(
        queue.connection,
        replace(read.workflow, settings=settings),
        key=_key(step),
        environment=context.environment | read.environment,
        umask=context.umask,
        step=(step.workflow, step.ticket),
        warnings=read.warnings,
    )


def _not_stdin(path: str) -> str:
    return "./-" if path == "-" else path


def _batch_name(step: Step, context: Context) -> str:
    file = os.path.basename(context.settings.file)
    return context.settings.name or f"{file or 'workflow'}+{step.workflow}"


def _body(step: Step, node: Node, context: Context, directory: str, warn: submission.Warn) -> Json:
    priority = node.priority + context.settings.priority
    if node.submission:
        parts = [submission.in_full(part) for part in node.submission.parts]
        own = msgspec.to_builtins(replace(node.submission, parts=()))
        return _with_priority(submission.of_parts(parts, {}) | own | {"parts": parts}, priority)
    if inline := step.description:  # Its faults are told by the lines of the DAG.
        path, data = inline.path, b"\n" * (inline.line - 1) + os.fsencode(inline.text)
    else:
        path = _not_stdin(node.file)
        data = read_bytes(path, cwd=directory)
        if kind := script_kind(data, path):
            env = {one.name: one.value for one in node.variables if one.name.isidentifier()}
            body = scripts.for_script(path, data, kind, (), {}, warn)
            body["parts"][0]["job"]["env"] |= env
            return _with_priority(body, priority)
    offered = [f"{name} = {value.replace('$', '$(DOLLAR)')}" for name, value in _macros(step, node)]
    read = read_submit_file(
        path,
        [f"{one.name} = {one.value}" for one in node.variables if not one.is_appended],
        cwd=directory,
        environ=context.environment,
        appended=[f"{one.name} = {one.value}" for one in node.variables if one.is_appended],
        data=data,
        node=node.name,
        offered=offered + [f"priority = {priority}"] * bool(priority),
    )
    return submission.for_read_file(read, {}, warn)


def _with_priority(body: Json, priority: int) -> Json:
    for part in body["parts"]:
        part["job"]["priority"] = part["job"].get("priority") or priority
    return body


def _macros(step: Step, node: Node) -> list[tuple[str, str]]:
    """MAX_RETRIES is not among them, since it is a command that would have the job retry too."""
    known = [(name, step.facts.get(name, "0")) for name in ("RETRY", "DAG_STATUS", "FAILED_COUNT")]
    return [
        *known,
        ("JOB", node.name),
        ("DAG_NODE_NAME", node.name),
        ("DAG_PARENT_NAMES", ",".join(step.parents)),
        ("DAGManJobId", str(step.workflow)),
    ]


def _marked(job: Json, step: Step, node: Node, context: Context) -> Json:
    """The job as a node's. Where DAGMan's lines come before the file's, the file has its way."""
    ours = {"DAGNodeName": unparse(node.name), "DAGManJobId": str(step.workflow)}
    defaults = {
        "DAGParentNodeNames": unparse(",".join(step.parents)),
        "DAGManNodeRetry": step.facts.get("RETRY", "0"),
    }
    attributes = (*defaults.items(), *job["attrs"].items(), *ours.items())
    return job | {
        "attrs": dict({name.lower(): (name, text) for name, text in attributes}.values()),
        "name": job.get("name") or _batch_name(step, context),
        "log_notes": f"DAG Node: {node.name}",
    }
