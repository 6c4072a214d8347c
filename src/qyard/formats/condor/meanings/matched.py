"""$$(...), which becomes a hole that the matched node fills."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from qyard.formats.condor.language.holes import HOLE, NeedsValuesError, hole, without_holes
from qyard.formats.decoding import shown
from qyard.model import references
from qyard.model.errors import InputError
from qyard.model.spec import JobSpec
from qyard.model.text import MATCHED, Text
from qyard.model.validation import check_reference, travelling_references

MAX_USES = 1_000  # In one command.

_FIELDS = ("executable", "arguments", "environment", "cwd", "stdin", "stdout", "stderr")
_REFERENCE = re.compile(r"\$\$\((?:\[.{0,4000}?\]|[^)]{0,4000})\)", re.DOTALL)
_STAND_IN = "matched"  # A reference may hold blanks and quotes, at which values are split.

_Setting = tuple[Any, Sequence[str]]


def read_with_references(
    field: str, name: str, text: str, read: Callable[[str], _Setting]
) -> _Setting:
    if text.count(MATCHED) > MAX_USES:
        raise InputError(f"{name} uses $$() more than {MAX_USES:,} times", fix="use it less often")
    found: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        reference = without_holes(match[0])
        if reference.lower() == "$$(dollardollar)":
            return "$$"
        if field in ("arguments", "environment"):
            reference = reference.replace('""' if text.startswith('"') else '\\"', '"')
        check_reference(reference)
        if len(found) == references.MAX_REFERENCES:
            raise InputError(f"{name} has more than {len(found)} kinds of $$()", fix="use fewer")
        letters = "".join(chr(ord("a") + int(digit)) for digit in str(len(found)))
        return hole(found.setdefault(reference, _STAND_IN + letters))

    prepared = _REFERENCE.sub(stand_in, text)
    if found and field not in (*_FIELDS, "attribute"):
        raise _misplaced(next(iter(found)), name)
    if field == "attribute":
        read(text)  # It must be an expression before the match too, so $$() stands in a string.
    try:
        value, texts = read(prepared)
    except NeedsValuesError as needs:
        if wanted := [one for one in found if found[one] in needs.variables]:
            raise _misplaced(wanted[0], f"that place of {name}") from None
        raise
    names = {stand: reference for reference, stand in found.items()}
    return value, [_restored(one, names) for one in texts]


def settle(
    fields: dict[str, Any], settings: Iterable[tuple[Sequence[Text], str]], program: Text
) -> None:
    """Lists the references among a spec's fields, and keeps the job in place if they need that."""
    templated = ((t, where) for texts, where in settings for t in texts if isinstance(t, tuple))
    places = {n: where for text, where in templated for n in text[1::2] if n.startswith(MATCHED)}
    if not places:
        return
    fields["references"] = tuple(sorted(places))
    paths = {key: fields[key] for key in ("cwd", "stdin", "stdout", "stderr") if key in fields}
    transfer = fields["transfer"]
    if moving := travelling_references(JobSpec((program,), transfer=transfer, **paths)):
        if transfer.sandbox == "always" or transfer.pin_program:
            cause = f"{shown(moving[0])} names a file that travels, and those are settled at submit"
            fix = "let a script choose by its arguments, or set should_transfer_files = NO"
            raise InputError(cause, fix=fix, where=places[moving[0]])
        fields["transfer"] = None


def _restored(text: str, names: dict[str, str]) -> str:
    pieces = text.split(HOLE)
    pieces[1::2] = [names.get(name, name) for name in pieces[1::2]]
    return HOLE.join(pieces)


def _misplaced(reference: str, place: str) -> InputError:
    cause = f"{shown(reference)} cannot stand in {place}, which is needed before there is a match"
    fix = "use it in arguments or environment values; an expression can read TARGET.NAME"
    return InputError(cause, fix=fix)
