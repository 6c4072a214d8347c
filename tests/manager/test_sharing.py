"""Submissions that share their tables must stay what was submitted, and cost little."""

import tracemalloc

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import json, msgpack

from qyard.model import sharing
from qyard.model.spec import JobSpec, Part, Submission
from qyard.model.variants import Variant, encode

NAMES = [f"N{number}" for number in range(12)]


def submission(table):
    job = JobSpec(("x",), "/", attrs=table, env=table, requests={"cpus": len(table) or 1})
    return json.decode(json.encode(Submission((Part(job),), "h", table)), type=Submission)


@st.composite
def tables(draw):
    names = draw(st.sampled_from([NAMES, NAMES[::-1], NAMES[:2], []]))
    changes = draw(st.dictionaries(st.sampled_from(NAMES), st.sampled_from(["", "b", "c" * 99])))
    return {name: changes.get(name, "a") for name in names}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(tables(), max_size=8))
def test_what_is_shared_reads_and_is_written_as_it_was_submitted(some):
    known = sharing.Sharing()
    shared = [known.submission(submission(table), "ann") for table in some]
    for table, one in zip(some, shared, strict=True):
        assert encode(one) == msgpack.encode(submission(table))
        assert [*one.environment.items()] == [(name, one.environment[name]) for name in table]
        assert one == submission(table)


def test_a_table_with_one_new_value_costs_a_fraction_of_its_size():
    usual, known = {f"NAME{n}": f"value {n}" for n in range(100)}, sharing.Sharing()
    job = JobSpec(("x",), "/")
    given = [Submission((Part(job),), "h", usual | {"NAME7": str(n)}) for n in range(200)]
    tracemalloc.start()
    try:
        kept = [known.submission(one, "ann") for one in given]
        size, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert isinstance(kept[-1].environment, Variant)
    assert size / len(kept) < 1_000
