"""One DAG, or one splice of it, in two passes: first its nodes, then all that is said of them."""

import dataclasses
import os
import re

from qyard.formats.dag.draft import ORDINARY, Draft
from qyard.formats.dag.properties import PROPERTIES, Fields, read_variables
from qyard.formats.dag.sources import Source, splice_of
from qyard.formats.dag.statements import ROLES, Statement, slip
from qyard.formats.dag.whole import OF_THE_WHOLE
from qyard.formats.decoding import shown
from qyard.model.errors import InputError, suggestion
from qyard.model.limits import MAX_NAME_CHARS
from qyard.model.workflow import Description

_RESERVED = ("PARENT", "CHILD", "ALL_NODES")
_UNFIT = re.compile(r"[\s\0-\x1f\x7f]", re.ASCII)
_JOIN_NODE = re.compile(r"_condor_join_node[0-9]+\Z")
_MAX_NAMES_COMPARED = 5_000  # For a suggestion.


@dataclasses.dataclass
class Scope:
    draft: Draft
    prefix: str = ""  # Of the names of its nodes.
    category_prefix: str = ""  # Empty unless it is a splice.
    directory: str = ""
    appends_variables: bool = False
    allows_any_name: bool = False
    is_rescue: bool = False

    def __post_init__(self) -> None:
        self._own: list[int] = []
        self._splices: dict[str, Scope] = {}
        self._descriptions: dict[str, Description] = {}
        self._throttles: dict[str, tuple[int, Statement]] = {}
        self._everyone: list[int] = []  # As in DAGMan, an included node counts from its INCLUDE.
        self._pins: dict[str, dict[int, list[int]]] = {"PIN_IN": {}, "PIN_OUT": {}}
        self._first: list[int] = []
        self._last: list[int] = []

    def read(self, source: Source) -> None:
        draft, start = self.draft, len(self.draft.nodes)
        by_file: list[list[int]] = []
        self._define(source, by_file)
        self._modify(source, by_file[::-1])
        draft.find_descriptions(self._own, self._descriptions)
        # These come after those of its splices, and so prevail.
        draft.named_descriptions |= self._descriptions
        draft.throttles |= self._throttles
        if self.category_prefix:
            inside = range(start, len(draft.nodes))
            ordinary = [place for place in inside if draft.nodes[place]["role"] in ORDINARY]
            self._first = [place for place in ordinary if place not in draft.children]
            self._last = [place for place in ordinary if place not in draft.parents]
        for splice in self._splices.values():
            splice._first = splice._last = []

    def _define(self, source: Source, by_file: list[list[int]]) -> None:
        by_file.append(everyone := [])
        for statement in source.statements:
            keyword = statement.keyword
            if keyword in ROLES:
                self._own.append(place := self._node(statement))
                if keyword not in ("FINAL", "SERVICE"):
                    everyone.append(place)
            elif keyword == "INCLUDE":
                self._define(source.inner[statement.line], by_file)
            elif keyword == "SPLICE":
                self._splice(statement, source.inner[statement.line])
            elif keyword == "SUBMIT-DESCRIPTION":
                name, _ = statement.words(2, 2)
                if not statement.description:
                    raise statement.malformed("no description follows")
                self._descriptions.setdefault(name, statement.description)
            elif keyword == "REJECT":
                raise statement.error("REJECT marks this file as one that must not be run")

    def _node(self, statement: Statement) -> int:
        role, words = ROLES[statement.keyword], statement.words(2)
        if role == "subdag":
            external, *words = statement.words(3)
            if external.upper() != "EXTERNAL":
                raise statement.malformed("EXTERNAL must follow SUBDAG")
        if role == "final" and self.category_prefix:
            raise statement.error("a splice cannot have a FINAL node", "use SUBDAG EXTERNAL")
        name, file = words[0], words[1]
        if "+" in name and not self.allows_any_name:
            fix = "rename it: + stands between the names of a splice and its nodes"
            raise statement.error(f"the name {shown(name)} holds a +", fix)
        if file.endswith(".condor.sub") and role != "subdag":
            fix = f"write SUBDAG EXTERNAL {name} {file.removesuffix('.condor.sub')}"
            raise statement.error(f"{file} would start DAGMan itself", fix)
        name = self._new_name(name, statement)
        fields: Fields = {"name": name, "role": role, "file": file, "directory": self.directory}
        if statement.description:
            self.draft.describe(fields, statement.description)
        if words[2:]:
            self._node_options(fields, words[2:], statement)
        if self.prefix or self.directory:
            self.draft.size.add(statement, chars=len(self.prefix) + len(self.directory))
        return self.draft.add_node(fields, statement)

    def _node_options(self, fields: Fields, options: list[str], statement: Statement) -> None:
        words = iter(options)
        for word in words:
            if (option := word.upper()) == "NOOP":
                fields["noop"] = True
            elif option == "DONE":
                self._mark_done(fields, statement)
            elif option != "DIR":
                raise statement.unexpected(word)
            elif directory := next(words, ""):
                fields["directory"] = os.path.join(self.directory, directory)
            else:
                raise statement.malformed("no directory follows DIR")

    def _mark_done(self, fields: Fields, statement: Statement) -> None:
        if fields["role"] in ORDINARY:
            fields["done"] = True
        else:
            message = f"DONE is ignored for a {fields['role'].upper()} node"
            self.draft.warnings.setdefault(message, statement.where)

    def _new_name(self, name: str, statement: Statement) -> str:
        if name.upper() in _RESERVED or _UNFIT.search(name):
            fix = "choose one word, other than PARENT, CHILD and ALL_NODES"
            raise statement.error(f"{shown(name)} cannot be a name", fix)
        if name in self._splices:
            raise statement.error(f"there is a splice {name} already", "choose another name")
        if len(whole := self.prefix + name) > MAX_NAME_CHARS:
            raise statement.error(f"{shown(whole)} is longer than {MAX_NAME_CHARS:,} characters")
        return whole

    def _splice(self, statement: Statement, source: Source) -> None:
        name, _, directory = splice_of(statement)
        if (whole := self._new_name(name, statement)) in self.draft.places:
            raise statement.error(f"there is a node {name} already", "choose another name")
        self._splices[name] = splice = dataclasses.replace(
            self,
            prefix=f"{whole}+",
            category_prefix=f"{whole}+",
            directory=os.path.join(self.directory, directory) if directory else self.directory,
        )
        splice.read(source)

    def _modify(self, source: Source, by_file: list[list[int]]) -> None:
        self._everyone += by_file.pop()
        for statement in source.statements:
            keyword = statement.keyword
            if keyword in ROLES:
                continue
            if keyword == "PARENT":
                self._link(statement)
            elif keyword == "VARS":
                name, variables = read_variables(statement, self.appends_variables)
                for place in self._targets(name, statement):
                    self.draft.variables.setdefault(place, {}).update(variables)
            elif keyword in PROPERTIES:
                self._set(statement)
            elif keyword == "INCLUDE":
                self._modify(source.inner[statement.line], by_file)
            else:
                self._other(statement)

    def _other(self, statement: Statement) -> None:
        keyword = statement.keyword
        if keyword == "DONE":
            (name,) = statement.words(1, 1)
            # DAGMan's rescue files name the nodes that it has put between groups of its own accord.
            if not _JOIN_NODE.search(name) or self.prefix + name in self.draft.places:
                self._mark_done(self.draft.nodes[self._place(name, statement)], statement)
        elif keyword == "MAXJOBS":
            name, limit = statement.words(2, 2)
            self._throttles[self._category(name)] = (statement.number(limit, 0), statement)
        elif keyword in self._pins:
            name, pin = statement.words(2, 2)
            nodes = self._pins[keyword].setdefault(statement.number(pin, 1), [])
            nodes.append(self._linkable(name, statement))
        elif keyword == "CONNECT":
            self._connect(statement)
        elif keyword in OF_THE_WHOLE and self.category_prefix:
            self.draft.warnings.setdefault(f"{keyword} is ignored in a splice", statement.where)

    def _set(self, statement: Statement) -> None:
        reader, barred = PROPERTIES[statement.keyword]
        name, said = reader(statement)
        if "category" in said:
            said["category"] = self._category(said["category"])
        elif "retries" in said and self.is_rescue:
            said["retries_left"] = said.pop("retries")
        elif statement.keyword == "SCRIPT" and '"' in statement.text:
            message = "as in DAGMan, quotes on a SCRIPT line group nothing, and reach the script"
            self.draft.warnings.setdefault(message, statement.where)
        for place in self._targets(name, statement):
            fields = self.draft.nodes[place]
            if fields["role"] not in barred:
                fields.update(said)
            elif name.upper() != "ALL_NODES":
                cause = f"{statement.keyword} does not go with the {fields['role'].upper()} node"
                raise statement.error(f"{cause} {name}", "remove the line")

    def _category(self, name: str) -> str:
        return name if name.startswith("+") else self.category_prefix + name

    def _link(self, statement: Statement) -> None:
        parents: list[int] = []
        children: list[int] = []
        side, words = parents, statement.words(1)
        for at, name in enumerate(words):
            if len(name) == 5 and name.upper() == "CHILD":
                if at in (0, len(words) - 1) or side is children:
                    raise statement.malformed("CHILD must come once, with nodes on both sides")
                side = children
            elif splice := self._splices.get(name):
                side += splice._last if side is parents else splice._first
                self.draft.count_link_ends(len(side), statement, keep=False)
            else:
                side.append(self._linkable(name, statement))
        if side is parents:
            raise statement.malformed("the line has no CHILD")
        self.draft.add_link(parents, children, statement)

    def _connect(self, statement: Statement) -> None:
        names = statement.words(2, 2)
        for name in names:
            if name not in self._splices:
                fix = suggestion(name, list(self._splices)[:_MAX_NAMES_COMPARED])
                raise statement.error(f"there is no splice {shown(name)}", fix)
        outs = self._splices[names[0]]._pins["PIN_OUT"]
        ins = self._splices[names[1]]._pins["PIN_IN"]
        if not outs or outs.keys() != ins.keys() or max(outs) != len(outs):
            cause = f"the PIN_OUTs of {names[0]} and the PIN_INs of {names[1]} do not match"
            raise statement.error(cause, "number both from 1 up to the same number")
        for pin, parents in outs.items():
            self.draft.add_link(parents, ins[pin], statement)

    def _targets(self, name: str, statement: Statement) -> list[int]:
        if name.upper() != "ALL_NODES":
            return [self._place(name, statement)]
        count = len(self._everyone)
        self.draft.size.add(statement, lines=count, chars=count * len(statement.text))
        return self._everyone

    def _linkable(self, name: str, statement: Statement) -> int:
        place = self._place(name, statement)
        if (role := self.draft.nodes[place]["role"]) not in ORDINARY:
            cause = f"the {role.upper()} node {name} can have neither parents nor children"
            raise statement.error(cause, "take it off the line")
        return place

    def _place(self, name: str, statement: Statement) -> int:
        if (place := self.draft.places.get(self.prefix + name)) is None:
            raise self._unknown(name, statement)
        return place

    def _unknown(self, name: str, statement: Statement) -> InputError:
        if name in self._splices:
            cause = f"{name} is a splice, and {statement.keyword} goes with a node"
            return statement.error(cause, "write it in the splice's file, with ALL_NODES")
        if name.upper() == "ALL_NODES":
            return statement.error(f"ALL_NODES does not go with {statement.keyword}", "name nodes")
        names = [
            n.removeprefix(self.prefix) for n in self.draft.places if n.startswith(self.prefix)
        ]
        known = [other for other in names if other.lower() == name.lower()] or names
        hint = suggestion(name, ["CHILD", *known] if len(known) <= _MAX_NAMES_COMPARED else [])
        fix = slip(name) or hint or "define it on a JOB line"
        return statement.error(f"there is no node {shown(name)}", fix)
