"""An admin's scripts, whose output becomes attributes of the node."""

import re
from collections.abc import Collection, Mapping

import msgspec
from msgspec import Struct

from qyard.classad import Expr, ParseError, parse_ads
from qyard.formats.decoding import decode
from qyard.host.config_file import seconds
from qyard.model.errors import InputError, suggestion
from qyard.model.matching import RUNNING_POLICY
from qyard.model.validation import check_attribute_name
from qyard.node.command import Command, CommandError

MAX_PROBES = 32
MAX_OUTPUT_BYTES = 16 << 10
SHORTEST_PERIOD_S = 0.1
_NOT_FOR_PROBES = ("name", "requirements", "rank", "rankpreempts", *RUNNING_POLICY)


class Probe(Struct, frozen=True):
    command: str | tuple[str, ...]  # A string is for the shell.
    period: str | float = "1m"
    timeout: str | float = "30s"

    def __post_init__(self) -> None:
        words = "".join(self.command)
        if not words.strip() or "\0" in words:
            raise InputError("its command is empty, or holds a NUL byte")
        _ = self.period_s, self.timeout_s

    @property
    def period_s(self) -> float:
        return seconds(self.period, at_least=SHORTEST_PERIOD_S)

    @property
    def timeout_s(self) -> float:
        return seconds(self.timeout, at_least=SHORTEST_PERIOD_S)

    def prepare(self, directory: str) -> Command:
        argv = ("/bin/sh", "-c", self.command) if isinstance(self.command, str) else self.command
        return Command(argv, self.timeout_s, MAX_OUTPUT_BYTES, directory)


def read_probes(tables: Mapping[str, object]) -> dict[str, Probe]:
    if len(tables) > MAX_PROBES:
        raise InputError(f"there are {len(tables)} probes, and the limit is {MAX_PROBES}")
    return {name: _read_probe(name, table) for name, table in tables.items()}


def _read_probe(name: str, table: object) -> Probe:
    if not re.fullmatch(r"\w{1,100}", name, re.ASCII):
        raise InputError(f"{name!r} cannot name a probe", fix="use letters, digits and _")
    if not isinstance(table, dict):
        fix = "give each probe a table of its own, such as [probes.scratch]"
        raise InputError(f"{name} is not a table", fix=fix)
    known = Probe.__struct_fields__
    for key in table:
        if key not in known:
            fix = suggestion(key, known) or f"the keys are {', '.join(known)}"
            raise InputError(f"{key} is not a setting of the probe {name}", fix=fix)
    if "command" not in table:
        raise InputError(f"{name} has no command", fix='add command = "./my-script"')
    try:
        return msgspec.convert(table, Probe)
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: {error}") from None
    except InputError as error:
        raise InputError(f"{name}: {error.cause}", fix=error.fix) from None


def read_output(output: bytes, resources: Collection[str]) -> dict[str, object]:
    """Raises CommandError unless all of it is attributes that a probe may set."""
    attributes: dict[str, object] = {}
    try:
        text = (
            decode(output, "its output").encode(errors="surrogateescape").decode(errors="replace")
        )
        # HTCondor's startd cron scripts end each ad with a dash.
        text = re.sub(r"^-.*", "", text.replace("\xa0", " "), flags=re.MULTILINE)
        for ad in parse_ads(text):
            attributes.update(ad)
        for name, value in attributes.items():
            check_attribute_name(name)
            if name.lower() in _NOT_FOR_PROBES or name.lower() in resources:
                raise CommandError(f"may not set {name}")
            if isinstance(value, Expr) and value.unknown_functions:
                raise CommandError(f"calls the unknown {min(value.unknown_functions)}() in {name}")
    except (ParseError, InputError) as error:
        cause = error.cause if isinstance(error, InputError) else error
        raise CommandError(f"did not write lines of Name = value: {str(cause)[:200]}") from None
    return attributes
