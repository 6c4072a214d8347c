"""From a PRE, POST or HOLD step to the order that its keeper gets."""

import os
from collections.abc import Mapping

from qyard.formats.program import find_program, why_cannot_start
from qyard.host.keeper import Order
from qyard.model.errors import InputError
from qyard.model.steps import Context, Step
from qyard.model.text import DEFAULT_PATH
from qyard.model.workflow import Node


def directory_of(node: Node, context: Context) -> str:
    directory = os.path.join(context.settings.directory, node.directory)
    if not os.path.isdir(directory):
        fix = "check the node's DIR" * bool(node.directory)
        raise InputError(f"the directory {directory} does not exist", fix=fix)
    return directory if ".." in directory else os.path.normpath(directory)


def order_for(step: Step, context: Context) -> Order:
    node = step.node
    hook = node and {"pre": node.pre, "post": node.post, "hold": node.hold}[step.kind]
    if not (node and hook and hook.argv):
        raise InputError("the step names no script")
    facts = {"NODE": node.name, "JOB": node.name, "DAGID": str(step.workflow), **step.facts}
    program, *arguments = (_filled(word, facts) for word in hook.argv)
    directory, path = directory_of(node, context), context.environment.get("PATH", DEFAULT_PATH)
    # DAGMan looks only in the directory.
    if "/" not in program and (
        os.path.lexists(os.path.join(directory, program))
        or not find_program(program, directory, path)
    ):
        program = f"./{program}"
    if problem := why_cannot_start(program, directory, path):
        raise problem
    program = program if "/" in program else find_program(program, directory, path) or program
    return (
        [*map(os.fsencode, (program, *arguments))],
        os.fsencode(directory),
        {
            os.fsencode(k): os.fsencode(v)
            for k, v in (context.environment | {"PWD": directory}).items()
        },
        context.umask,
        hook.debug and (*hook.debug, node.name, step.kind.upper()),
    )


def _filled(word: str, facts: Mapping[str, str]) -> str:
    """A macro counts only as a whole argument, in either case."""
    return facts.get(word[1:].upper(), word) if word.startswith("$") else word
