"""A site's session with its upstream pool."""

import logging
import time
from collections.abc import Callable
from random import Random

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from qyard.host.clock import boot_ms
from qyard.host.pacer import Pacer
from qyard.manager.directory import PoolDirectory
from qyard.manager.upstream_settings import UpstreamSettings
from qyard.model import messages, orders
from qyard.model.errors import InputError
from qyard.uplink.carrier import Arrival, Carrier, Refused
from qyard.volunteering import node as core
from qyard.wire.tokens import read_token

log = logging.getLogger(__name__)


class Upstream:
    """Notes are messages like any other: each may be lost, repeated or late."""

    def __init__(self, directory: PoolDirectory) -> None:
        self.name = ""  # The site's, as its token has it. Empty without an upstream.
        self.key = Ed25519PrivateKey.from_private_bytes(directory.derive(b"site"))
        self.on_note: dict[str, Callable[[bytes], None]] = {}  # By topic.
        self.on_session: list[Callable[[], None]] = []  # Told of each new one, once it counts.
        self._directory = directory
        self._carrier: Carrier | None = None
        profile = messages.Profile("[]", {}, offline="it takes no jobs")
        self._core = core.Node(profile, orders.Inventory("", {}, {}, ()), Random())
        self._pacer = Pacer(self._tick)

    @property
    def is_joined(self) -> bool:
        return self._core.link.answered

    def send_note(self, topic: str, body: bytes) -> None:
        if self._carrier and self.is_joined:
            self._carrier.send(messages.Note(topic, body))

    def configure(self, settings: UpstreamSettings) -> None:
        if not settings.token:
            return
        token = read_token(path := self._directory.file(settings.token), "site")
        if token.fingerprint == self._directory.fingerprint():
            raise InputError("a pool cannot be its own upstream", where=path)
        self.name = token.name
        self._carrier = self._carrier or Carrier(token, self, self._arrive)
        self._carrier.token = token
        self._pacer.soon()

    def _arrive(self, arrival: Arrival) -> None:
        if isinstance(arrival, messages.Note):
            if listener := self.on_note.get(arrival.topic):
                listener(arrival.body)
        elif isinstance(arrival, Refused):
            log.error("the upstream refuses %s: %s", self.name, arrival.reason)
        elif isinstance(arrival, core.Event):
            was_joined = self.is_joined
            self._step(arrival)
            for greet in self.on_session if self.is_joined and not was_joined else ():
                greet()

    def _tick(self) -> int:
        self._step(core.Ticked(time.time()))
        return self._core.wake_at_ms()

    def _step(self, event: core.Event) -> None:
        for effect in self._core.step(event, boot_ms()):
            if self._carrier and isinstance(effect, core.Register):
                self._carrier.register(effect.tries)
            elif self._carrier and isinstance(effect, messages.ToManager):
                self._carrier.send(effect)
        self._pacer.soon()
