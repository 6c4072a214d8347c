import contextlib

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qyard.formats.condor.language.words import quote_words
from qyard.formats.items import parse_array, read_lines, read_rows
from qyard.model.errors import InputError
from qyard.model.spec import Submission
from qyard.model.validation import decode_submission
from tests.formats.jobs import CLUSTER, read, spelt_out

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def made_of(pieces, **sizes):
    return st.lists(st.sampled_from(pieces.split("|")), **sizes).map("".join)


VALUES = made_of(
    "$(|)|(|$(Process)|$(Cluster)|$(a)|$(Item)|$ENV(|a|:|\"|'| |,|=|;|1|-|G|*|\\|é| in | from |\n|."
    "|1e999|\x01(|\x1f",
    max_size=7,
)
STARTS = made_of(
    "queue |a=|args=|env=|getenv=|request_memory=|request_=|+A=|MY.=|hold=|batch_name=|iwd="
    "|executable=|transfer_executable=|universe=|queue a from (|queue 2 a,b in ",
    min_size=1,
    max_size=1,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@seeded
@given(st.lists(st.tuples(STARTS, VALUES).map("".join), max_size=3))
def test_a_submit_file_is_refused_or_valid(folder, lines):
    try:
        file = read(folder, "\n".join(["executable=x", *lines, "queue 2"]))
    except InputError as error:
        assert error.where and "\0" not in str(error)
    else:
        decode_submission(msgspec.json.encode(Submission(file.parts)))


@seeded
@given(st.binary(max_size=20) | made_of('a|1|-|:|,|;|\t|"|\n|\r|sep=| |\0|é').map(str.encode))
def test_item_readers_raise_only_input_errors(folder, data):
    (folder / "items").write_bytes(data)
    for reader in (read_lines, read_rows):
        with contextlib.suppress(InputError):
            reader(str(folder / "items"))
    with contextlib.suppress(InputError):
        parse_array(data.decode("latin-1"))


@seeded
@given(st.lists(made_of("a| |\t|'|\"|\\|#|é|\xa0|;")))
def test_quoting_round_trips(folder, words):
    file = read(folder, f"executable = x\narguments = {quote_words(words)}\nqueue")
    assert list(file.parts[0].job.argv[1:]) == words


@seeded
@given(
    words=made_of("$(a)|$(b)|'$(b)'|$(b:d)|$(Process)|$(Step)|$(Row)|$(Cluster)| |x", max_size=6),
    memory=st.sampled_from(["64", "6$(a)", "6$(Process)", "6$(Step)"]),
    rows=st.lists(
        st.tuples(st.sampled_from("12"), st.sampled_from(["", "p", "q", "p q"])),
        min_size=1,
        max_size=4,
    ),
    repeat=st.integers(1, 2),
)
def test_folding_equals_one_statement_for_each_job(folder, words, memory, rows, repeat):
    head = f'executable = x\narguments = "{words}"\noutput = o{words}\nrequest_memory = {memory}\n'
    listed = "".join(f"{a} {b}\n" for a, b in rows)
    folded = read(folder, f"{head}queue {repeat} a,b from (\n{listed})")
    singly = "".join(
        f"a={a}\nb={b}\nRow={row}\nStep={step}\nProcess={row * repeat + step}\nqueue\n"
        for row, (a, b) in enumerate(rows)
        for step in range(repeat)
    )
    assert spelt_out(folded) == spelt_out(read(folder, f"{head}Cluster={CLUSTER}\n{singly}"))
