"""LDIF as it really comes."""

import base64
import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qyard.formats import ldif
from qyard.model.errors import InputError
from qyard.model.ldap_entries import IncompleteError, components
from tests.grid.entries import ALL_THREE, ads_of, entries_of

SEEDED = settings(derandomize=True, deadline=None, max_examples=60)
CLEAN = "dn: cn=a,o=x\ncn: a\nl: Zürich\n\ndn: cn=b,o=x\ncn: b\ncn: c\n"
EXPECTED = [("cn=a,o=x", {"cn": ["a"], "l": ["Zürich"]}), ("cn=b,o=x", {"cn": ["b", "c"]})]
HEAD = "# extended LDIF\n#\n# base <o=x> with scope\n  subtree\n#\n\n"
TAIL = "\n# search result\nsearch: 2\nresult: {}\n\n# numResponses: 3\n"


def read(data, warn=None):
    return [(entry.dn, entry.attributes) for entry in entries_of(data, warn)]


SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "converted twice": CLEAN.replace("\n", "\r\r\n"),
    "marks, also after cat": "\ufeff" + CLEAN.replace("dn: cn=b", "\ufeffdn: cn=b"),
    **{name: CLEAN.encode(name) for name in ("utf-16", "utf-16-be", "utf-32", "latin-1")},
    "no last newline": CLEAN.rstrip(),
    "no empty line": CLEAN.replace("\n\n", "\n"),
    "trailing blanks": CLEAN.replace("\n", " \t\n"),
    "version": "version: 1\n" + CLEAN,
    "changetype": CLEAN.replace("o=x\n", "o=x\nchangetype: add\n"),
    "a control": CLEAN.replace("o=x\n", "o=x\ncontrol: 1.2 true\nChangeType: Add\n"),
    "comments": CLEAN.replace("cn: a\n", "cn: a\n# one\n folded: x\n"),
    "a fold within a character": CLEAN.encode().replace(b"\xc3", b"\xc3\n "),
    "base64 of latin-1": CLEAN.replace("l: Zürich", "l:: WvxyaWNo"),
    "ldapsearch": HEAD + CLEAN + TAIL.format("0 Success"),
    "paged": HEAD
    + CLEAN.replace("\n\n", "\n" + TAIL.format("0 Success\ncontrol: 1.2 false MA0=") + HEAD)
    + TAIL.format("0 Success\npagedresults: cookie="),
}


@pytest.mark.parametrize("chunk", [1, 1 << 18])
@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved_the_entries_are_the_same(form, chunk, monkeypatch):
    monkeypatch.setattr(ldif, "_CHUNK_CHARS", chunk)
    assert read(SAVED[form]) == EXPECTED


@pytest.mark.parametrize(
    ("bad", "line", "cause"),
    [
        ("dn: cn=z\nno colon", 2, "is not NAME: VALUE"),
        ("dn: cn=z\ncn:: !!!", 2, "is not base64"),
        ("cn: z\nl: y", 1, "not with dn:"),
        ("dn: cn=z\nchangeType: delete", 2, "a change of the type"),
        ("dn: cn=z", 1, "nothing follows"),
        ("dn: cn=z\nchangetype: delete", 2, "change of the type"),
        ("dn: cn=z\nchangetype: modify\nreplace: cn\ncn: y\n-", 2, "change of the type"),
        ("dn: cn=z\ncn: " + "x" * 2_000, 1, "limit"),
        ("dn: cn=z\ncn: x" + "\n x" * 2_000, 1, "limit"),
        ("dn: cn=z" + "\ncn: x" * 2_000, 1, "limit"),
    ],
    ids=range(10),
)
def test_a_bad_entry_is_named_by_its_line_and_the_rest_is_read(bad, line, cause, monkeypatch):
    monkeypatch.setattr(ldif, "MAX_ENTRY_CHARS", 1_000)
    for before, text in ((0, f"{bad}\n\n{CLEAN}"), (4, CLEAN.replace("\n\n", f"\n\n{bad}\n\n"))):
        warnings = []
        assert read(text, warnings.append) == EXPECTED
        (warning,) = warnings
        assert warning.startswith(f"f:{before + line}: skipped") and cause in warning


def test_a_value_by_url_is_never_fetched(tmp_path):
    (secret := tmp_path / "secret").write_text("hidden")
    warnings = []
    assert read(CLEAN + f"description:< file://{secret}\n", warnings.append) == EXPECTED
    assert warnings == ["f:8: left out description, whose value is a URL to fetch"]


@pytest.mark.parametrize(
    "text",
    [
        HEAD + CLEAN + TAIL.format("4 Size limit exceeded"),
        HEAD + CLEAN,
        CLEAN + "\nSize limit exceeded (4)\n",
    ],
)
def test_a_search_that_failed_is_not_passed_off_as_whole(text):
    found = []
    with pytest.raises(IncompleteError, match="not all the entries"):
        found.extend(entries_of(text))
    assert len(found) == 2


def test_a_search_that_found_nothing_is_no_fault():
    assert read(HEAD + TAIL.format("0 Success")) == read("") == []


@pytest.mark.parametrize(
    "data", [b'{"a": 1}', b"\x1f\x8b\x08", bytes(1 << 20), b"x\n\n" * 5_000], ids=range(4)
)
def test_what_is_not_ldif_is_refused(data):
    with pytest.raises(InputError):
        read(data)


def test_a_dn_is_split_at_commas_that_are_not_escaped():
    dn = r'CN=a\,b\2Cc\\, ou="d,e" , l=Z\C3\BCrich\ ,o=x'
    assert components(dn) == [("cn", "a,b,c\\"), ("ou", "d,e"), ("l", "Zürich "), ("o", "x")]


def test_a_plus_divides_only_a_name_of_several_attributes():
    assert components("cn=a+sn=b,o=gcc-c++") == [("cn", "a"), ("sn", "b"), ("o", "gcc-c++")]
    assert components(r"cn=c++\,1+2,o=x") == [("cn", "c++,1+2"), ("o", "x")]


def test_a_change_log_keeps_its_attribute():
    attributes = {"cn": ["1"], "changeType": ["modify"]}
    assert read("dn: cn=1\ncn: 1\nchangeType: modify\n") == [("cn=1", attributes)]


@SEEDED
@given(st.lists(st.tuples(st.text(), st.lists(st.text(), min_size=1))), st.integers(4, 80))
def test_any_text_comes_through_base64_and_folding(entries, width):
    def line(name, text):
        whole = f"{name}:: {base64.b64encode(text.encode()).decode()}"
        return "\n ".join(whole[at : at + width] for at in range(0, len(whole), width)) + "\n"

    text = "\n".join(line("dn", dn) + "".join(line("cn", v) for v in vs) for dn, vs in entries)
    assert read(text) == [(dn, {"cn": values}) for dn, values in entries]


@SEEDED
@given(st.lists(st.tuples(st.integers(0, len(ALL_THREE)), st.binary(max_size=4)), max_size=30))
def test_damage_gives_warnings_or_an_error_and_nothing_worse(damage):
    data = bytearray(ALL_THREE.encode())
    for at, junk in damage:
        data[at : at + 2] = junk
    with contextlib.suppress(InputError):
        ads = ads_of(bytes(data), warn=lambda warning: None)
        assert all(isinstance(ad["Name"], str) and ad["Kind"] for ad in ads)
