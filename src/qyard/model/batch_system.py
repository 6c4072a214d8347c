"""A batch system, as the data from which its commands are made. docs/pilots.md has the form."""

import re
from typing import Literal

from msgspec import Struct

from qyard.model.errors import InputError, suggestion

# In a command or an input: `{name}`, or `{name:json}` for a JSON string.
PLACEHOLDER = re.compile(r"(?<![${])\{([a-z_]+)(:json)?\}")
OPTIONAL = re.compile(r"\[\[(.*?)\]\]", re.DOTALL)  # Left out if a placeholder in it has no value.
LISTS = ("options", "ids", "marks")  # As a whole word, each is as many words as it has items.
NAMES = (
    *("site", "mark", "name", "cpus", "memory", "gpus", "seconds", "minutes", "clock", "image"),
    *("script", "script_file", "log_file", "directory", "user", "id", *LISTS),
)
_IN_PREAMBLE = ("site", "mark", "log_file", "cpus", "memory", "gpus", "seconds", "minutes", "clock")

Standing = Literal["queued", "running", "stuck", "ended", "reaped"]


class States(Struct, frozen=True, omit_defaults=True):
    """The system's own words. A pilot in any other state still counts as queued."""

    running: tuple[str, ...] = ()
    stuck: tuple[str, ...] = ()  # It will not start by itself, and is cancelled.
    ended: tuple[str, ...] = ()  # As is one that is not listed.
    reaped: tuple[str, ...] = ()  # Ended, and every process of it is certain to be gone.


class BatchSystem(Struct, frozen=True, omit_defaults=True):
    submit: tuple[str, ...] = ()
    input: str = ""  # The submit command's stdin.
    preamble: str = ""  # Lines for sh with which the script begins.
    unset: tuple[str, ...] = ()  # Variables that its commands must not see.
    id: str = r"\S+"  # Searched for in what it prints. The first group, if it has one.
    status: tuple[str, ...] = ()  # Lists all of the user's pilots, and succeeds if there are none.
    row: str = ""  # With the groups id, mark and state, and perhaps reason.
    states: States = States()
    hopeless: str = ""  # Found in the reason of a queued pilot that will never start.
    cancel: tuple[str, ...] = ()
    log: tuple[str, ...] = ()  # Prints one pilot's output, if that is not in {log_file}.
    trial: tuple[str, ...] = ()  # Like submit, but only says whether it would be accepted.
    hosts: tuple[str, ...] = ()  # Prints the addresses of its nodes.
    # The `reaped` states prove nothing unless the output of this command holds that pattern.
    proof: tuple[str, ...] = ()
    proof_shows: str = ""
    refused_options: str = ""  # Site options with which pilots could not be followed.
    shares_files: bool = True  # Whether its nodes usually see the files of its submit hosts.

    def __post_init__(self) -> None:
        for pattern in (self.id, self.row, self.hopeless, self.proof_shows, self.refused_options):
            try:
                re.compile(pattern)
            except (re.error, RecursionError, OverflowError) as error:
                raise InputError(f"it is not a regular expression: {error}") from None
        lacking = {"id", "mark", "state"} - re.compile(self.row).groupindex.keys()
        if self.row and lacking:
            raise InputError(f"it has no group {min(lacking)}", fix=f"add (?P<{min(lacking)}>\\S+)")
        for name in self.unset:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise InputError(f"{name!r} is not the name of a variable")
        for name, _ in PLACEHOLDER.findall(self.preamble):
            if name in NAMES and name not in _IN_PREAMBLE:
                fix = f"use only {', '.join(f'{{{one}}}' for one in _IN_PREAMBLE)}"
                raise InputError(f"{{{name}}} is not safe in a shell's text", fix=fix)
        for text in (
            self.input,
            self.preamble,
            *(word for command in self.commands for word in command),
        ):
            if "\0" in text:
                raise InputError("it holds a NUL")
            for name, _ in PLACEHOLDER.findall(text):
                # Other braces are the system's own, as is {end} in kubectl's templates.
                if name not in NAMES and (fix := suggestion(name, NAMES)):
                    raise InputError(f"{{{name}}} is not a placeholder", fix=fix)

    @property
    def commands(self) -> list[tuple[str, ...]]:
        return [self.submit, self.status, self.cancel, self.log, self.trial, self.hosts, self.proof]

    def standing(self, state: str, reason: str) -> Standing:
        kinds: tuple[Standing, ...] = ("running", "stuck", "ended", "reaped")
        is_hopeless = self.hopeless and re.search(self.hopeless, reason)
        otherwise: Standing = "stuck" if is_hopeless else "queued"
        return next((kind for kind in kinds if state in getattr(self.states, kind)), otherwise)

    def reads(self, name: str) -> bool:
        """Whether a submission depends on that placeholder."""
        texts = (self.input, *self.submit)
        return any(found == name for text in texts for found, _ in PLACEHOLDER.findall(text))

    def require_whole(self) -> None:
        for key in ("submit", "status", "row", "cancel"):
            if not getattr(self, key):
                raise InputError(f"it does not set {key}", fix="see docs/pilots.md")
        if not self.reads("mark"):
            fix = "give {mark} as the job's name, so that status can list it"
            raise InputError("a pilot could not be found again", fix=fix)
        if not (self.reads("script") or self.reads("script_file")):
            fix = 'name {script_file} in submit, or set input = "{script}"'
            raise InputError("it submits no script", fix=fix)
        if any(name == "script" for w in self.submit for name, _ in PLACEHOLDER.findall(w)):
            fix = 'name {script_file} instead, or set input = "{script}"'
            raise InputError("{script} holds a token, and all users can read arguments", fix=fix)
