"""Files of ads, and the [directory] table."""

import pytest

from qyard.formats.published import read_published
from qyard.host.config_file import read_config
from qyard.manager.settings import ManagerSettings
from qyard.model.errors import InputError

TEXT = '# Tapes\nkind = "Storage"\nName = "é"\nSite = "x"\nFree = 2 * 3\n\nSize\t= 1\n'


def read(tmp_path, data):
    (path := tmp_path / "more.ads").write_bytes(data if type(data) is bytes else data.encode())
    return [*map(str, read_published(str(path)))]


@pytest.mark.parametrize(
    "data",
    [
        TEXT,
        TEXT.rstrip(),
        "\n\n" + TEXT + "\n \n",
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        '[kind = "storage"; Name = "é"; Free = 2 * 3]\n[Size = 1]',
        '[{"Kind": "storage", "Name": "é", "Free": "/Expr(2*3)/", "Age": 9}, {"Size": 1}]',
    ],
)
def test_every_form_gives_the_same_entries(tmp_path, data):
    assert read(tmp_path, data) == [
        '[Name = "é"; Kind = "storage"; Free = 2 * 3]',
        '[Name = "more-1"; Kind = "other"; Size = 1]',
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("A = 1\n\nB = 1 +\n", "line 3"),
        ('A = 1\n\nKind = "node"\n', "ad 2: qm writes"),
        ('Kind = "two words"', "not one word"),
        ("Name = tape", "not a string"),
        (f'Name = "{"n" * 700}"', "600 characters"),
        (f'A = "{"n" * 70_000}"', "65,536 bytes"),
        (b'Name = "caf\xe9"', "not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_named(tmp_path, text, said):
    with pytest.raises(InputError, match=rf"more\.ads.*{said}"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("name = 'a/b'", "cannot name a site"),
        ("attrs = { freecpus = 1 }", "qm sets freecpus"),
        ("attrs = { Motto = 'two words' }", "not a ClassAd"),
        ("publish = ['']", "cannot name a file"),
        ("keep_silent = 'long'", "long"),
        ("max_entries = 0", "at least 1"),
        ("pubish = []", "publish"),
    ],
)
def test_a_wrong_setting_is_placed(tmp_path, line, said):
    (path := tmp_path / "qm.toml").write_text(f"[directory]\n{line}\n")
    with pytest.raises(InputError, match=rf"(?s)qm\.toml:2.*{said}"):
        read_config(str(path), ManagerSettings)
