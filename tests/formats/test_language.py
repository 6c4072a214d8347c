"""What the comparison with condor_submit cannot show: costs, limits, and where qyard differs."""

import io
import sys

import pytest

from qyard import classad
from qyard.formats.condor.language import sources
from qyard.model.errors import InputError
from tests.formats.jobs import read, spelt_out

HEAD = "executable = x\n"


def arguments(folder, text):
    return [" ".join(job.argv[1:]) for job in spelt_out(read(folder, HEAD + text))]


def test_numbered_files_keep_a_large_queue_in_one_part(tmp_path):
    text = "n = 10 * $(Process) + 1\noutput = $INT(Cluster,%03d)/$INT(n,%08d)\nf = a/$(Process).b\n"
    (part,) = read(tmp_path, f"{HEAD}{text}error = $Fn(f)\nqueue 5000000").parts
    assert part.job.stdout == ("", "cluster*1+0:3", "/", "proc*10+1:8", "")
    assert (part.count, part.items, part.job.stderr) == (5_000_000, (), ("", "proc", ""))


def test_functions_of_items_keep_them_in_one_part(tmp_path):
    (tmp_path / "items").write_text("".join(f"d/s{n}.fq\n" for n in range(2_000)))
    (part,) = read(tmp_path, f"{HEAD}output = $Fn(f).$INT(Row,%x)\nqueue f from items").parts
    assert part.row(255) == (0, "d/s255.fq", ("s255.ff",))


def test_each_job_and_each_use_draws_its_own_number(tmp_path):
    text = "r = $RANDOM_INTEGER(0,1000000000000)\nargs = $(r) $(r)\nqueue 20\nqueue 2 in a b"
    assert len(set(" ".join(arguments(tmp_path, text)).split())) == 48
    drawn = arguments(tmp_path, "args = $RANDOM_CHOICE(a, b)$RANDOM_INTEGER(1,6,4)\nqueue 200")
    assert set(drawn) == {"a1", "a5", "b1", "b5"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a = 2\nargs = $INT($(a) + 1,%02d) $Fn($(Item))\nqueue in d/args.x", ["03 args"]),
        ("args = $Fn($(Item)) $CHOICE($(Step), p, q)\nqueue 2 in args", ["args p", "args q"]),
        ("args = $INT(max({1, 2}))\nqueue", ["2"]),
        ("a += 1\na += 2\na +,= 3\na +&&= 4\nargs = $(a)\nqueue", ["1 2,3 && 4"]),
        ("if true\nargs = 1\nqueue\nelse\nqueue 5\nendif\nargs = 2\nqueue", ["1", "2"]),
        ("args = $(Item)\nqueue in [-9:1] a b\nqueue in (files [1])", ["a", "files", "[1]"]),
        ("l @=e\na 1\nb 2\n@e\nargs = $(q)\nqueue p,q from ($(l))", ["1", "2"]),
        ("args = $(a)\nqueue from table(header=1,skip=1) (\nA title\na\nunit\n5\n)", ["5"]),
        ("args = $(b)\nqueue a,b from (\njob 1\nfinal 2\n)", ["1", "2"]),
        ("initialdir = $Ff(d)\nargs = $Fd(initialdir)\nqueue", None),
    ],
)
def test_more_than_condor_takes(tmp_path, text, expected):
    assert arguments(tmp_path, text) == (expected or [f"{tmp_path.name}/"])


def test_a_backslash_in_an_expression_is_itself(tmp_path):
    (job,) = spelt_out(read(tmp_path, HEAD + r'requirements = regexp("^n\d\.", Name)' + "\nqueue"))
    accepted = [
        classad.evaluate(job.requirements, classad.Ad({"Name": n})) for n in ("n1.a", "nda")
    ]
    assert accepted == [True, False]


def test_everything_may_be_in_an_included_file(tmp_path):
    (tmp_path / "all").write_text(f"{HEAD}queue 2")
    assert len(spelt_out(read(tmp_path, "include : all"))) == 2


def test_a_fault_in_an_included_file_is_placed_there(tmp_path):
    (tmp_path / "common").write_text("\nrequest_cpus = many\n")
    with pytest.raises(InputError, match=r"^common:2: request_cpus"):
        read(tmp_path, f"{HEAD}include : common\nqueue")


def test_items_from_stdin(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a\r\nb\r\nc")))
    assert arguments(tmp_path, "queue args from [1:] -") == ["b", "c"]


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        ("a = 1\nwarning : mind $(a)", "job.sub:3: mind 1"),
        (
            "if $(Process)\nendif",
            "job.sub:2: this line is read once, so a job's numbers are 0 here",
        ),
        ("include : false |", "job.sub:2: 'false' exited with status 1"),
        ("if true", "job.sub:2: this if is never closed"),
        ("log_xml = 1\nqueue\nlog_xml =", "job.sub:2: ignored: log_xml"),
    ],
)
def test_warnings(tmp_path, lines, warning):
    assert read(tmp_path, f"{HEAD}{lines}\nqueue").warnings == (warning,)


def test_macros_that_only_functions_and_conditions_use_are_not_reported(tmp_path):
    text = "l = a,b\nn = 1\nd = 1\nif defined d\nargs = $CHOICE(n, l)\nendif\nqueue"
    assert read(tmp_path, HEAD + text).warnings == ()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("while True: print('a' * 100_000)", "prints more than 64 MiB"),
        ("import time; time.sleep(60)", "does not end"),
        ("import os, time; os.close(1); time.sleep(60)", "does not end"),
        ("import os; print('a', flush=True); os.kill(os.getpid(), 9)", "killed by signal 9"),
    ],
)
def test_a_command_that_goes_wrong_gives_no_jobs(tmp_path, monkeypatch, code, message):
    monkeypatch.setattr(sources, "MAX_COMMAND_S", 0.3 if "sleep" in code else 60)
    (tmp_path / "items.py").write_text(code)
    with pytest.raises(InputError, match=f"^job.sub:2: .*{message}"):
        read(tmp_path, f"{HEAD}queue from {sys.executable} items.py |")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("include : 0", "more than 500 other files"),
        ("a = $INT(a)\nargs = $(a)", "refer to each other"),
        ("args = " + "$SUBSTR(x," * 300 + "0" + ")" * 300, "nested"),
        ("".join(f"m{n} = $CHOICE(m{n + 1},0,0)\n" for n in range(200)) + "args=$(m0)", "nested"),
        ("args = $INT(1,%999999999d)", "not a format"),
        ("args = $INT(0,%c)", "not the code of a character"),
        ("args = $REAL(1e999)", "not a number"),
        ("n = $(Cluster) % 2\nargs = $INT(n)", "cannot depend on \\$\\(Cluster\\)"),
        ("args = $RANDOM_CHOICE(a,b)\nqueue 1000000", "job by job"),
        ("if true\nelse if false\nendif", "write elif"),
        ("include other", "put a colon"),
        ("queue from table(hedaer=1) t", "no option 'hedaer=1'"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(tmp_path, monkeypatch, lines, message):
    monkeypatch.setattr(sources, "MAX_SOURCES", 500)
    for level in range(10):
        (tmp_path / str(level)).write_text(f"include ifexist : {level + 1}\n" * 10)
    with pytest.raises(InputError, match=message):
        read(tmp_path, f"{HEAD}{lines}\nqueue")
