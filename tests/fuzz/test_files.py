"""Settings, cgroup files, tokens and ClassAds: each is read, or refused with our own error."""

import contextlib
import json
import math
from collections import Counter

import pytest

from qyard import classad
from qyard.cgroups import patterns, reading, resolving, writing
from qyard.cgroups.settings import Settings
from qyard.host.config_file import read_config
from qyard.manager.settings import TEMPLATE, ManagerSettings
from qyard.model.batch_system import BatchSystem
from qyard.model.errors import InputError
from qyard.node.settings import NodeSettings
from qyard.wire import pins, tokens
from tests.fuzz.nonsense import SCALE, VALUES, WORDS, Nonsense

SEEDS = pytest.mark.parametrize("seed", range(SCALE))
UNITS = ["1s", "0s", "1e999s", "nan", "inf", "10G", "-1G", "99999999999P", "1:2:3", "SIGKILL", "@"]
PIECES = [
    word.encode() for word in (*WORDS, *"[]{}\"'\\=,;:#\n\r", "\\u", "\\ud800", "/*", "\ufeff")
]
PIECES += [b"\xff\xfe", b"\xc3", b"[" * 3_000, b'{"a":' * 3_000, b"1979-05-27T07:32:00Z", b"NaN"]
AD = """[a = 1; b = "x\\n"; 'c d' = {1.5e3, [e = a ?: 2], undefined}; f = a > 1 ? b[0] : c.e;
g = regexp("^(a|b)+$", b, "i") && MY.a =?= TARGET.a; h = absTime("2020-01-02T03:04:05Z")]"""


def toml(value):
    if isinstance(value, dict):
        pairs = (f"{toml(str(k))} = {toml(v)}" for k, v in value.items() if v is not None)
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(toml(one) for one in value if one is not None) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return json.dumps(value, ensure_ascii=False)


@contextlib.contextmanager
def counting(tally, error, given):
    try:
        yield
        tally["read"] += 1
    except error:
        tally["refused"] += 1
    except Exception as unexpected:
        unexpected.add_note(repr(given)[:2_000])
        raise


@SEEDS
@pytest.mark.parametrize("kind", [ManagerSettings, NodeSettings, BatchSystem])
def test_settings(tmp_path, kind, seed):
    rng, path, tally = Nonsense(seed, is_json=True), tmp_path / "settings.toml", Counter()
    rng.words, template = UNITS, TEMPLATE.format(listen="127.0.0.1:0", port=1).encode()
    for number in range(500):
        table = rng.spoil({}, kind).items()
        data = "".join(f"{k} = {toml(v)}\n" for k, v in table if v is not None).encode()
        if number % 4 == 0:
            data = rng.garble(rng.choice([data, template.replace(b"\n# [", b"\n[")]), PIECES)
        path.write_bytes(data)
        with counting(tally, InputError, data):
            settings = read_config(str(path), kind)
            assert kind is not ManagerSettings or settings.rules.lease_ms < 1 << 44
    assert min(tally["read"], tally["refused"]) > 20, tally


@SEEDS
def test_cgroup_files(seed):
    rng, tally = Nonsense(seed), Counter()
    whole = json.dumps(writing.to_document(Settings()), indent=1).encode()
    lines = whole.split(b"\n")
    for _ in range(150):
        place = rng.randrange(len(lines))
        value = json.dumps(rng.choice([rng.invent(int | float | str | list[str]), *UNITS])).encode()
        changed = (
            lines[place].partition(b":")[0] + b":" + value + b"," * lines[place].endswith(b",")
        )
        data = b"\n".join([*lines[:place], changed, *lines[place + 1 :]])
        data = rng.garble(whole, PIECES) if rng.random() < 0.4 else data
        with counting(tally, InputError, changed):
            config = reading.read_config(data.decode(errors="surrogateescape"), "site.json")
            resolving.resolve(config, patterns.Machine("a1", "fat"))
    assert min(tally["read"], tally["refused"]) > 5, tally


@SEEDS
def test_tokens_and_pins(tmp_path, seed):
    rng, tally, path = Nonsense(seed, is_json=True), Counter(), tmp_path / "token"
    token = tokens.Token("node", [("127.0.0.1", 1)], bytes(8), *[bytes(32)] * 3)
    pin = pins.format_pin(token.addresses, token.fingerprint).encode()
    for _ in range(1_000):
        spoilt = tokens.Token(token_id=bytes(8), key=bytes(32), **_terms(rng))
        data = rng.choice([str(spoilt).encode(), rng.garble(str(token).encode(), PIECES)])
        path.write_bytes(data)
        with counting(tally, InputError, data):
            assert tokens.read_token(str(path), "node").addresses[0]
        with counting(tally, InputError, data := rng.garble(pin, PIECES)):
            assert len(pins.parse_pin(data.decode(errors="surrogateescape"))[1]) in (0, 32)
    assert min(tally["read"], tally["refused"]) > 10, tally


def _terms(rng):
    """They get a true checksum, and so pass the first check."""
    addresses = [(rng.choice(["a", "::1", *WORDS]), rng.invent(int))][: rng.randrange(4)]
    kind = rng.choice(["node", rng.invent(str | list[int])])
    return {
        "kind": kind,
        "addresses": addresses,
        "manager_key": bytes(32),
        "fingerprint": bytes(32),
    }


@SEEDS
@pytest.mark.parametrize("form", ["bracketed", "long", "json"])
def test_classads(form, seed):
    rng, tally = Nonsense(seed), Counter()
    writers = {"bracketed": str, "long": classad.to_long}
    write = writers.get(form, lambda ad: json.dumps(classad.to_json(ad)))
    sample = write(classad.parse_ad(AD)).encode()
    for _ in range(600):
        source = rng.choice([sample, sample, write(classad.parse_ad(rng.ad())).encode()])
        data = rng.garble(source, rng.choice([PIECES, [one.encode() for one in VALUES]]))
        ads = []
        with counting(tally, classad.ParseError, data):
            ads = list(classad.parse_ads(data.decode(errors="surrogateescape")))
        with counting(Counter(), (), data):
            for ad in ads:
                classad.match([ad], [ad])
                for value in ad.values():
                    if isinstance(value, classad.Expr):
                        classad.evaluate(value, ad, ad)
                json.dumps(classad.to_json(ad), allow_nan=False)
                assert len(classad.parse_ad(str(ad))) == len(ad)
    assert min(tally["read"], tally["refused"]) > 40, tally
