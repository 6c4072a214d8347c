"""Where a gang's first member leaves word of where it listens. Only members can read that."""

import hmac
import time

from qyard.manager.engine import Engine
from qyard.wire import line, rendezvous
from qyard.wire.frames import frame

KEEP_FOR_S = 30  # It is posted again every second until all have come.


class Noticeboard:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._cards: dict[int, tuple[bytes, float]] = {}  # By gang, oldest first: and until when.

    def answer(self, request: bytes, gang: int, card: bytes, node: str) -> bytes:
        """`node` is that of the gang's first member."""
        host = self._engine.core.roster.nodes.get(node)
        opened = host.attempts.get(gang) if host else None
        if not (opened and (member := opened.member)):
            return rendezvous.UNKNOWN
        proof = line.relay_request(rendezvous.MEMBER, gang, member.secret)
        if not hmac.compare_digest(request, proof):
            return rendezvous.UNKNOWN
        now, cards = time.monotonic(), self._cards
        while cards and cards[oldest := next(iter(cards))][1] < now:
            del cards[oldest]
        if rendezvous.open_card(member.secret, card):
            cards.pop(gang, None)
            cards[gang] = card, now + KEEP_FOR_S
        return rendezvous.KNOWN + frame(cards.get(gang, (b"",))[0])
