"""Expected values are those of condor_submit -dry-run, but where the manual lists a difference."""

import io
import time

import pytest

from qyard.formats.submit_file import read_submit_file
from qyard.model.errors import InputError
from tests.formats.jobs import read, spelt_out

HEAD = "executable = x\n"


@pytest.fixture
def jobs(tmp_path):
    return lambda text, *assignments: spelt_out(read(tmp_path, HEAD + text, *assignments))


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (
            "\"--at '2030-01-02 03:04' \"\"q\"\" 'it''s' ''\"",
            ["--at", "2030-01-02 03:04", '"q"', "it's", ""],
        ),
        (r"""a\"b c\\d 'e f'""", ['a"b', r"c\\d", "'e", "f'"]),
        ("\"a\tb '' x'y z'w\"", ["a", "b", "", "xy zw"]),
        ('""', []),
        ("a # b", ["a", "#", "b"]),
        ("a \\\n   b\\\n# comment \\\n  c", ["a", "bc"]),
        ("a \\\n# the last line of a list", ["a"]),
        ("$(a:b c) $(a:$(b:x)) $(a:f(x))", ["b", "c", "x", "f(x)"]),
        ("$$ $x $(DOLLAR)(Process) $(a-b) $(open", ["$$", "$x", "$(Process)", "$(a-b)", "$(open"]),
        ("$ENV(FOO) $ENV(NO) $ENV(NO:d) $ENV(BAR)", ["foo", "UNDEFINED", "d", "$(Process)"]),
        ("$(CLUSTER).$(procid) $(JobId) [$(Item)]$(Row)$(Step)", ["7.0", "7.0", "[]00"]),
    ],
)
def test_arguments(jobs, written, words):
    assert jobs(f"arguments = {written}\nqueue")[0].argv[1:] == words


def test_shell_quoting_is_refused_with_the_right_spelling(jobs):
    with pytest.raises(InputError) as caught:
        jobs('arguments = --at "a b"\nqueue')
    assert caught.value.where == "job.sub:2"
    assert caught.value.fix == "write arguments = \"--at 'a b'\""


@pytest.mark.parametrize(
    ("lines", "env"),
    [
        ('environment = A=1;B=2 3; C=x"y', {"A": "1", "B": "2 3", "C": 'x"y'}),
        ("environment = \"A=1 B='x y' C= A=$(Process)\"", {"A": "0", "B": "x y", "C": ""}),
        ("getenv = FO*\nenvironment = FOO=mine", {"FOO": "mine", "FOX": "fox"}),
        ("getenv = foo, BAR", {"FOO": "foo", "BAR": "$(Process)"}),
        ("getenv = FO* !FOX", {"FOO": "foo"}),
        ("getenv = False", {}),
    ],
)
def test_environment(jobs, lines, env):
    (job,) = jobs(lines + "\nqueue")
    assert (job.env, job.inherit_env) == (env, False)


def test_paths(jobs, tmp_path):
    first, second, third = jobs(
        "queue\ninitialdir = ./d$(Process)\ninput = in\noutput = a b\nqueue\n"
        "transfer_executable = false\nqueue"
    )
    assert (first.cwd, first.stdin, first.stdout) == (str(tmp_path), "/dev/null", None)
    assert (second.argv, second.cwd) == ([f"{tmp_path}/x"], f"{tmp_path}/d1")
    assert (second.stdin, second.stdout, second.stderr) == ("in", "a b", None)
    assert third.argv == ["./x"]


def test_other_commands(jobs):
    (job,) = jobs(
        'universe = Vanilla\ngetenv = true\nhold = yes\npriority = -1 - 1\nbatch_name = "a b"\n'
        'max_retries = 3\nrank = Mips\nrequirements = Cpus > 1\nMY.Z = 1\n+z = 2\n+L = "$(MY.Z)"\n'
        "+Empty =\nRequestCpus = 2 * 2\nrequest_GPUs = 1\nrequest_Licence = 2\nqueue"
    )
    assert (job.inherit_env, job.hold, job.priority, job.name) == (True, True, -2, "a b")
    assert (job.retries, job.rank, job.requirements) == (3, "Mips", "Cpus > 1")
    assert job.attrs == {"z": "2", "L": '"2"', "Empty": "undefined"}
    assert job.requests == {"cpus": 4, "gpus": 1, "licence": 2}


