"""Trees of directories, on links that lose, repeat and delay, with restarts and cuts."""

import zlib
from heapq import heappop, heappush
from itertools import count
from random import Random

import msgspec
import pytest

from qyard.classad import Ad, parse_expr
from qyard.gazetteer import section as sections
from qyard.gazetteer.herald import Herald
from qyard.gazetteer.holdings import Holdings
from qyard.gazetteer.limits import MAX_BULLETIN_BYTES, MAX_DEPTH, MAX_SITES, Limits
from qyard.gazetteer.packing import pack, unpack
from qyard.model.bulletins import Bulletin, BulletinReceipt, Change, Cursor, Update

STEP_MS = 50


def ad(name, **more):
    return Ad({"Name": name, "Kind": "x", **more})


def content(section):
    return {key: entry.ad for key, entry in section.entries.items()}


class Pool:
    """Each has a clock of its own."""

    def __init__(self, world, name, above=None):
        self.world, self.name, self.above = world, name, above
        self.skew_ms = world.rng.randrange(10**9)
        self.holdings = Holdings(world.rng, self.now_ms)
        self.is_cut, self.sent_bytes = False, 0
        self.history = {}  # By epoch and version: the content, and when it ceased to be current.
        self.reconnect()
        world.pools.append(self)

    @property
    def now_ms(self):
        return self.world.now_ms + self.skew_ms

    def reconnect(self):
        self.session = next(self.world.serials)
        self.herald = Herald(self.holdings, self.world.batch_bytes)

    def write(self, name, new):
        self.holdings.own.write(f"x {name}", new)

    def restart(self, keeps_cache):
        old, self.holdings = self.holdings, Holdings(self.world.rng, self.now_ms)
        for key, entry in old.own.entries.items():
            self.holdings.own.write(key, entry.ad)
        for path, section in old.sections():
            if path and keeps_cache and section.version == section.exact:
                self.holdings.restore(path, section)
        for pool in self.world.pools:
            if self in (pool, pool.above):
                pool.reconnect()

    def tick(self):
        own = self.holdings.own
        own.vouched_ms = self.now_ms
        self.history.setdefault((own.epoch, own.version), [content(own), 0])[1] = self.world.now_ms
        if self.above and (bulletin := self.herald.speak(self.now_ms)):
            self.sent_bytes += len(bulletin.updates)
            self._carry(bulletin, Bulletin, self._arrive)

    def _arrive(self, bulletin):
        above = self.above
        is_time_up = lambda: self.world.is_faulty and self.world.rng.random() < 0.05  # noqa: E731
        receipt = above.holdings.hear(self.name, self.session, bulletin, above.now_ms, is_time_up)
        self.world.refusals += receipt.refusals.values()
        self._carry(receipt, BulletinReceipt, lambda one: self.herald.hear(one, self.now_ms))

    def _carry(self, message, kind, deliver):
        session, world = self.session, self.world
        message = msgspec.msgpack.decode(msgspec.msgpack.encode(message), type=kind)
        for delay_ms in () if self.is_cut else world.delays():
            arrive = lambda: self.session == session and deliver(message)  # noqa: E731
            heappush(world.queue, (world.now_ms + delay_ms, next(world.serials), arrive))

    def below(self):
        for pool in self.world.pools:
            if pool.above is self:
                yield pool.name, pool
                yield from ((f"{pool.name}/{path}", one) for path, one in pool.below())

    def view(self):
        return {path: content(one) for path, one in self.holdings.sections() if path}


