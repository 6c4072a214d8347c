"""`qs eval`, run as a user would."""

import os
import subprocess
import sys

import pytest

JOB = 'RequestMemory = 2048\nOwner = "Zoë"\nRequirements = TARGET.Memory >= RequestMemory\n'


@pytest.fixture
def qs_eval(tmp_path):
    (tmp_path / "job.ad").write_text(JOB, encoding="utf-8")
    (tmp_path / "node.json").write_text('[{"Memory": 4096, "Free": "/Expr(Memory - 96)/"}]')
    (tmp_path / "two.ads").write_text("A = 1\n\nA = 2\n")
    (tmp_path / "broken.ad").write_text("A = 1\nB = (2\n")

    def run(*words, stdin=b""):
        done = subprocess.run(
            [sys.executable, "-m", "qyard.cli.qs", "eval", *words],
            input=stdin,
            capture_output=True,
            check=False,
            cwd=tmp_path,
            env=os.environ | {"QYARD_HOME": str(tmp_path / "home"), "PYTHONIOENCODING": "ascii"},
        )
        assert not (tmp_path / "home").exists()
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    return run


@pytest.mark.parametrize(
    ("words", "output"),
    [
        (["1 + 1"], "2"),
        (["3", "-", "1"], "2"),
        (["Requirements", "--my", "job.ad", "--target", "node.json"], "true"),
        (["--target", "node.json", "-Free"], "-4000"),
        (['{Owner, "a\\033", relTime(90)}', "--my=job.ad"], r'{"Zoë", "a\033", relTime("01:30")}'),
        (["{1.5, undefined, error}", "--json"], '[1.5, null, "/Expr(error)/"]'),
    ],
)
def test_it_prints_the_value(qs_eval, words, output):
    assert qs_eval(*words) == (0, output + "\n", "")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_reads_what_windows_saves(qs_eval, encoding):
    data = JOB.replace("\n", " \r\n").encode(encoding)
    assert qs_eval("Owner", "--my", "-", stdin=data) == (0, '"Zoë"\n', "")


def test_it_says_why_there_is_no_value(qs_eval):
    note = "qs: there is no attribute 'requestmemroy'; did you mean RequestMemory?\n"
    assert qs_eval("RequestMemroy > 1", "--my", "job.ad") == (0, "undefined\n", note)
    note = "qs: there is no function 'regex'; did you mean regexp?\n"
    assert qs_eval('regex("a", "a")') == (0, "error\n", note)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["1 +"], 2, "expected a value but found the end at line 1, column 4"),
        (["A", "--my", "nowhere"], 2, "cannot read nowhere"),
        (["A", "--my", "two.ads"], 2, "two.ads: the file holds several ads"),
        (["A", "--my", "-"], 2, "<stdin>: the file holds no ad"),
        (["A", "--target", "broken.ad"], 2, "broken.ad: expected ')' but found the end at line 2"),
        (["A", "--my", "-", "--target", "-"], 2, "only one of --my and --target"),
        (["[l = {l}].l"], 1, "was stopped"),
    ],
)
def test_it_refuses_with_the_cause(qs_eval, words, status, message):
    code, output, error = qs_eval(*words)
    assert (code, output) == (status, "")
    assert message in error
