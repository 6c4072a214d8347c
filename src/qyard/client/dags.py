"""Submitting DAG files, as qs, condor_submit_dag and Python all do."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from qyard.client import pool_ids
from qyard.client.connection import Json
from qyard.client.queue import Queue
from qyard.client.submission import Options, Warn, refuse_unknown
from qyard.client.surroundings import current_directory, current_environment
from qyard.client.workflows import submit_workflow
from qyard.formats.dag.reading import DagFile, read_dag
from qyard.formats.dag.rescue import retire_rescues
from qyard.model.errors import InputError
from qyard.model.workflow import Workflow

# Of the options of a submission, those that mean something for a workflow as a whole.
_AS_SETTINGS = {"name": "name", "priority": "priority", "max_running": "max_jobs"}
_FITTING = {*_AS_SETTINGS, "hold", "key", "after", "env"}


def unfitting(options: Mapping[str, object]) -> list[str]:
    """The options that are given, though they are for single jobs."""
    given = (name for name, value in options.items() if value is not None and value != {})
    return [name for name in given if name not in _FITTING]


def with_options(workflow: Workflow, options: Options) -> Workflow:
    refuse_unknown(options, Options.__optional_keys__)
    if wrong := unfitting(options):
        raise InputError(
            f"{wrong[0]} does not go with a whole workflow", fix="give it to the nodes"
        )
    if (most := options.get("max_running")) is not None and most < 1:
        raise InputError(f"max_running must be at least 1, not {most}")
    given = {field: options.get(name) for name, field in _AS_SETTINGS.items()}
    return with_settings(workflow, given)


def with_settings(workflow: Workflow, given: Mapping[str, Any]) -> Workflow:
    """Those that are None stay as they are."""
    fields = {field: value for field, value in given.items() if value is not None}
    return replace(workflow, settings=replace(workflow.settings, **fields))


def read(
    path: str, data: bytes | None, options: Options, warn: Warn, rescue: int | None
) -> DagFile:
    dag = read_dag(path, current_directory(), data=data, rescue=rescue)
    for warning in dag.warnings:
        warn(warning)
    return dataclasses.replace(dag, workflow=with_options(dag.workflow, options))


def progress_in_words(dag: DagFile) -> str:
    nodes = dag.workflow.nodes
    done = sum(node.done for node in nodes)
    return f"going on from {dag.rescue}, with {done:,} of {len(nodes):,} nodes done"


def submit(
    queue: Queue, dag: DagFile, options: Options, warn: Warn, retire_after: int | None = None
) -> Json:
    """Rescue files with numbers above `retire_after` are renamed, if a new workflow begins."""
    own = {name: str(value) for name, value in (options.get("env") or {}).items()}
    with contextlib.ExitStack() as undoing:
        if retire_after is not None:  # Beforehand, since the workflow may write one at once.
            retire_rescues(dag.workflow.settings, retire_after, undoing)
        answer = submit_workflow(
            queue.connection,
            with_settings(dag.workflow, {"is_afresh": retire_after == 0}),
            key=options.get("key"),
            hold=bool(options.get("hold")),
            after=options.get("after"),
            environment=current_environment() | dag.environment | own,
        )
        if not (answer["repeated"] and options.get("key")):
            undoing.pop_all()
    pool_ids.forget_brokered()
    for warning in answer["warnings"]:
        warn(warning)
    return answer