class World:
    def __init__(self, seed=0, batch_bytes=192 << 10):
        self.rng, self.batch_bytes, self.serials = Random(seed), batch_bytes, count(1)
        self.now_ms, self.queue, self.pools, self.refusals = 0, [], [], []
        self.is_faulty = False

    def chain(self, *names):
        for name in names:
            Pool(self, name, self.pools[-1] if self.pools else None)
        return self.pools[-len(names) :]

    def delays(self):
        if not self.is_faulty:
            return [1]
        copies = self.rng.choice((0, 1, 1, 1, 1, 2, 3))
        return [self.rng.choice((1, 1, 1, 60, 400, 3_000)) for _ in range(copies)]

    def run(self, span_ms):
        for _ in range(span_ms // STEP_MS):
            self.now_ms += STEP_MS
            while self.queue and self.queue[0][0] <= self.now_ms:
                heappop(self.queue)[2]()
            for pool in self.pools:
                pool.tick()


def meddle(rng, pool):
    name = f"e{rng.randrange(12)}"
    old, roll = pool.holdings.own.entries.get(f"x {name}"), rng.random()
    if roll < 0.25:
        pool.write(name, None)
    elif roll < 0.8 and old:
        new = rng.choice((0, 1, True, 1.0, "1", parse_expr("A + 1"), [1], {"In": 1}))
        pool.write(name, old.ad.overlay({rng.choice("ABC"): new}))
    else:
        pool.write(name, ad(name, **dict.fromkeys(rng.sample("ABC", rng.randrange(4)), 7)))


@pytest.mark.parametrize("seed", range(45))
def test_views_are_true_to_their_ages_and_heal(seed, monkeypatch):
    monkeypatch.setattr(sections, "MAX_TOMBSTONES", 0 if seed % 2 else 1_000)
    world = World(seed, batch_bytes=150 if seed % 3 else 10_000)
    rng, (top, a, *_) = world.rng, world.chain("top", "a", "b", "c")
    Pool(world, "d", a)
    world.is_faulty, shown = True, {pool: set() for pool in world.pools}
    for _ in range(400):
        pool = rng.choice(world.pools)
        for _ in range(rng.choice((0, 0, 1, 1, 8))):
            meddle(rng, pool)
        if (roll := rng.random()) < 0.01:
            pool.restart(keeps_cache=rng.random() < 0.7)
            shown[pool] = set()
        elif roll < 0.02:
            pool.reconnect()
        elif roll < 0.2:
            pool.is_cut = rng.random() < 0.15
        world.run(STEP_MS)
        for pool in world.pools:
            held = dict(pool.holdings.sections())
            assert shown[pool] <= held.keys(), "a site has vanished"
            shown[pool] = set(held)
            for path, origin in pool.below():
                if section := held.get(path):
                    truth, current_until_ms = origin.history[section.epoch, section.exact]
                    assert section.vouched_ms - pool.skew_ms <= current_until_ms, "too young"
                    assert section.version > section.exact or content(section) == truth

    world.is_faulty = False
    for pool in world.pools:
        pool.is_cut = False
    world.run(25_000)
    assert not world.refusals
    assert top.view() == {path: content(one.holdings.own) for path, one in top.below()}
    for path, origin in top.below():
        section = dict(top.holdings.sections())[path]
        assert top.now_ms - section.vouched_ms < 5_000
        assert size(section) == size(origin.holdings.own)


def size(section):
    return {key: entry.size for key, entry in section.entries.items()}


@pytest.fixture
def filled():
    world = World()
    top, middle, site = world.chain("top", "middle", "site")
    for n in range(500):
        site.write(n, ad(str(n), Free=0, Noise=world.rng.randbytes(200).hex()))
    world.run(1_000)
    assert len(top.view()["middle/site"]) == 500 and middle.sent_bytes > 100_000
    middle.sent_bytes = site.sent_bytes = 0
    return world, top, middle, site


def test_only_the_attributes_that_changed_travel_and_churn_is_merged(filled):
    world, top, middle, site = filled
    for free in range(1, 2_001):
        site.write(
            free % 20, site.holdings.own.entries[f"x {free % 20}"].ad.overlay({"Free": free})
        )
    world.run(300)
    assert top.view()["middle/site"]["x 0"]["Free"] == 2_000
    assert site.sent_bytes < 600 and middle.sent_bytes < 600


def test_restarts_above_a_site_do_not_make_it_send_everything_again(filled):
    world, top, middle, site = filled
    top.restart(keeps_cache=True)
    middle.restart(keeps_cache=True)
    site.write(7, None)
    world.run(1_000)
    assert site.sent_bytes < 2_000
    middle.restart(keeps_cache=False)
    world.run(1_000)
    assert middle.sent_bytes < 2_000 and len(top.view()["middle/site"]) == 499


def test_a_silent_site_ages_and_then_goes(filled):
    world, top, _, site = filled
    site.is_cut, top.holdings.limits = True, Limits(keep_silent_ms=20_000)
    world.run(15_000)
    top.holdings.expire(top.now_ms)
    assert 15_000 <= top.now_ms - dict(top.holdings.sections())["middle/site"].vouched_ms < 17_500
    world.run(6_000)
    top.holdings.expire(top.now_ms)
    assert top.view().keys() == {"middle"}
    site.is_cut = False
    world.run(6_000)
    assert len(top.view()["middle/site"]) == 500


@pytest.mark.parametrize(
    ("limits", "word"),
    [(Limits(max_entries=510), "max_entries"), (Limits(max_bytes=340_000), "max_size")],
)
def test_a_site_past_a_limit_is_held_to_it_until_it_shrinks(filled, limits, word):
    world, top, middle, site = filled
    top.holdings.limits = limits
    for n in range(500, 600):
        site.write(n, ad(str(n), Noise="x" * 400))
    middle.write("own", ad("own"))
    world.run(4_000)
    assert 500 <= len(top.view()["middle/site"]) < 550 and "x own" in top.view()["middle"]
    assert 0 < len(world.refusals) < 5 and all(word in why for why in world.refusals)
    for n in range(200):
        site.write(n, None)
    world.run(10_000)
    assert top.view()["middle/site"] == content(site.holdings.own)


def test_a_circle_of_links_and_a_chain_too_long_end():
    world = World()
    a, b = world.chain("a", "b")
    a.above = b
    world.run(2_000)
    assert (a.view().keys(), b.view().keys()) == ({"b"}, {"a"})
    world = World()
    top, *_ = world.chain(*map(str, range(MAX_DEPTH + 2)))
    world.run(3_000)
    assert len(top.view()) == MAX_DEPTH


def tell(holdings, body, key="x a", path="", is_patch=False):
    changes = (Change(key, 1, body, is_patch),)
    update = Update(path, Cursor(5, 1, 1), 0, 1 << 60, Cursor(5), 1, changes)
    return holdings.hear("site", 1, Bulletin(1, pack([update])), 1_000)


FIT = b'{"Name":"a","Kind":"x"}'


@pytest.mark.parametrize(
    "told",
    [
        {"body": b"{"},
        {"body": b'{"Kind":"x"}'},
        {"body": b'{"Name":"a","Kind":"site"}'},
        {"body": b'{"Name":"a","Kind":"site"}', "key": "site a"},
        {"body": b'{"Name":"a","Kind":"x","sITE":"other"}'},
        {"body": b'{"Name":"a","Kind":"x","A":"/Expr(1 +)/"}'},
        {"body": b'{"Name":"%b","Kind":"x"}' % (b"a" * 70_000)},
        {"body": FIT, "key": "x " + "a" * 1_000},
        {"body": FIT, "is_patch": True},
        *({"body": FIT, "path": path} for path in ("../other", "/other", "a//b", "a\x1b", "a\n")),
    ],
    ids=lambda told: str(told)[:70],
)
def test_what_is_unfit_is_refused_and_not_shown(told):
    holdings = Holdings(Random(0), 0)
    assert tell(holdings, **told).refusals
    assert [path for path, _ in holdings.sections()] == [""]


def test_a_site_speaks_only_beneath_its_name_and_not_from_the_future():
    holdings = Holdings(Random(0), 0)
    tell(holdings, FIT, path="other")
    assert [(path, one.vouched_ms) for path, one in holdings.sections()][1:] == [
        ("site/other", 1_000)
    ]


def test_one_link_carries_only_so_many_sites_and_bytes():
    holdings, refused = Holdings(Random(0), 0), 0
    for number in (1, 2):
        updates = [Update(f"s{number}.{n}", Cursor(5), 0, 0) for n in range(MAX_SITES - 10)]
        refused += len(holdings.hear("site", 1, Bulletin(number, pack(updates)), 0).refusals)
    assert refused == MAX_SITES - 20
    assert tell(holdings, b" " * MAX_BULLETIN_BYTES) is None


@pytest.mark.parametrize("seed", range(20))
def test_damaged_bulletins_raise_nothing(seed):
    rng, holdings = Random(seed), Holdings(Random(0), 0)
    changes = (Change("x a", 1, FIT), Change("x a", 2, b'{"Name":"b"}', True), Change("x a", 3))
    whole = msgspec.msgpack.encode([Update("a", Cursor(5, 3, 3), 0, 0, Cursor(5), 3, changes)])
    assert unpack(zlib.compress(whole))
    for number in range(100):
        data = bytearray(whole)
        data[rng.randrange(len(data))] = rng.randrange(256)
        holdings.hear(str(number), 1, Bulletin(1, zlib.compress(data)), 0)
    for _, section in holdings.sections():
        assert all(isinstance(entry.ad["Name"], str) for entry in section.entries.values())
