"""However the files were saved, they give the clean files' jobs, or a line and a cause."""

import re

import pytest

from qyard.model.errors import InputError
from tests.formats.jobs import read, spelt_out

FILES = {
    "job.sub": """# résumé
executable = mes données/run é.sh
include : réglages communs.inc
if defined size
  request_memory = $(size)
else
  error : no size
endif
arguments @=end
"'$(name)' $(dose)
$INT(Process,%02d)"
@end
transfer_input_files = a b.txt, \\
  ü.txt
queue dose,name from mes données/items
queue from table mes données/table.csv
queue name in [1:] (
  x y
)
queue 1 name matching files *.inc
""",
    "réglages communs.inc": "size = 2g\ndose = 0\nshould_transfer_files = yes\n+Lab = 1\n",
    "mes données/items": "1, left arm\n2, Zoë\n",
    "mes données/table.csv": "name,dose\nright arm,3\nRené,4\n",
}
ARGUMENTS = [
    ["left arm", "1", "00"],
    ["Zoë", "2", "01"],
    ["right arm", "3", "02"],
    ["René", "4", "03"],
    ["y", "0", "04"],
    ["réglages communs.inc", "0", "05"],
]
_WORDS = r"\b(executable|include|if|defined|else|endif|queue|from|in|matching|files|2g|yes|size"
_WORDS += r"|request_memory|arguments|name|dose|Process|should_transfer_files|table(?= ))\b"
SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mark": lambda text: text.encode("utf-8-sig"),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "tabs": lambda text: re.sub(r" ([=:]) |^  ", r"\t\1\t", text, flags=re.MULTILINE).encode(),
    "tabs in queue": lambda text: re.sub(r"(queue|from|if|table) ", r"\1\t", text).encode(),
    "trailing blanks": lambda text: text.replace("\n", " \t \n").encode(),
    "indented": lambda text: (" " + text.replace("\n", "\n  ")).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "blank lines": lambda text: ("\n" + re.sub(r"(?<!\\)\n", "\n\n", text)).encode(),
    "capitals": lambda text: re.sub(_WORDS, lambda word: word[0].upper(), text).encode(),
}


def saved(folder, save=str.encode, **others):
    (folder / "mes données").mkdir(exist_ok=True)
    for name, text in FILES.items():
        (folder / name).write_bytes(save(text))
    if "table" in others:
        (folder / "mes données/table.csv").write_bytes(others["table"])
    return read(folder, save(FILES["job.sub"]))


def test_the_clean_files(tmp_path):
    file = saved(tmp_path)
    jobs = spelt_out(file)
    assert ([job.argv[1:] for job in jobs], file.warnings) == (ARGUMENTS, ())
    assert jobs[0].argv[0] == f"{tmp_path}/mes données/run é.sh"
    assert (jobs[0].requests["memory"], jobs[0].transfer.inputs) == (2048, ("a b.txt", "ü.txt"))


@pytest.mark.parametrize("saving", SAVINGS)
def test_the_same_jobs(tmp_path, saving):
    clean, file = saved(tmp_path), saved(tmp_path, SAVINGS[saving])
    assert (spelt_out(file), file.warnings) == (spelt_out(clean), ())


@pytest.mark.parametrize(
    "table",
    [
        "name;dose\r\nright arm;3\r\nRené;4\r\n;\r\n".encode("cp1252"),
        "name\tdose\r\nright arm\t3\r\nRené\t4\r\n\t\r\n".encode("utf-16"),
        '"name","dose"\n"right arm","3"\n"René","4"\n'.encode("utf-8-sig"),
        "sep=|\nname|dose\nright arm|3\nRené|4\n".encode(),
        ",,,\nName , Dose,,\nright arm , 3,,\n,,,\nRené,4,,\n".encode(),
    ],
)
def test_a_spreadsheets_table(tmp_path, table):
    assert [job.argv[1:] for job in spelt_out(saved(tmp_path, table=table))] == ARGUMENTS


@pytest.mark.parametrize(
    ("table", "line", "message"),
    [
        (b"Doses of 2030,\nname,dose\na,1\n", 1, "title above the header"),
        (b"name,Name\na,1\n", 1, "cannot name a column"),
        (b'name,dose\n\n"a,1\n', 3, "not valid CSV"),
        (b"PK\x03\x04", 1, "a spreadsheet or zip"),
    ],
)
def test_a_table_that_cannot_be_read(tmp_path, table, line, message):
    with pytest.raises(InputError, match=message) as caught:
        saved(tmp_path, table=table)
    assert caught.value.where == f"mes données/table.csv:{line}"


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("x;1\ny;2\n", "1: the values are not separated by commas"),
        ("sep=;\nx;1\n", "1: the values are not separated by commas"),
        ("a,b\nx,1\n", "1: this looks like a header"),
        ("x,1\nleft arm,2\n", "2: values are split at blanks and commas"),
        ("x\t1\nleft arm\t2\n", "2: values are split at blanks and commas"),
        ("left arm;1,5\nx;2\n", "1: values are split at blanks and commas"),
        ('x,1\ny,"2,5"\n', "2: quotes and final separators stay"),
        ("x,1,,\ny,2,,\n", "1: quotes and final separators stay"),
    ],
)
def test_a_spreadsheet_that_is_not_read_as_a_table_is_pointed_out(tmp_path, rows, said):
    (tmp_path / "i.csv").write_text(rows)
    try:
        (message,) = read(tmp_path, "executable = x\nqueue a,b from i.csv").warnings
    except InputError as error:
        message = str(error)
    assert message.startswith(f"i.csv:{said}") and "queue from table" in message


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("request_memory\xa0= 1G", "not ASCII"),
        ("arguments = \u201ca b\u201d", "curly quotes"),
        ("+A = \u201ca\u201d", "curly quotes"),
        ("request_memory = 1G # plenty", "line of its own"),
        ("queue 2 # twice", "line of its own"),
        ("if true # always\nendif", "line of its own"),
        ("request_memroy = 1024", "did you mean request_memory?"),
        ("request_memroy = 2GB", "did you mean request_memory?"),
        ("reqest_memory = 2GB", "did you mean request_memory?"),
        ("request memory = 2GB", "did you mean request_memory?"),
        ("request-memory = 2GB", "did you mean request_memory?"),
        ("request_gpu = 1", "did you mean request_gpus?"),
        ("output: a", "NAME = VALUE"),
    ],
)
def test_slips(tmp_path, line, message):
    try:
        (said,) = read(tmp_path, f"executable = x\n{line}\nqueue").warnings
    except InputError as error:
        said = str(error)
    assert said.startswith("job.sub:2: ") and message in said


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("request_memory = 1,024", "means 1 MiB; a comma"),
        ("request_memory = 2,5 GB", "means 2 MiB; a comma"),
        ("request_memory = 1.5", "write 1.5G"),
        ("output = out.txt  # the results", "a comment needs a line of its own"),
        ("arguments = a b # two of them", "a comment needs a line of its own"),
        ('initialdir = "my runs"', "quotes in initialdir are part of the path"),
    ],
)
def test_a_slip_that_is_legal_gets_a_warning(tmp_path, line, said):
    (warning,) = read(tmp_path, f"executable = x\n{line}\nqueue").warnings
    assert warning.startswith("job.sub:2: ") and said in warning
