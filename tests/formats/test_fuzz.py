"""Damaged submit files give valid jobs or one of our errors, with a place."""

import re
from random import Random

import msgspec
import pytest

from qyard.formats.submit_file import read_submit_file
from qyard.model.errors import InputError
from qyard.model.spec import Submission
from qyard.model.text import portable
from qyard.model.validation import decode_submission
from tests.formats.test_against_condor import FILES, REFUSED, SAME

# With no PATH, and no program in the directory, nothing that is made from these can run.
LINES = [line for line in (SAME + REFUSED).split("\n") if line and not re.search(r"\||comm", line)]
TOKENS = [
    *sorted(set(re.findall(r"\$\w*\(|\w+|\W", " ".join(LINES)))),
    *(
        "\n",
        "\r",
        "\t",
        "\x01(",
        "\x1f",
        "\xa0",
        "é",
        "\u0663",
        "\xb2",
        "\u0130",
        "\udce9",
        "\ufeff",
    ),
    *("$(Cluster)", "$(Process)", "$(Item)", "$$(", "$$([", "1e999", "9" * 30, "-1", "%", "'"),
]


def damaged(rng):
    text = " ; ".join(rng.sample(LINES, rng.randint(1, 2))).replace(" ; ", "\n")
    tokens = re.findall(r"\$\w*\(|\w+|\W", text)
    for _ in range(rng.randint(1, 4)):
        place = rng.randrange(len(tokens) + 1)
        tokens[place : place + rng.randrange(3)] = rng.choices(TOKENS, k=rng.randrange(3))
    return f"executable = x\n{''.join(tokens)}\nqueue 2"


@pytest.mark.parametrize("seed", range(10))
def test_only_our_errors_come_out(tmp_path, seed):
    for name in ("items", "table.csv", "bare.csv", "a.dat"):
        (tmp_path / name).write_text(FILES[name])
    rng, accepted = Random(seed), 0
    for _ in range(300):
        text = damaged(rng)
        (tmp_path / "job.sub").write_bytes(text.encode(errors="surrogateescape"))
        try:
            file = read_submit_file("job.sub", cwd=str(tmp_path), environ={"PATH": "/none"})
        except InputError as error:
            assert error.where and "\0" not in str(error) and "\\x00" not in str(error), text
            continue
        assert "\0" not in "".join(file.warnings), text
        if portable(text) == text and "://" not in text and "ransfer" not in text:
            decode_submission(msgspec.json.encode(Submission(file.parts)))
            accepted += 1
    assert accepted > 30


@pytest.mark.parametrize(
    "line",
    [
        "{}",
        "a{} = 1",
        "if {}",
        "if version {}",
        "include {}",
        "args = {}",
        "args = $INT(1,{})",
        "args = $Fddnx({})",
        "args = $CHOICE(0,{})",
        "args = $EVAL({})",
        "env = {}",
        "+A = {}",
        "transfer_output_remaps = {}",
        "queue {}",
        "queue in {}",
        "queue from table({}",
        "queue a,b from table (\n{}\n)",
        "queue a,b from (\n{}\n)",
    ],
)
def test_long_repetitive_lines_end(tmp_path, line):
    """Work that grew with the square of a line's length would not end within the tests' limit."""
    for piece in (" ", "$", "$(", "(", '"', "\\", "%", "0", " in", "[", ",", "$F", "/"):
        text = f"executable = x\n{line.format(piece * 100_000 + '!')}\nqueue"
        (tmp_path / "job.sub").write_text(text)
        try:
            assert read_submit_file("job.sub", cwd=str(tmp_path), environ={}).parts
        except InputError as error:
            assert error.where and len(str(error)) < 2_000
