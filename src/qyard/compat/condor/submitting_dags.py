"""condor_submit_dag."""

import dataclasses
import re

from qyard.client import dags
from qyard.client.queue import open_queue
from qyard.client.surroundings import current_directory, current_umask
from qyard.compat.condor.words import Option, Words, warn
from qyard.courier.log_file import size_of
from qyard.courier.workflows.side_files import log_own_events, log_path
from qyard.formats.condor.language.statements import parse_assignment
from qyard.formats.condor.language.words import split_environment
from qyard.formats.dag.reading import DagFile, read_dag
from qyard.formats.decoding import shown
from qyard.model.errors import InputError
from qyard.model.validation import check_attribute_name, checked_expression
from qyard.model.workflow import Workflow

_RULE = "-" * 71
_LIMITS = {"maxjobs": "max_jobs", "maxidle": "max_idle", "maxpre": "max_pre", "maxpost": "max_post"}
# What these ask for is so anyway, or concerns only DAGMan's own process and files.
_NEEDLESS = {
    "import_env": Option(3),
    "include_env": Option(3, 1),
    "update_submit": Option(2),
    "do_recurse": Option(3),
    "no_recurse": Option(4),
    "suppress_notification": Option(3),
    "allowversionmismatch": Option(3),
    "verbose": Option(4),
    "debug": Option(2, 1),
    "submitmethod": Option(7, 1),
}
_IGNORED = {
    "notification": Option(3, 1),
    "dont_suppress_notification": Option(5),
    "outfile_dir": Option(2, 1),
    "maxhold": Option(4, 1),
}
_OPTIONS = {
    "force": Option(1),
    "no_submit": Option(4),
    "maxjobs": Option(4, 1),
    "maxidle": Option(4, 1),
    "maxpre": Option(5, 1),
    "maxpost": Option(5, 1),
    "batch-name": Option(3, 1),
    "priority": Option(1, 1),
    "usedagdir": Option(2),
    "dorescuefrom": Option(5, 1),
    "autorescue": Option(2, 1),
    "rescuefile": Option(3, 1),
    "alwaysrunpost": Option(3),
    "dontalwaysrunpost": Option(5),
    "config": Option(1, 1),
    "insert_env": Option(8, 1),
    "append": Option(1, 1),
    **_NEEDLESS,
    **_IGNORED,
}


def condor_submit_dag(arguments: list[str]) -> int:
    spelt = ["-batch-name" if word.lower() == "-batch_name" else word for word in arguments]
    words = Words("condor_submit_dag", spelt, _OPTIONS)
    for name in filter(words.has, _IGNORED):
        warn(f"-{name} is ignored")
    retire_after = words.number("dorescuefrom") or (0 if words.has("force") else None)
    dag = _read(words, retire_after)
    print()
    if dag.rescue:
        number = re.search(r"\.rescue([0-9]{3})\Z", dag.rescue)
        print(f"Running rescue DAG {int(number[1]) if number else dag.rescue}")
    print(_RULE)
    if words.has("no_submit"):
        print("-no_submit given, so the DAG is only checked. No .condor.sub file is written.")
    else:
        print(f"Submitting job(s).\n1 job(s) submitted to cluster {_submit(dag, retire_after)}.")
    print(_RULE)
    return 0


def _submit(dag: DagFile, retire_after: int | None) -> int:
    """With a log of the workflow's own, for condor_wait."""
    settings = dag.workflow.settings
    since = size_of(log_path(settings)) if settings.file else None
    logged = dags.with_settings(dag.workflow, {"log_since": since})
    answer = dags.submit(
        open_queue(), dataclasses.replace(dag, workflow=logged), {}, warn, retire_after
    )
    try:
        log_own_events(logged.settings, answer["cluster"], current_umask())
    except InputError as error:
        warn(f"{error}")
    return int(answer["cluster"])


def _read(words: Words, retire_after: int | None) -> DagFile:
    if not words.plain:
        raise InputError("no DAG file is given", fix="write: condor_submit_dag [OPTIONS] FILE...")
    automatic = words.last("autorescue").lower()
    if automatic not in ("", "0", "1", "true", "false"):
        raise InputError(f"-autorescue needs 0 or 1, not {shown(automatic)}")
    number = 0 if retire_after is None and automatic in ("0", "false") else retire_after
    dag = read_dag(
        words.plain[0],
        current_directory(),
        others=words.plain[1:],
        rescue=words.last("rescuefile") or number,
        config=words.last("config"),
        use_dag_dir=words.has("usedagdir"),
    )
    for warning in dag.warnings:
        warn(warning)
    environment = dict(dag.environment)
    for text in words.values("insert_env"):
        environment |= split_environment(text)
    workflow = _as_asked(_with_appended(dag.workflow, words.values("append")), words)
    return dataclasses.replace(dag, workflow=workflow, environment=environment)


def _as_asked(workflow: Workflow, words: Words) -> Workflow:
    if (priority := words.last("priority")) and not re.fullmatch("-?[0-9]{1,9}", priority):
        raise InputError(f"-priority needs a whole number, not {shown(priority)}")
    posts = [one.name == "alwaysrunpost" for one in words.given if one.name.endswith("runpost")]
    given = {
        **{field: words.number(name) for name, field in _LIMITS.items()},
        "name": words.last("batch-name") or None,
        "priority": int(priority) if priority else None,
        "always_run_post": posts[-1] if posts else None,
    }
    return dags.with_settings(workflow, given)


def _with_appended(workflow: Workflow, lines: list[str]) -> Workflow:
    """They are meant for the submit file of DAGMan's own job, where only attributes matter here."""
    attrs = dict(workflow.settings.attrs)
    for line in lines:
        assignment = parse_assignment(line.strip(), "-append")
        if assignment and assignment.key.startswith("my."):
            check_attribute_name(name := assignment.name[-len(assignment.key) + len("my.") :])
            checked_expression(assignment.text, name)
            attrs[name] = assignment.text
        else:
            warn(f"-append {shown(line)} is ignored: no DAGMan job is submitted")
    return dags.with_settings(workflow, {"attrs": attrs})
