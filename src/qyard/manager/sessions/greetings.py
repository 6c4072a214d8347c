"""What spares the manager a handshake for each hello that is replayed or forged."""

import time
from collections import OrderedDict

MAX_REMEMBERED = 4_096
FORGERIES_PER_S = 200


class Greetings:
    def __init__(self) -> None:
        self._answers = OrderedDict[int, bytes]()  # By the hello's hash, which Python keys.
        self._second = self._forgeries = 0

    @property
    def is_flooded(self) -> bool:
        """Then a hello that names no token of ours is not even told that its token has gone."""
        return self._forgeries >= FORGERIES_PER_S and self._second == int(time.monotonic())

    def answer_to(self, hello: bytes) -> bytes | None:
        """What it was told before, or empty while that is undecided. A replay thus begins no
        session, and cannot push out the one that its node is about to use."""
        return self._answers.get(hash(hello))

    def remember(self, hello: bytes, answer: bytes) -> None:
        self._answers[hash(hello)] = answer
        if len(self._answers) > MAX_REMEMBERED:
            self._answers.popitem(last=False)

    def note_forgery(self, hello: bytes) -> None:
        self._answers.pop(hash(hello), None)
        if self._second != (second := int(time.monotonic())):
            self._second, self._forgeries = second, 0
        self._forgeries += 1
