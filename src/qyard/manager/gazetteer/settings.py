"""The [directory] table of qm.toml."""

import re
import socket

from msgspec import Struct

from qyard.classad import Ad
from qyard.gazetteer.entries import STAMPS
from qyard.gazetteer.limits import MAX_ENTRY_BYTES, Limits
from qyard.host.config_file import seconds, size
from qyard.model.errors import InputError
from qyard.model.units import MIB
from qyard.model.validation import check_attribute_name, checked_expression
from qyard.wire.packets import NAME_PATTERN

# What qm counts itself.
FIGURES = ("Nodes", "Cpus", "FreeCpus", "Memory", "FreeMemory", "GPUs", "FreeGPUs")
FIGURES_OF_JOBS = ("RunningJobs", "WaitingJobs", "HeldJobs")
_TAKEN = STAMPS | {name.lower() for name in ("Name", "Kind", *FIGURES, *FIGURES_OF_JOBS)}

_Value = str | bool | int | float


class DirectorySettings(Struct, frozen=True):
    name: str = ""
    attrs: dict[str, _Value | list[_Value]] = {}
    publish: tuple[str, ...] = ()
    silent_after: str | float = "15s"
    keep_silent: str | float = "1d"
    max_entries: int = Limits().max_entries
    max_size: str | int = Limits().max_bytes // MIB

    def __post_init__(self) -> None:
        if self.name and not re.fullmatch(NAME_PATTERN, self.name):
            fix = "use letters, digits and _ . @ : + -"
            raise InputError(f"{self.name[:200]!r} cannot name a site", fix=fix)
        for name in self.attrs:
            check_attribute_name(name)
            if name.lower() in _TAKEN:
                raise InputError(f"qm sets {name} itself", fix="choose another name")
        if not all(self.publish) or "\0" in "".join(self.publish):
            raise InputError("that cannot name a file", fix='write ["storage.ads", "ads/*"]')
        if self.max_entries < 1:
            raise InputError(f"it must be at least 1, not {self.max_entries}")
        if len(str(self.attributes)) > MAX_ENTRY_BYTES // 4:
            cause = f"they are longer than the limit of {MAX_ENTRY_BYTES // 4:,} characters"
            raise InputError(cause, fix="move some to a file of ads, and publish that")
        _ = self.limits, self.silent_after_ms

    @property
    def attributes(self) -> Ad:
        """As for a node, a string is an expression. In a list it is itself."""
        return Ad(
            {
                name: checked_expression(value, name) if isinstance(value, str) else value
                for name, value in self.attrs.items()
            }
        )

    @property
    def limits(self) -> Limits:
        keep_ms = int(seconds(self.keep_silent, at_least=3) * 1000)
        return Limits(self.max_entries, size(self.max_size, unit=MIB) * MIB, keep_ms)

    @property
    def silent_after_ms(self) -> int:
        return int(seconds(self.silent_after, at_least=3) * 1000)

    def own_name(self, upstream_knows_as: str) -> str:
        return self.name or upstream_knows_as or socket.gethostname()
