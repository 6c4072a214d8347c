"""A site's session with its upstream pool: the shell around the site's core."""

import logging
import time
from collections.abc import Callable, Iterable
from functools import partial
from random import Random

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from qyard.host import layout
from qyard.host.clock import boot_ms
from qyard.host.keeper import boot
from qyard.host.logs import about
from qyard.host.loop import crash
from qyard.host.pacer import Pacer
from qyard.hosting import guests, site
from qyard.hosting.terms import Hospitality
from qyard.manager.directory import PoolDirectory
from qyard.manager.engine import Engine
from qyard.manager.settings import ManagerSettings
from qyard.manager.site.lobby import Lobby
from qyard.manager.store import Store
from qyard.model import messages
from qyard.model.errors import InputError
from qyard.model.history import Cause
from qyard.model.orders import FOREVER_MS
from qyard.model.ranges import RangeSet
from qyard.model.records import GuestRecord, TenureRecord
from qyard.model.states import Action
from qyard.scheduling import manager
from qyard.scheduling.effects import Send
from qyard.uplink.carrier import Arrival, Carrier, Refused
from qyard.volunteering import node
from qyard.wire.addresses import format_address
from qyard.wire.tokens import Token, read_token

MARK_BYTES = 8
_NO_TENURE = TenureRecord("", 0, 0, ())

log = logging.getLogger(__name__)


