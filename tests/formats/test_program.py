import os

import pytest

from qyard.formats.program import find_program, why_cannot_start

PATH = "/usr/bin:/bin"


def write(path, content=b"#!/bin/sh\n", mode=0o755):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"#!/bin/sh\r\necho\r\n", "carriage return (Windows line endings, CRLF)\n  fix: sed -i"),
        (b"\xef\xbb\xbf#!/bin/sh\n", "byte-order mark"),
        (b"#!/no/such/sh\n", "/no/such/sh does not exist\n  fix: write #!/usr/bin/env sh"),
        (b"#!/usr/bin/env pythn\n", "pythn is not in PATH"),
        (b"#!/usr/bin/env -S pythn -u\n", "pythn is not in PATH"),
        (b"#!\n", "no interpreter"),
        (b"echo hello\n", "does not begin with #!"),
        (b"", "is empty"),
    ],
)
def test_faulty_scripts(tmp_path, content, message):
    write(tmp_path / "job", content)
    assert message in str(why_cannot_start("./job", str(tmp_path), PATH))


@pytest.mark.parametrize(
    "content", [b"#! /bin/sh -e", b"#!/usr/bin/env sh\n", b"#!/usr/bin/env -S A=1 sh\n", b"\x7fELF"]
)
def test_sound_programs(tmp_path, content):
    write(tmp_path / "job", content)
    assert why_cannot_start("./job", str(tmp_path), PATH) is None


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("job", "write ./job"),
        ("./missing", "no such file"),
        ("ls | wc", "sh -c 'ls | wc'"),
        ("./plain", "chmod +x ./plain"),
        ("./", "is a directory"),
        ("./fifo", "not a regular file"),
        ("./link", "link to a missing file"),
        ("", "empty"),
        ("./a\0b", "no such file"),
    ],
)
def test_faulty_names(tmp_path, program, message):
    write(tmp_path / "job")
    write(tmp_path / "plain", mode=0o644)
    os.mkfifo(tmp_path / "fifo", 0o755)
    (tmp_path / "link").symlink_to("missing")
    assert message in str(why_cannot_start(program, str(tmp_path), PATH))


def test_search_skips_what_cannot_run_and_is_relative_to_the_job(tmp_path):
    write(tmp_path / "a/job", mode=0o644)
    write(tmp_path / "b/job")
    assert find_program("job", str(tmp_path), "a:b") == f"{tmp_path}/b/job"
    assert find_program("job", str(tmp_path), "a") is None


def test_an_unreadable_program_is_fine(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    write(tmp_path / "job", b"")
    with monkeypatch.context() as patch:  # Modes do not stop root from reading.
        patch.setattr(os, "open", refuse)
        assert why_cannot_start("./job", str(tmp_path), PATH) is None
