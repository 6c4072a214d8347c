"""What qm and the qe that checks passwords for it say to each other, one packet each."""

from msgspec import Struct

MAX_PACKET_BYTES = 8 << 10
CHECKS_AT_ONCE = 8
CHECK_WITHIN_S = 60


class Question(Struct, frozen=True):
    ticket: int
    name: str
    password: bytes
    source: str


class Verdict(Struct, frozen=True):
    ticket: int
    account: str  # As the host spells it. Empty for a refusal, whose reason is only logged.