class Upstream:
    """Notes are messages like any other: each may be lost, repeated or late."""

    def __init__(
        self, directory: PoolDirectory, engine: Engine, store: Store, settings: ManagerSettings
    ) -> None:
        self.name = ""  # The site's, as its token has it. Empty without an upstream.
        self.key = Ed25519PrivateKey.from_private_bytes(directory.derive(b"site"))
        self.on_note: dict[str, Callable[[bytes], None]] = {}  # By topic.
        self.on_session: list[Callable[[], None]] = []  # Told of each new one, once it counts.
        self.lobby: Lobby
        self._directory, self._engine, self._boot = directory, engine, boot().decode()
        self._carrier: Carrier | None = None
        self._terms = Hospitality(mark=directory.fingerprint()[:MARK_BYTES].hex())
        self._greetings, self._refusal = 0, ""
        tenure, stored = store.tenure() or _NO_TENURE, store.guests()
        if (token := self._token(settings)) and _mark(token) != tenure.upstream:
            self._drop(stored)
            tenure, stored = _NO_TENURE, []
        self._upstream_mark = tenure.upstream
        until_ms = tenure.until_ms
        if has_rebooted := tenure.boot != self._boot:
            until_ms = max(0, boot_ms() + int(1000 * (tenure.until_s - time.time())))
        self._stored: tuple[int | None, tuple[str, ...]] = (until_ms, tenure.sites)
        past = (stored, until_ms, tenure.sites)
        self.core = site.Site(engine.core, self._terms, *past, Random())
        self.core.guests.is_lease_guessed = has_rebooted and until_ms > 0
        self._pacer = Pacer(self._tick)

    @property
    def is_joined(self) -> bool:
        return self.core.link.answered

    def send_note(self, topic: str, body: bytes) -> None:
        if self.is_joined:
            self.send(messages.Note(topic, body))

    def send(self, message: messages.Upstream) -> None:
        if self._carrier:
            self._carrier.send(message)

    def configure(self, settings: ManagerSettings) -> None:
        """Without a token, the guests that it has are still seen to their end."""
        wishes, access = settings.upstream, settings.access
        terms = replace(self._terms, closed="it takes no more guests")
        if token := self._token(settings):
            if (mark := _mark(token)) != self._upstream_mark and self.core.phases:
                fix = "leave the token out until they have ended, or restart qm, which drops them"
                raise InputError(f"it still has guests of another upstream; {fix}")
            self._upstream_mark = mark
            if not wishes.users:
                log.warning("no guest can run, since [upstream] maps no users")
            self.name, barred = token.name, frozenset((*access.admins, *access.banned))
            terms = Hospitality(
                self.name, terms.mark, mark, str(wishes.policy), wishes.users, barred
            )
            if self._carrier is None:
                self._carrier = Carrier(token, self, self._arrive)
                self.lobby.open(self._carrier, self._directory.file(layout.OUTPUT))
            was_other, self._carrier.token = self._carrier.token.id != token.id, token
            if was_other:
                self.step(node.Disowned(names_session=True))
        if self._carrier or self.core.guests.by_serial:
            self._engine.on_step = lambda event, effects: self.step(site.Observed(event, effects))
            self._terms = terms
            self.step(terms)

    def step(self, event: site.Event) -> None:
        try:
            deeds = self.core.advance(event, boot_ms())
        except Exception as error:
            crash(error)
        self._store_tenure()
        for deed in deeds:
            self._perform(deed)
        self._pacer.soon()

    def _token(self, settings: ManagerSettings) -> Token | None:
        if not settings.upstream.token:
            return None
        token = read_token(path := self._directory.file(settings.upstream.token), "site")
        if _mark(token) == self._terms.mark:
            raise InputError("a pool cannot be its own upstream", where=path)
        return token

    def _drop(self, stored: Iterable[GuestRecord]) -> None:
        """Another upstream would take them for its own, which have the same serials."""
        cause = Cause("its site has joined another upstream")
        for guest in stored:
            if cluster := self._engine.core.jobs.clusters.get(guest.cluster):
                own = RangeSet.span(0, 1)
                self._engine.step(manager.Commanded(cluster, Action.CANCEL, own, cause=cause))
            self._engine.save(GuestRecord(guest.serial))

    def _arrive(self, arrival: Arrival) -> None:
        match arrival:
            case messages.Note(topic, body) if topic in self.on_note:
                self.on_note[topic](body)
            case messages.TailRequest():
                self.lobby.tail(arrival)
            case messages.OutputStored():
                self.lobby.files.outputs.answer(arrival)
            case Refused(reason) if reason != self._refusal:
                log.error("the upstream refuses %s: %s", self.name, reason)
                self._refusal = reason
                self.step(site.Expelled(f"its site was refused, since {reason}"))
            case _ if isinstance(arrival, node.Event):
                was_joined = self.is_joined
                self.step(arrival)
                if self.is_joined and not was_joined:
                    self._refusal = ""
                    for greet in self.on_session:
                        greet()

    def _tick(self) -> int:
        now_ms = boot_ms()
        for _ in range(2):  # The pool's core may have answered what the first round asked of it.
            self.step(node.Ticked(time.time()))
        if self._carrier is None and not self.core.busy:
            return FOREVER_MS
        return max(now_ms, self.core.wake_at_ms())

    def _perform(self, deed: site.Effect) -> None:
        engine = self._engine
        match deed:
            case GuestRecord():
                engine.save(deed)
            case guests.Fetch(serial, record):
                self.lobby.fetch(serial, record)
            case guests.Discard(result) if result.has_files:
                self._when_durable(partial(self.lobby.files.discard, result))
            case node.Upload(result):
                self.lobby.upload(result)
            case node.Register(tries) if self._carrier:
                self._register(self._carrier, tries)
            case Send():
                engine.to_nodes(deed)
            case manager.Submitted(cluster):
                engine.step(manager.Submitted(self.lobby.catalog.note(cluster)))
            case _ if isinstance(deed, manager.Event):
                engine.step(deed)
            case _ if isinstance(deed, messages.ToManager):
                self._when_durable(partial(self._send_within, self._greetings, deed))

    def _when_durable(self, action: Callable[[], None]) -> None:
        self._engine.journal.then(action)
        self._engine.tick_soon()

    def _send_within(self, greetings: int, message: messages.ToManager) -> None:
        if greetings == self._greetings:  # Otherwise it was meant for an earlier session.
            self.send(message)

    def _register(self, carrier: Carrier, tries: int) -> None:
        if tries > 4 and tries.bit_count() == 1 and not self._refusal:
            log.warning(
                "no answer from %s; still trying",
                format_address(carrier.address),
                extra=about("no_answer"),
            )
        self._greetings += 1
        carrier.register(tries)

    def _store_tenure(self) -> None:
        """Only while there are guests. Any new one is committed together with it."""
        until_ms, sites = now = self.core.guests.lease_until_ms, self.core.sites
        is_known = not self.core.guests.is_lease_guessed
        if now != self._stored and self.core.guests.by_cluster and is_known:
            self._stored, until_ms = now, until_ms or 0
            until_s = time.time() + (until_ms - boot_ms()) / 1000
            self._engine.save(
                TenureRecord(self._boot, until_ms, until_s, sites, self._upstream_mark)
            )


def _mark(token: Token) -> str:
    return token.fingerprint[:MARK_BYTES].hex()
