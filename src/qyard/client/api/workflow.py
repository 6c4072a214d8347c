"""`qyard.Workflow`: a graph that Python builds."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack, cast

import msgspec

from qyard.client import sandboxing, submission
from qyard.client.api.batch import warn
from qyard.client.connection import Json, encode
from qyard.client.submission import CommandOptions, Word
from qyard.client.surroundings import current_directory
from qyard.formats.dag.draft import cycle_in_words
from qyard.formats.dag.properties import is_variable_name
from qyard.model import workflow as model
from qyard.model.errors import InputError, suggestion
from qyard.model.spec import Submission
from qyard.model.validation import decode_submission
from qyard.workflow.cycles import find_cycle

Names = str | Iterable[str]


class NodeOptions(TypedDict, total=False):
    after: Names | None  # Its parents.
    pre: Sequence[Word] | None
    post: Sequence[Word] | None
    pre_skip: int | None
    retries: int | None  # Of the whole node, scripts included.
    unless_exit: int | None
    abort_on: int | None
    priority: int | None
    category: str | None
    final: bool | None


_NUMBERS = ("pre_skip", "retries", "unless_exit", "abort_on", "priority")
_OF_NODES = NodeOptions.__optional_keys__
_OF_COMMANDS = CommandOptions.__optional_keys__ - {"key", "check"}


class Workflow:
    """Named nodes and their order, for `Pool.submit`. Each `add` returns the node's name.

    `limits` says how many nodes of each category may be queued or running at once.
    """

    def __init__(self, *, limits: Mapping[str, int] | None = None) -> None:
        self._directory, self._limits = current_directory(), dict(limits or {})
        for category, limit in self._limits.items():
            if not isinstance(limit, int) or limit < 1:
                raise InputError(f"the limit of {category} must be at least 1, not {limit!r}")
        self._nodes: dict[str, model.Node] = {}
        self._commands: dict[str, Json] = {}
        self._links: list[tuple[list[str], list[str]]] = []

    def __len__(self) -> int:
        return len(self._nodes)

    def __repr__(self) -> str:
        return f"<Workflow of {len(self)} nodes>"

    def add(self, name: str, argv: Sequence[Word], /, **options: Any) -> str:
        """A command, with the options of a node and those of `Pool.submit`."""
        submission.refuse_unknown(options, _OF_NODES | _OF_COMMANDS)
        own = {key: options.pop(key) for key in _OF_NODES & options.keys()}
        body = submission.for_command(argv, cast(CommandOptions, options), warn)
        # The environment and the rest are the workflow's, and are sent once.
        body = {"parts": body["parts"], "max_running": body["max_running"]}
        try:
            decode_submission(encode(body))
        except InputError as error:
            raise error.at(f"node {name}") from None
        self._commands[self._add(name, cast(NodeOptions, own))] = body
        return name

    def add_file(
        self,
        name: str,
        path: Word,
        /,
        macros: Mapping[str, object] | None = None,
        **options: Unpack[NodeOptions],
    ) -> str:
        """A submit file or a batch script. It is read when the node's turn comes."""
        variables = tuple(model.Variable(key, str(value)) for key, value in (macros or {}).items())
        for variable in variables:
            if not is_variable_name(variable.name):
                raise InputError(f"{variable.name!r} cannot name a macro", where=f"node {name}")
        return self._add(name, options, file=os.fsdecode(path), variables=variables)

    def add_dag(self, name: str, path: Word, /, **options: Unpack[NodeOptions]) -> str:
        """A DAG file, which runs as a workflow of its own."""
        if options.get("final"):
            raise InputError("a DAG cannot be the final node", where=f"node {name}")
        return self._add(name, options, file=os.fsdecode(path), role="subdag")

    def link(self, parents: Names, children: Names) -> None:
        """Each child waits for each parent. They may be added later."""
        self._links.append((_listed(parents), _listed(children)))

    def _add(self, name: str, options: NodeOptions, **fields: Any) -> str:
        submission.refuse_unknown(options, _OF_NODES)
        if not isinstance(name, str):
            raise TypeError(f"a node's name must be text, not {name!r}")
        if not re.fullmatch(r"[^\s\0-\x1f\x7f]+", name):
            raise InputError(f"{name!r} cannot name a node", fix="choose one word")
        if name in self._nodes:
            raise InputError(f"there is a node {name} already")
        for key in _NUMBERS:
            if not isinstance(value := options.get(key), int | None):
                raise TypeError(f"{key} must be a whole number, not {value!r}")
        fields |= {key: options.get(key) for key in (*_NUMBERS, "category")}
        fields |= {"pre": _hook(options.get("pre")), "post": _hook(options.get("post"))}
        fields |= {"role": "final"} if options.get("final") else {}
        if (here := current_directory()) != self._directory:
            fields["directory"] = here
        if (after := options.get("after")) is not None:
            self.link(after, name)
        self._nodes[name] = model.Node(name, **{k: v for k, v in fields.items() if v is not None})
        return name

    def _built(self, terms: Json) -> model.Workflow:
        """`terms` are the pool's, and say whether a command gets a sandbox unasked."""
        nodes = dict(self._nodes)
        for name, body in self._commands.items():
            settled = sandboxing.settled(body, by_default=terms["sandbox"], shared=terms["shared"])
            command = msgspec.convert(settled, Submission)
            nodes[name] = msgspec.structs.replace(nodes[name], submission=command)
        places = {name: place for place, name in enumerate(nodes)}
        both = ([self._places(names, places) for names in link] for link in self._links)
        links = tuple(model.Link(*link) for link in both if all(link))
        if cycle := find_cycle(len(nodes), links):
            raise InputError(cycle_in_words(cycle, list(nodes.values())))
        settings = model.Settings(self._directory, categories=self._limits)
        return model.Workflow(settings, tuple(nodes.values()), links)

    def _places(self, names: list[str], places: dict[str, int]) -> tuple[int, ...]:
        for name in names:
            if name not in places:
                raise InputError(f"there is no node {name!r}", fix=suggestion(name, places))
            if self._nodes[name].role == "final":
                raise InputError(f"the final node {name} can have neither parents nor children")
        return tuple(places[name] for name in names)


def _listed(names: Names) -> list[str]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else [*names]
    for name in listed:
        if not isinstance(name, str):
            raise TypeError(f"a node is given by its name, not as {name!r}")
    return list(dict.fromkeys(listed))


def _hook(argv: Sequence[Word] | None) -> model.Hook | None:
    if argv is None:
        return None
    if isinstance(argv, str | bytes | os.PathLike) or not argv:
        raise InputError("a script is a list of words", fix="write ['./check', '$RETURN']")
    return model.Hook(tuple(os.fspath(w) if isinstance(w, os.PathLike) else str(w) for w in argv))
