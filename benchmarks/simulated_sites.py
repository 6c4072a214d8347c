"""Many sites in one process. Each has its own sockets, session and herald, but no queue."""

import asyncio
import gc
import time
from multiprocessing.connection import Connection
from random import Random

import msgspec
import uvloop
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.grid_entries import as_ad, entries_of
from qyard.gazetteer.entries import SITE, SUMMARY, key_of
from qyard.gazetteer.herald import Herald
from qyard.gazetteer.holdings import Holdings
from qyard.host.clock import boot_ms
from qyard.host.pacer import Pacer
from qyard.manager.gazetteer.service import VOUCH_PERIOD_S
from qyard.model import messages, orders
from qyard.model.bulletins import TOPIC, BulletinReceipt
from qyard.uplink.carrier import Carrier
from qyard.volunteering import node
from qyard.wire.tokens import parse_token


class Site:
    def __init__(self, token: str) -> None:
        self._token, self._rng = parse_token(token), Random()
        self.name, self.key = self._token.name, Ed25519PrivateKey.generate()
        self._holdings = Holdings(self._rng, boot_ms())
        self._own, self._herald = self._holdings.own, Herald(self._holdings)
        for entry in entries_of(self.name):
            ad = as_ad(entry)
            self._own.write(SUMMARY if entry[0] == SITE else key_of(entry[0], ad["Name"]), ad)
        self._shares = [key for key in self._own.entries if key.startswith("share ")]
        self.changes_per_period = 2

    async def run(self) -> None:
        profile = messages.Profile("[]", {}, offline="it is simulated")
        self._node = node.Node(profile, orders.Inventory("", {}, {}, ()), self._rng)
        self._carrier, self._pacer = Carrier(self._token, self, self._arrive), Pacer(self._tick)
        self._pacer.soon()
        await asyncio.sleep(self._rng.uniform(0, VOUCH_PERIOD_S))
        while True:
            for key in self._rng.sample(self._shares, self.changes_per_period):
                self.change(key, {"GLUE2ComputingShareFreeSlots": self._rng.randrange(5_000)})
            await asyncio.sleep(VOUCH_PERIOD_S)

    async def flood(self) -> None:
        """A new attribute each time, so that whole entries have to be sent."""
        originals = {key: entry.ad for key, entry in self._own.entries.items() if key}
        while True:
            for key, ad in originals.items():
                self._own.write(key, ad.overlay({f"Noise{self._own.version % 7}": 1}))
            self._pacer.soon()
            await asyncio.sleep(0.05)

    def change(self, key: str, attributes: dict[str, object]) -> None:
        self._own.write(key, self._own.entries[key].ad.overlay(attributes))
        self._own.vouched_ms = boot_ms()
        self._pacer.soon()

    def _arrive(self, arrival: object) -> None:
        if isinstance(arrival, messages.Note):
            self._herald.hear(msgspec.msgpack.decode(arrival.body, type=BulletinReceipt), boot_ms())
        elif isinstance(arrival, node.Event):
            if isinstance(arrival, node.Welcomed):
                self._herald = Herald(self._holdings)
            self._step(arrival)
        self._pacer.soon()

    def _tick(self) -> int:
        self._step(node.Ticked(time.time()))
        times = [self._node.wake_at_ms()]
        if self._node.link.answered:
            if bulletin := self._herald.speak(boot_ms()):
                self._carrier.send(messages.Note(TOPIC, msgspec.msgpack.encode(bulletin)))
            times.append(self._herald.wake_at_ms(boot_ms()))
        return min(filter(None, times))

    def _step(self, event: node.Event) -> None:
        for effect in self._node.step(event, boot_ms()):
            if isinstance(effect, node.Register):
                self._carrier.register(effect.tries)
            elif isinstance(effect, messages.ToManager):
                self._carrier.send(effect)


def serve(tokens: list[str], orders_from: Connection) -> None:
    """Says when it is ready, and joins when told. Then it obeys ("mark", N, VALUE) or "flood"."""
    sites = [Site(token) for token in tokens]
    gc.freeze()
    orders_from.send("ready")
    orders_from.recv()

    async def obey() -> None:
        async with asyncio.TaskGroup() as group:
            for site in sites:
                group.create_task(site.run())
            while order := await asyncio.to_thread(orders_from.recv):
                if order == "flood":
                    group.create_task(sites[0].flood())
                else:
                    sites[order[1]].change(SUMMARY, {"Mark": order[2]})

    uvloop.run(obey())
