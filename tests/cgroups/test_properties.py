"""What holds for any file, on seeded random ones."""

import json
from random import Random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qyard.cgroups import syntax
from qyard.cgroups.entries import Source
from qyard.cgroups.settings import Settings
from qyard.cgroups.writing import to_document, to_text
from qyard.model.errors import InputError
from tests.cgroups.sites import resolved

# What each pattern means, written out so that the expectation shares no code with the product.
HOSTS = {"a1": {"a1"}, "a*": {"a1", "a2"}, "?2": {"a2", "b2"}, "[!a]*": {"b2"}, "c": set()}
VNTYPES = {"fat": {"fat"}, "*t": {"fat", "hot"}, "gpu": {"gpu"}}
VALUES = [
    *(True, False, None, 0, 1, 60, 2.5, 1e-7, 5_000, -1, 1e300, "", "off", "10%", "90s", "1.5GB"),
    *("/a b/é", "\ud800", "host in a*", "vntype not in: fat", "load_packed", "0-3,9", {}, []),
    *([1, "4-6"], ["a1"], ["c 1:* r", ["x/y", "mw", "*"]], [["x", "r", 2]], [None]),
]


def some(rng, meanings, name):
    """A few patterns, and whether they mean this name."""
    chosen = rng.sample(sorted(meanings), rng.randrange(3))
    return chosen, any(name in meanings[pattern] for pattern in chosen)


def random_switch(rng, host, vntype):
    subject, meanings, name = rng.choice([("host", HOSTS, host), ("vntype", VNTYPES, vntype)])
    (patterns, is_listed), negation = some(rng, meanings, name), rng.choice(["", "not "])
    keys = {"enabled": f"{subject} {negation}in: {', '.join(patterns)}"}
    keys["exclude_vntypes"], is_wrong_type = some(rng, VNTYPES, vntype)
    keys["exclude_hosts"], is_excluded = some(rng, HOSTS, host)
    keys["include_hosts"], is_included = some(rng, HOSTS, host)
    keys["run_only_on_hosts"], is_chosen = some(rng, HOSTS, host)
    is_on = (is_listed != bool(negation) and not (is_wrong_type or is_excluded)) or is_included
    shuffled = dict(rng.sample(sorted(keys.items()), len(keys)))
    return shuffled, is_on and (is_chosen or not keys["run_only_on_hosts"])


@pytest.mark.parametrize("seed", range(5))
def test_enabled_follows_the_specifications_formula(seed):
    rng = Random(seed)
    for _ in range(100):
        host, vntype = rng.choice(["a1", "a2", "b2"]), rng.choice(["fat", "hot", "gpu", None])
        (top, is_top_on), (inner, is_on) = (random_switch(rng, host, vntype) for _ in range(2))
        found = resolved(top | {"cgroup": {"cpuset": inner}}, host, vntype).settings
        assert (found.enabled, found.cgroup.cpuset.enabled) == (is_top_on, is_top_on and is_on)


@pytest.mark.parametrize("seed", range(5))
def test_any_value_is_refused_by_name_or_reads_back_the_same(seed):
    rng, accepted = Random(seed), 0
    shape, document = to_document(Settings()), {"cgroup": {}}
    for _ in range(200):
        trial = json.loads(json.dumps(document))
        name = rng.choice([None, "cpu", "cpuset", "devices", "memory", "memsw", "pids"])
        place = trial["cgroup"].setdefault(name, {}) if name else trial
        key = rng.choice(sorted(shape["cgroup"][name] if name else shape.keys() - {"cgroup"}))
        place[key] = rng.choice(VALUES)
        try:
            first = resolved(trial, "a1", "fat")
        except InputError as error:
            assert f"{key}: " in error.cause
            continue
        document, accepted = trial, accepted + 1
        for text in (to_document(first.settings), to_text(first.settings, first.reasons)):
            assert resolved(text, "elsewhere").settings == first.settings
        for_qe = msgspec.json.encode(first.settings)
        assert msgspec.json.decode(for_qe, type=Settings) == first.settings
    assert accepted > 20


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_file_is_refused_with_a_line_or_is_read(seed):
    rng, refused = Random(seed), 0
    whole = json.dumps(to_document(Settings()), indent=1)
    for _ in range(100):
        at = rng.randrange(len(whole))
        noise = "".join(rng.choices("{}[]:,\"'\\/*#\n-1e\xa0\udc93\u201c", k=rng.randrange(3)))
        text = whole[:at] + noise + whole[at + rng.randrange(4) :]
        try:
            resolved(text)
        except InputError as error:
            refused += 1
            assert 1 <= int(error.where.removeprefix("site.json:")) <= text.count("\n") + 1
    assert 0 < refused < 100


def plain(entry):
    if isinstance(entry.value, tuple):
        return {member.keys[-1]: plain(member) for member in entry.value}
    return [*map(plain, entry.value)] if isinstance(entry.value, list) else entry.value


TEXT = st.text("ab \"'\\/*#,:{]\n\té\u201c\U0001f600", max_size=8)
SCALARS = st.none() | st.booleans() | st.integers(-(10**18), 10**18) | st.floats(-1e300, 1e300)
JSON = st.recursive(
    SCALARS | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=10
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(JSON, st.booleans(), st.sampled_from([None, 2]))
def test_proper_json_is_read_as_json_without_a_word(value, is_ascii, indent):
    source = Source("site.json")
    text = json.dumps({"key": value}, ensure_ascii=is_ascii, indent=indent)
    assert plain(syntax.parse(text, source)) == {"key": value}
    assert source.warnings() == ()