@pytest.mark.parametrize("size", ["2G", "2GB", "2 Gb", "2048", "2 * 1024", "2047.5"])
def test_sizes(tmp_path, size):
    file = read(tmp_path, f"{HEAD}request_memory = {size}\nrequest_disk = 2048\nqueue")
    assert file.parts[0].job.requests == {"cpus": 1, "memory": 2048, "disk": 2048}
    assert file.warnings == ()


def test_tiny_bare_memory_warns(tmp_path):
    file = read(tmp_path, f"{HEAD}request_memory = 8\nqueue")
    assert file.parts[0].job.requests["memory"] == 8
    assert file.warnings == ("job.sub:2: request_memory = 8 means 8 MiB; for gigabytes write 8G",)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a=1\nA=$(a) 2\nb=$(c)\nc=3\nargs=$(a) $(b)\nqueue\nc=4\nqueue", ["1 2 3", "1 2 4"]),
        ("b0=x\nb1=y\nargs=$(b$(Process)) $(Step)\nqueue 2", ["x 0", "y 1"]),
        ("bx=1\nargs=$(b$(v):none)\nqueue v in x y", ["1", "none"]),
        ("process=$(Process)!\nargs=$(process)\nqueue\nqueue", ["0!", "1!"]),
        (
            "v=z\nargs=$(v)$(Row)$(Step)\nqueue 2 v in a,b\nqueue",
            ["a00", "a01", "b10", "b11", "z00"],
        ),
        ("args=$(Item)\nqueue in (a b, c,,d)", ["a", "b", "c", "d"]),
        ("args=$(Item)\nqueue IN (a\n b c\n# no\n\n d\n)", ["a", "b", "c", "d"]),
        ("list=p $(Process)\nargs=$(a)\nqueue a in ($(list))", ["p", "1"]),
        ("args=$(a)/$(b:-)\nqueue a,b from (\n x y, z\n w\n)", ["x/y, z", "w/-"]),
        ("args=$(a)/$(b)/$(c)\nqueue a b c from (p,,q)", ["p//q"]),
        ("queue arguments from (\n-a 1\n-b $(Process)\n)", ["-a 1", "-b 1"]),
        ("n=2\nargs=$(Process)\nqueue 0\nqueue $(n)*2", ["0", "1", "2", "3"]),
    ],
)
def test_macros_and_queue_forms(jobs, text, expected):
    assert [" ".join(job.argv[1:]) for job in jobs(text)] == expected


def test_command_line_comes_before_the_file(tmp_path):
    file = read(tmp_path, f"{HEAD}a=file\nb=$(b:1)\nargs=$(a) $(b)\nqueue", "a=cmd", "b=2", "+C=3")
    assert file.parts[0].job.argv[1:] == ("file", "2")
    assert file.parts[0].job.attrs == {"C": "3"}
    assert [w[:40] for w in file.warnings] == ["job.sub:2: this replaces the command lin"]


def test_last_variable_takes_the_rest_of_a_crlf_line(tmp_path):
    (tmp_path / "items").write_bytes(b"s1, left arm, day 2\r\n\r\ncaf\xe9 x\r\n")
    text = HEAD + "arguments = \"$(a) '$(b)'\"\nqueue a,b from items\n"
    file = read(tmp_path, text.replace("\n", "\r\n"))
    expected = [["s1", "left arm, day 2"], ["caf\udce9", "x"]]
    assert [job.argv[1:] for job in spelt_out(file)] == expected
    assert len(file.parts) == 1


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("*.dat", ["a.dat", "c d.dat", "e.dat/"]),
        ("files *.dat a* none", ["a.dat", "c d.dat"]),
        ("dirs (\n*\n)", ["e.dat/"]),
    ],
)
def test_matching(jobs, tmp_path, source, names):
    for name in ("c d.dat", "a.dat", ".hidden.dat"):
        (tmp_path / name).touch()
    (tmp_path / "e.dat").mkdir()
    assert [job.stdin for job in jobs(f"initialdir = /\nqueue input matching {source}")] == names


def test_a_second_executable_stays_in_the_cluster(tmp_path):
    file = read(tmp_path, f"{HEAD}args = $(Process)\nqueue\nexecutable = y\nqueue")
    assert [job.argv[1] for job in spelt_out(file)] == ["0", "1"]
    assert file.warnings[0].startswith("job.sub:5: a new executable")


