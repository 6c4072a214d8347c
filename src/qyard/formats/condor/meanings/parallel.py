"""The parallel universe: every member runs the executable, and $(Node) is its rank."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from qyard.formats.condor.meanings.settings import Command
from qyard.model.errors import InputError
from qyard.model.spec import Parallel
from qyard.model.text import MEMBER, Text, source_of

GROUP = "ParallelSchedulingGroup"
_BY_MEMBER = ("arguments", "environment", "stdout", "stderr")
_BY_MEMBER_IN_PLACE = ("executable", "cwd", "stdin")


def misplaced_node(command: Command) -> InputError:
    cause = f"{command.name} cannot depend on $(Node) in this way"
    fix = "use $(Node) only in arguments, environment, input, output and error"
    return InputError(cause, fix=fix, where=command.where)


def settle(
    fields: dict[str, Any],
    attrs: Mapping[str, Text],
    settings: Iterable[tuple[Command, Any, Sequence[Text]]],
) -> None:
    """They are packed, since HTCondor counts slots and not machines."""
    wishes = (text for name, text in attrs.items() if name.lower() == f"want{GROUP.lower()}s")
    alike = (GROUP,) * any(str(text).strip().lower() == "true" for text in wishes)
    fields["parallel"] = Parallel(fields.pop("members"), "pack", alike, on_every=True)
    for command, _, texts in settings:
        names = (name for text in texts if isinstance(text, tuple) for name in text[1::2])
        if command.field in _BY_MEMBER or command.detail == "shell":
            continue
        if MEMBER not in map(source_of, names):
            continue
        if command.field not in _BY_MEMBER_IN_PLACE:
            raise misplaced_node(command)
        if (transfer := fields["transfer"]) and (
            transfer.sandbox == "always" or transfer.pin_program
        ):
            cause = f"{command.name} depends on $(Node), and all members are brought the same files"
            fix = "list all in transfer_input_files, or set should_transfer_files = NO"
            raise InputError(cause, fix=fix, where=command.where)
        fields["transfer"] = None
