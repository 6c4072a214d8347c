"""[retention] in qm.toml."""

import math

from msgspec import Struct

from qyard.host.config_file import seconds, size
from qyard.host.logs import MAX_LOG_BYTES
from qyard.model.units import MIB

FOREVER = "forever"


class RetentionSettings(Struct, frozen=True):
    history: str | float = "90d"
    output: str | float = "30d"
    max_output: str | int | None = None
    max_log: str | int = MAX_LOG_BYTES // MIB

    def __post_init__(self) -> None:
        _ = self.output_s, self.max_output_bytes, self.max_log_bytes

    @property
    def history_s(self) -> float:
        return _age(self.history)

    @property
    def output_s(self) -> float:
        return min(_age(self.output), self.history_s)

    @property
    def max_output_bytes(self) -> int | None:
        return None if self.max_output is None else size(self.max_output, unit=MIB) * MIB

    @property
    def max_log_bytes(self) -> int:
        return max(1, size(self.max_log, unit=MIB)) * MIB


def _age(value: str | float) -> float:
    return math.inf if value == FOREVER else seconds(value, at_least=1)
