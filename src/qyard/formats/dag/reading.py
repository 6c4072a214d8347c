"""Reads DAGMan's files into a workflow."""

import dataclasses
import os
from collections.abc import Sequence

from msgspec.structs import replace

from qyard.formats.dag.draft import Draft
from qyard.formats.dag.rescue import rescue_name, rescue_numbers
from qyard.formats.dag.scope import Scope
from qyard.formats.dag.sources import Sources
from qyard.formats.dag.whole import Whole
from qyard.formats.decoding import listed_warnings
from qyard.host.collector import without_collection
from qyard.model.errors import InputError
from qyard.model.workflow import Settings, Workflow


@dataclasses.dataclass(frozen=True)
class DagFile:
    workflow: Workflow
    warnings: tuple[str, ...] = ()
    # ENV SET: to be laid over the submitter's.
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    rescue: str = ""  # The rescue file that has been obeyed, if any.


@without_collection()
def read_dag(
    path: str,
    directory: str,
    *,
    others: Sequence[str] = (),
    data: bytes | None = None,
    rescue: int | str | None = None,
    config: str = "",
    use_dag_dir: bool = False,
) -> DagFile:
    """The workflow that condor_submit_dag would start if it ran in `directory`. It writes nothing.

    `others` are DAGs that run beside it as one workflow, and `data` is its content, if that has
    been read. `rescue` is a rescue file or its number: 0 for none, and by default the newest.
    With `use_dag_dir`, the paths in each DAG start at its own directory.
    """
    root, warnings = os.path.abspath(directory), dict[str, str]()
    sources, whole, draft = Sources(root), Whole(root, warnings), Draft(warnings)
    if config:
        whole.configure(config)
    tops = []
    for number, file in enumerate((path, *others)):
        home = os.path.dirname(file) if use_dag_dir else ""
        source = sources.top(file, home, None if number else data)
        if source.statements:
            size = source.size
            draft.size.add(source.statements[-1], size.nodes, size.lines, size.chars)
        whole.read(source, home)
        tops.append((source, home))

    for number, (source, home) in enumerate(tops):
        Scope(
            draft,
            prefix=f"{number}." if others and whole.switches["DAGMAN_MUNGE_NODE_NAMES"] else "",
            directory=home,
            appends_variables=whole.switches["DAGMAN_DEFAULT_APPEND_VARS"],
            allows_any_name=whole.switches["DAGMAN_ALLOW_ANY_NODE_NAME_CHARACTERS"],
        ).read(source)
    file = "" if path == "-" else path
    settings = Settings(root, file, other_files=tuple(others), **whole.fields)
    if rescue is None and whole.switches["DAGMAN_AUTO_RESCUE"] and file:
        rescue = max(rescue_numbers(settings), default=0)
    rescue = rescue_name(settings, rescue) if isinstance(rescue, int) and rescue else rescue or ""
    if rescue:
        _obey_rescue(str(rescue), sources, draft)
    workflow = draft.finish(replace(settings, categories=draft.categories()))
    return DagFile(workflow, listed_warnings(warnings), whole.environment, str(rescue))


def _obey_rescue(path: str, sources: Sources, draft: Draft) -> None:
    try:
        Scope(draft, is_rescue=True).read(sources.top(path))
    except InputError as error:
        if not error.where:
            raise
        fix = "if the DAG has changed, edit this rescue file; or remove it, to start afresh"
        raise InputError(error.cause, fix=fix, where=error.where) from None