def test_stdin(monkeypatch):
    monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO(b"executable=x\nlog_xml=t\nqueue 2"))
    )
    file = read_submit_file("-", cwd="/w", environ={})
    assert (file.parts[0].count, file.warnings) == (2, ("<stdin>:2: ignored: log_xml",))


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        ("log_xml = $Fn(x)\nStreamOutput = yes", "ignored: log_xml, StreamOutput"),
        ("request_memroy = 1024", "did you mean request_memory?"),
        ("argumets = 1", "did you mean arguments?"),
        ("output = $(Proces)", "did you mean Process?"),
        ("queue description in a", "ignored as a command: description"),
        ("args = a\narguments = b", "args is ignored"),
        ("batch_name = run$(Cluster)", "left out"),
    ],
)
def test_warnings(tmp_path, lines, warning):
    (only,) = read(tmp_path, f"{HEAD}{lines}\nqueue").warnings
    assert only.startswith("job.sub:2: ") and warning in only


BOMB = "".join(f"m{n} = $(m{n + 1})$(m{n + 1})\n" for n in range(60))


@pytest.mark.parametrize(
    ("lines", "line", "message"),
    [
        ("universe = docker", 2, "universe docker needs an image"),
        ("universe = vm", 2, "universe 'vm' is not supported"),
        ("container_target_dir = x", 2, "container_target_dir is not supported"),
        ("retry_request_disk = 2G", 2, "retry_request_disk is not supported"),
        ("if false", 2, "never closed"),
        ("include : other", 2, "cannot read other"),
        ("a = $$(Memory)\nrank = $(a)", 3, "before there is a match"),
        ("args = $INT(a)", 2, "'a' is not a number"),
        ("requirements = Cpus >", 2, "not a ClassAd expression"),
        ("rank = nope(1)", 2, "nope()"),
        ("+ProcId = 1", 2, "set by the pool"),
        ("+A = $(Item)\nqueue in 1 2 ?", 2, "for the item '?'"),
        ("request_cpus = 0", 2, "from 1 to"),
        ("request_cpus = 2 # two", 2, "line of its own"),
        ("priority = MemoryUsage * 2", 2, "only constants"),
        ("request_memory = $(Cluster)", 2, "$(Cluster)"),
        ("priority = $(Process)\nqueue 1000000", 2, "job by job"),
        ("environment = A", 2, "not NAME=VALUE"),
        ('arguments = "it\'s"', 2, "never closed"),
        ("a = $(b)\nb = $(a)\nargs = $(a)", 3, "a -> b -> a"),
        (BOMB + "m60 = x\nargs = $(m0)", 40, "more than 2 MiB"),
        ("a = x\n" + "a = $(a)$(a)\n" * 60, 24, "more than 2 MiB"),
        ("args = " + "$(a:" * 500 + ")" * 500, 2, "nested"),
        ("queue 10000001", 2, "10,000,000"),
        ("queue x form list", 2, "did you mean from?"),
        ("queue in [::-1] a b", 2, "not a slice"),
        ("queue from ./none |", 2, "cannot run"),
        ("queue from missing", 2, "cannot read missing"),
        ("queue in (\na", 2, "never closed"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(jobs, lines, line, message):
    with pytest.raises(InputError) as caught:
        jobs(lines + "\nqueue")
    assert caught.value.where == f"job.sub:{line}"
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"#!/bin/sh\n#SBATCH -n 1\nx\n", "a #SBATCH script"),
        (b"#PBS -l mem=1gb\nx\n", "a #PBS script"),
        (b"#!/bin/sh\ncat <<E\nexecutable=x\nqueue\nE\n", "qs submit -- ./job.sub"),
        (b"echo hello\n", "qs submit -- ./job.sub"),
        (b"\x7fELF\0\0", "a program"),
        (b"JOB a a.sub\n", "a DAG"),
        (b"", "no queue statement"),
        (b"excutable = x\nqueue", "did you mean executable"),
        (b"executable = x\nqueue matching *.none", "no jobs"),
    ],
)
def test_other_files(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_million_jobs_are_one_small_part(tmp_path):
    (part,) = read(tmp_path, f"{HEAD}output = $(Cluster).$(Process)\nqueue 1000000").parts
    assert (part.count, part.items) == (1_000_000, ())
    assert part.job.stdout == ("", "cluster", ".", "proc", "")


def test_many_items_are_one_part(tmp_path):
    (tmp_path / "items").write_text("".join(f"s{n}, {n}\n" for n in range(100_000)))
    text = 'args = -n $(b)\noutput = $(a).$(Process)\n+S = "$(a)"\nqueue a,b from items'
    started = time.process_time()
    (part,) = read(tmp_path, HEAD + text).parts
    assert time.process_time() - started < 10
    assert part.row(99_999) == (0, "s99999, 99999", ("99999", "s99999.", '"s99999"'))
