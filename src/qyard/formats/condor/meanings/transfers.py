"""The commands about file transfer, taken together."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from qyard.formats.condor.language.holes import readable
from qyard.formats.decoding import BLANKS, shown, slip_in
from qyard.model.errors import InputError
from qyard.model.paths import is_url
from qyard.model.text import Text
from qyard.model.transfer import Transfer
from qyard.model.urls import check_input_url, refuse_url

SANDBOX = {
    "yes": "always",
    "true": "always",
    "no": "never",
    "false": "never",
    "if_needed": "if_needed",
    "always": "always",
    "never": "never",
}
OUTPUT_ON = {"on_exit": "exit", "on_exit_or_evict": "exit_or_evict", "on_success": "success"}
OUTPUT_ON["always"] = "exit_or_evict"
# A file that has one of these means its jobs to have a sandbox.
_TELLING = ("inputs", "outputs", "remaps", "output_on", "checkpoint_exit_code", "checkpoint_files")


def read_choice(detail: str, name: str, text: str) -> str:
    choices = SANDBOX if detail == "sandbox" else OUTPUT_ON
    if (word := text.strip('"').lower()) not in choices:
        names = ", ".join(one.upper() for one in choices if one not in ("true", "false"))
        fix = slip_in(text) or f"write one of {names}"
        raise InputError(f"{name} cannot be {shown(text)}", fix=fix)
    return choices[word]


def split_inputs(text: str) -> list[str]:
    names = split_files(text)
    for url in filter(is_url, names):
        check_input_url(readable(url))
    return names


def split_files(text: str) -> list[str]:
    names = (name.strip(BLANKS) for name in re.split("[,\n]", _unquoted(text)))
    return [_unquoted(name) for name in names if name]


def split_remaps(text: str) -> list[str]:
    """Old and new names in turn."""
    names: list[str] = []
    for remap in re.split(r"(?<!\\);", _unquoted(text)):
        sides = [side.strip(BLANKS + "\n") for side in re.split(r"(?<!\\)=", remap, maxsplit=1)]
        if len(sides) == 2 and all(sides):
            refuse_url(readable(sides[1]), "an output")
            names += (re.sub(r"\\([;=])", r"\1", side) for side in sides)
        elif any(sides):
            fix = 'write "NAME = NEW NAME; NAME = NEW NAME"'
            raise InputError(f"{shown(remap.strip())} is not a remap", fix=fix)
    return names


def transfer_from(settings: Mapping[str, tuple[Any, Sequence[Text], str]]) -> Transfer | None:
    """From each command's shared value, texts and place."""
    fields = {name: value for name, (value, _, _) in settings.items()}
    for name in settings.keys() & {"inputs", "outputs", "checkpoint_files"}:
        fields[name] = tuple(settings[name][1])
    if "remaps" in settings:
        texts = settings["remaps"][1]
        fields["remaps"] = tuple(zip(texts[::2], texts[1::2], strict=True))
    telling = [name for name in _TELLING if name in fields]
    sandbox = fields.setdefault("sandbox", "always" if telling else "unstated")
    fields["pin_program"] = fields.get("pin_program", False) and fields.get("program", True)
    if sandbox == "never" and (
        wanted := [n for n in telling if n != "output_on" and fields[n] != ()]
    ):
        cause = "should_transfer_files = NO, and yet files are to be transferred"
        raise InputError(
            cause, fix="make it YES, or remove this line", where=settings[wanted[0]][2]
        )
    if sandbox == "if_needed" and fields.get("output_on") == "exit_or_evict":
        cause = "ON_EXIT_OR_EVICT does not go with IF_NEEDED"
        raise InputError(
            cause, fix="set should_transfer_files = YES", where=settings["output_on"][2]
        )
    if sandbox == "if_needed" and "checkpoint_exit_code" in fields:
        fields["sandbox"] = "always"  # Its state must be able to move.
    return None if sandbox == "never" and not fields["pin_program"] else Transfer(**fields)


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] == '"' and '"' not in text[1:-1]
    return text[1:-1] if is_quoted else text
