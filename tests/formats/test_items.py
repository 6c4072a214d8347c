import subprocess
import sys

import pytest

from qyard.formats.items import parse_array, read_lines, read_rows
from qyard.model.errors import InputError

CSV = 'name,dose\nZoë,1\n"a, b",2\n'


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "f").write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / "f")

    return save


def resaved(text):
    yield from (text, text.rstrip(), "\n" + text.replace("\n", " \n\n"))
    yield from (text.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n"))
    yield from (text.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32"))


def test_arrays():
    assert parse_array("1-1000") == ((1, 1001, 1),)
    assert parse_array("0-99:5") == ((0, 100, 5),)
    assert parse_array("1, 3,7-9") == ((1, 2, 1), (3, 4, 1), (7, 10, 1))


@pytest.mark.parametrize("text", ["", "1,", "9-1", "1-5:0", "-1", "1-9%2", "0-10000000", "1..5"])
def test_bad_arrays(text):
    with pytest.raises(InputError):
        parse_array(text)


@pytest.mark.parametrize("content", list(resaved("Zoë 1\n#b,c\n")))
def test_lines(saved, content):
    assert read_lines(saved(content)) == ["Zoë 1", "#b,c"]


def test_lines_keep_bytes_that_are_not_utf8(saved):
    assert read_lines(saved(b"caf\xe9\n")) == ["caf\udce9"]


@pytest.mark.parametrize(
    "content",
    [
        *resaved(CSV),
        CSV.encode("cp1252"),
        "name;dose\nZoë;1\n;\na, b;2\n",
        "name\tdose\nZoë\t1\na, b\t2\n",
        "sep=|\r\nname|dose\nZoë|1\na, b|2\n",
        ',,\n name , dose,,\nZoë,1\n "a, b", 2,,\n',
    ],
)
def test_rows(saved, content):
    assert read_rows(saved(content)) == (["name", "dose"], [["Zoë", "1"], ["a, b", "2"]])


@pytest.mark.parametrize(
    ("reader", "content", "line", "cause"),
    [
        (read_lines, "\n \n", 1, "no items"),
        (read_lines, "a\nb\0c\0", 2, "NUL"),
        (read_rows, "a,b\n", 1, "no rows"),
        (read_rows, 'a,b\n"1\n1",2\n3\n', 4, "1 cell"),
        (read_rows, "sep=,\na,b\n1,2,3\n", 3, "3 cell"),
        (read_rows, "a,b;c\n1,2;3\n", 1, "could be separated"),
        (read_rows, "Title\na;b\n1;2\n", 1, "one column"),
        (read_rows, "Title,\na,b\n1,2\n", 1, "no name"),
        (read_rows, "a,a\n1,2\n", 1, "two columns"),
        (read_rows, "a,b\n1,2\na,b\n", 3, "repeated"),
        (read_rows, 'a,b\n1,"2\n3,4\n', 2, "not valid CSV"),
        (read_rows, "a\nМосква\n".encode("cp1251"), 2, "neither UTF-8"),  # noqa: RUF001
        (read_rows, b"PK\x03\x04", 1, "spreadsheet"),
    ],
)
def test_refusals(saved, reader, content, line, cause):
    path = saved(content)
    with pytest.raises(InputError, match=cause) as caught:
        reader(path)
    assert caught.value.where == f"{path}:{line}"


def test_stdin_and_light_imports():
    code = (
        "import sys, qyard.formats.items as items, qyard.formats.program;"
        "print(items.read_lines('-'), {'msgspec', 'qyard.classad'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], input=b"a\r\nb", capture_output=True, check=True
    )
    assert done.stdout == b"['a', 'b'] set()\n"
