"""What a DAG file and its CONFIG file say of the workflow as a whole."""

import os
import re
from typing import Any

from qyard.formats.condor.language.statements import logical_lines, parse_assignment
from qyard.formats.condor.language.words import BOOLEANS, split_environment
from qyard.formats.dag.sources import Source, read_named
from qyard.formats.dag.statements import Statement
from qyard.formats.decoding import decode, read_bytes, shown
from qyard.model.errors import InputError
from qyard.model.validation import check_attribute_name, checked_expression

_NOT_WRITTEN = {
    "JOBSTATE_LOG": "the nodes' own event logs are written",
    "SAVE_POINT_FILE": "qs retry ID/NODE runs a workflow again from any node",
}
OF_THE_WHOLE = {"CONFIG", "DOT", "ENV", "NODE_STATUS_FILE", "SET_JOB_ATTR", *_NOT_WRITTEN}

# DAGMan's knobs, and the fields of `Settings` that they set.
_NUMBERS = {
    "DAGMAN_MAX_JOBS_SUBMITTED": "max_jobs",
    "DAGMAN_MAX_JOBS_IDLE": "max_idle",
    "DAGMAN_MAX_PRE_SCRIPTS": "max_pre",
    "DAGMAN_MAX_POST_SCRIPTS": "max_post",
    "DAGMAN_DEFAULT_PRIORITY": "priority",
}
_SWITCHES = {
    "DAGMAN_ALWAYS_RUN_POST": "always_run_post",
    "DAGMAN_RESET_RETRIES_UPON_RESCUE": "rescue_resets_retries",
}
_READING_SWITCHES = {
    "DAGMAN_AUTO_RESCUE": True,
    "DAGMAN_DEFAULT_APPEND_VARS": False,
    "DAGMAN_ALLOW_ANY_NODE_NAME_CHARACTERS": False,
    "DAGMAN_MUNGE_NODE_NAMES": True,
}
_TRUTHS = BOOLEANS | {"1": True, "0": False}


class Whole:
    def __init__(self, root: str, warnings: dict[str, str]) -> None:
        self._root, self._warnings, self._config = root, warnings, ""
        self.fields: dict[str, Any] = {"attrs": {}}  # Of `Settings`.
        self.switches = dict(_READING_SWITCHES)
        self.environment: dict[str, str] = {}

    def read(self, source: Source, directory: str) -> None:
        for statement in source.with_included():
            if statement.keyword in OF_THE_WHOLE:
                try:
                    self._obey(statement, directory)
                except InputError as error:
                    raise error if error.where else error.at(statement.where) from None

    def configure(self, path: str, named_by: Statement | None = None) -> None:
        real = os.path.realpath(os.path.join(self._root, path))
        if self._config == real:
            return
        if self._config:
            raise InputError(f"the configuration is in {self._config} already", fix="merge the two")
        self._config = real
        data = read_named(named_by, path, self._root) if named_by else read_bytes(real)
        for number, line in logical_lines(decode(data, path)):
            if not (assignment := parse_assignment(line, where := f"{path}:{number}")):
                self._warnings.setdefault(f"{shown(line)} is ignored", where)
            elif assignment.text:
                self._turn(assignment.name.upper(), assignment.text, where)

    def _turn(self, knob: str, text: str, where: str) -> None:
        if knob in _NUMBERS:
            sign = "-?" * (_NUMBERS[knob] == "priority")
            if not re.fullmatch(sign + "[0-9]{1,9}", text):
                cause = f"{knob} must be a whole number, not {shown(text)}"
                raise InputError(cause, fix="write the number itself", where=where)
            self.fields[_NUMBERS[knob]] = int(text)
        elif knob in _SWITCHES or knob in _READING_SWITCHES:
            if (truth := _TRUTHS.get(text.lower())) is None:
                raise InputError(f"{knob} must be True or False, not {shown(text)}", where=where)
            if knob in _SWITCHES:
                self.fields[_SWITCHES[knob]] = truth
            else:
                self.switches[knob] = truth
        else:
            self._warnings.setdefault(f"{knob[:100]} is ignored", where)

    def _obey(self, statement: Statement, directory: str) -> None:
        keyword = statement.keyword
        if keyword == "CONFIG":
            self.configure(os.path.join(directory, *statement.words(1, 1)), statement)
        elif keyword == "DOT":
            self._dot(statement, directory)
        elif keyword == "NODE_STATUS_FILE":
            self._status_file(statement, directory)
        elif keyword == "ENV":
            action = statement.words(2)[0] if '"' not in statement.text else statement.text[:3]
            if action.upper() == "SET":
                self.environment |= split_environment(statement.text[3:].strip())
            elif action.upper() != "GET":  # A workflow has all of its submitter's environment.
                raise statement.unexpected(action)
        elif keyword == "SET_JOB_ATTR":
            name, equals, value = (part.strip() for part in statement.text.partition("="))
            if not (equals and value):
                raise statement.malformed("the SET_JOB_ATTR line is incomplete")
            check_attribute_name(name := re.sub(r"\A(\+|(?i:my)\.)", "", name))
            checked_expression(value, name)
            self.fields["attrs"][name] = value
        else:
            message = f"{keyword} is ignored, so no such file is written; {_NOT_WRITTEN[keyword]}"
            self._warnings.setdefault(message, statement.where)

    def _status_file(self, statement: Statement, directory: str) -> None:
        file, *options = statement.words(1, 3)
        if "status_file" in self.fields:
            self._warnings.setdefault("only the first NODE_STATUS_FILE counts", statement.where)
            return
        self.fields["status_file"] = os.path.join(directory, file)
        for word in options:
            if word.upper().replace("_", "-") == "ALWAYS-UPDATE":
                self.fields["status_always"] = True
            else:
                self.fields["status_every_s"] = max(1, statement.number(word, 0))

    def _dot(self, statement: Statement, directory: str) -> None:
        words = iter(statement.words(1))
        self.fields["dot"] = os.path.join(directory, next(words))
        ignored = ("UPDATE", "DONT-OVERWRITE", "INCLUDE")
        for word in words:
            option = word.upper().replace("_", "-")
            if option == "INCLUDE" and not next(words, ""):
                raise statement.malformed("no file follows INCLUDE")
            if option in ignored:
                message = f"{option} is ignored after DOT; qs jobs ID --graph shows the present"
                self._warnings.setdefault(message, statement.where)
            elif option not in ("DONT-UPDATE", "OVERWRITE"):
                raise statement.unexpected(word)
