"""Users' text in a CSV, as a real spreadsheet reads it."""

import csv
import gzip
import io
import shutil
import subprocess
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from qyard.cli.tables import _inert, print_csv
from tests.data import need

FORMULAS = ["=1+1", "+1+1", "-1+A1", "@SUM(1)", " =1+1", "\t=1+1", "\n=1+1", "a;=1+1", "a\t=1+1"]


def cells_in_gnumeric(path):
    """Each as its text, and whether it is a formula."""
    command = ["ssconvert", "-I", "Gnumeric_stf:stf_csvtab", path, saved := f"{path}.gnumeric"]
    subprocess.run(command, check=True, capture_output=True, env={"HOME": str(path.parent)})
    with gzip.open(saved) as file:
        cells = ElementTree.parse(file).iterfind(".//{*}Cell")
        return [(cell.text, "ValueType" not in cell.attrib) for cell in cells]


def test_a_real_spreadsheet_finds_no_formula_and_keeps_numbers(tmp_path, capsys):
    need(shutil.which("ssconvert"), "Gnumeric")
    (bare := tmp_path / "bare.csv").write_text("a,b\n=1+1,2\n")
    assert ("=1+1", True) in cells_in_gnumeric(bare)
    print_csv(["=A1", "b", "c"], ({"a": text, "b": -2, "c": "x"} for text in FORMULAS))
    (ours := tmp_path / "ours.csv").write_text(capsys.readouterr().out)
    cells = cells_in_gnumeric(ours)
    assert cells.count(("-2", False)) == len(FORMULAS)
    assert not any(is_formula for _, is_formula in cells)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text('=+-@\uff1d;\t\r\n" a', max_size=8), st.sampled_from(",;\t"), st.booleans())
def test_no_cell_begins_like_a_formula_whichever_separator_is_assumed(text, separator, in_a_list):
    csv.writer(file := io.StringIO(newline="")).writerow(
        ["x", _inert([text] if in_a_list else text)]
    )
    file.seek(0)
    for row in csv.reader(file, delimiter=separator):
        assert not any(cell.lstrip().startswith(tuple("=+-@\uff1d")) for cell in row)
    assert _inert(text).replace("'", "") == text
