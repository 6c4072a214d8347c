"""Other people's files, which are only ever parsed, and our own example, which is run."""

import json
import subprocess
import sys

import msgspec
import pytest

from qyard.formats.submit_file import read_submit_file
from qyard.model.errors import InputError
from qyard.model.spec import Submission
from qyard.model.validation import decode_submission
from tests.data import ROOT, shared_data
from tests.formats.jobs import spelt_out


def test_every_corpus_file_reads_or_is_refused_with_a_place():
    accepted = 0
    for path in filter(lambda path: path.is_file(), shared_data("htcondor").rglob("*")):
        if path.suffix == ".fragment":
            continue  # These may name commands to run.
        try:
            file = read_submit_file(path.name, cwd=str(path.parent), environ={})
        except InputError as error:
            assert error.where.startswith(f"{path.name}:") and error.fix
            assert ("a DAG" in error.cause) or path.suffix != ".dag"
        else:
            decode_submission(msgspec.json.encode(Submission(file.parts)))
            accepted += 1
    assert accepted >= 32


@pytest.mark.parametrize(("proc", "days"), [(3, 87.969), (11, 365.256), (15, 686.98)])
def test_the_example_finds_the_years_of_mercury_earth_and_mars(proc, days):
    folder = ROOT / "examples" / "sweep"
    file = read_submit_file("sweep.sub", cwd=str(folder), environ={"PATH": "/bin"})
    jobs = spelt_out(file)
    assert (file.warnings, len({job.stdout for job in jobs})) == ((), 32)
    assert all((folder / job.stdin).is_file() for job in jobs)
    planet = (folder / jobs[proc].stdin).read_bytes()
    output = subprocess.check_output([sys.executable, *jobs[proc].argv], input=planet)
    assert json.loads(output)["year_days"] == pytest.approx(days, rel=1e-4)
