"""Reading #SBATCH and #PBS scripts."""

import codecs
import contextlib
import itertools
import time
from random import Random

import msgspec
import pytest

from qyard import classad
from qyard.client.connection import encode
from qyard.formats.kinds import script_kind
from qyard.formats.scripts import placing, slurm
from qyard.formats.scripts.jobs import as_part
from qyard.formats.scripts.reading import read_script
from qyard.model.errors import InputError
from qyard.model.task_numbers import from_task_number, task_number
from qyard.model.text import fill, variables
from qyard.model.validation import decode_submission

SLURM = """#!/bin/bash -e
# A comment.
#SBATCH --job-name="fit(a,b) #2"  # Another.
#SBATCH -p short,long -C intel&(ib|opa)
#SBATCH --array=1-9:2%3 --mem=23G -t 1-12:00:00
##SBATCH --nodes=4
#SBATCH --output "résultats d'essai/%x_%3a.out" --signal=B:USR1@120
#SBATCH --gres=gpu:a100:2 --export=ALL,A=1 -x n[01-03] -d afterok:3:4_1

echo done
"""
PBS = """#!/bin/sh
#PBS -N sim -q short@server
#PBS -l select=1:ncpus=4:mem=8gb:ngpus=1,walltime=02:30:00
#PBS -J 1-9:2%3 -j oe -o "été/^array_index^.log"
#PBS -W depend=afterok:3.server,umask=027 -v A=1,B -a 203001311830

echo done
"""


def read(data):
    data = data.encode() if isinstance(data, str) else data
    reading = read_script(data, "job", script_kind(data, "job") or "slurm", {"HOME": "/home/u"})
    part = as_part(reading, [], "/work", {"HOME": "/home/u"})
    return decode_submission(encode({"parts": [part]})).parts[0], reading.request


def directive(line):
    return read(f"#!/bin/sh\n{line}\n")


def test_the_samples():
    part, request = read(SLURM)
    job = part.job
    assert (job.name, job.script.interpreter) == ("fit(a,b) #2", ("/bin/bash", "-e"))
    assert (job.requests, job.time_limit_s) == ({"cpus": 1, "memory": 23_552, "gpus": 2}, 129_600)
    assert (part.array, request.max_running, job.env) == (((1, 10, 2),), 3, {"A": "1"})
    assert request.after == (("3", "success", False), ("4_1", "success", False))
    assert (request.warning, request.warnings) == ((10, 120, True), [])
    part, request = read(PBS)
    job = part.job
    assert (job.requests, job.time_limit_s) == ({"cpus": 4, "memory": 8192, "gpus": 1}, 9_000)
    assert (job.cwd, job.stdout, request.umask) == ("/home/u", job.stderr, 0o27)
    assert time.localtime(job.begin_at)[:5] == (2030, 1, 31, 18, 30)


@pytest.mark.parametrize(
    ("line", "requests"),
    [
        ("#SBATCH --mem=23G", {"memory": 23_552}),
        ("#SBATCH --mem 2gb", {"memory": 2_048}),
        ("#SBATCH --mem=1025K", {"memory": 2}),
        ("#SBATCH --mem=1.5G --tmp=1G", {"memory": 1_536, "disk": 1 << 20}),
        ("#SBATCH --mem-per-cpu=3G -n 2 -c3", {"cpus": 6, "memory": 18_432}),
        (
            "#SBATCH --ntasks-per-node=2 --gpus-per-task=1 --mem-per-gpu=1T",
            {"cpus": 2, "gpus": 2, "memory": 2 << 20},
        ),
        ("#SBATCH --gres=gpu,fpga:x:2 -L matlab@db:3", {"gpus": 1, "fpga": 2, "matlab": 3}),
        ("#SBATCH -G v100:2 --cpus-per-gpu=4 -N 1-8", {"cpus": 8, "gpus": 2}),
        ("#SBATCH --cpus-per-t=5 --MEM=64", {"cpus": 5, "memory": 64}),
        ("#PBS -l nodes=1:ppn=8:gpus=2,pmem=1gb", {"cpus": 8, "gpus": 2, "memory": 8_192}),
        ("#PBS -l select=2:ncpus=3:mem=1gb+mem=5mb,place=pack", {"cpus": 7, "memory": 2_053}),
        ("#PBS -l select=ncpus=3 -l mem=1048577", {"cpus": 3, "memory": 2}),
        ("#PBS -l ncpus=2,\\\n  mem=1mw", {"cpus": 2, "memory": 8}),
    ],
)
def test_requests(line, requests):
    assert directive(line)[0].job.requests == {"cpus": 1} | requests


@pytest.mark.parametrize(
    ("line", "seconds"),
    [
        *(("#SBATCH -t 90", 5_400), ("#SBATCH -t 90:30", 5_430), ("#SBATCH -t 48:00:00", 172_800)),
        *(("#SBATCH -t 2-3", 183_600), ("#SBATCH -t 2-3:04", 183_840), ("#SBATCH -t 0", None)),
        *(
            ("#PBS -l walltime=90", 90),
            ("#PBS -l walltime=1:30", 90),
            ("#SBATCH -t UNLIMITED", None),
        ),
    ],
)
def test_times(line, seconds):
    assert directive(line)[0].job.time_limit_s == seconds


@pytest.mark.parametrize(
    ("line", "out", "err"),
    [
        ("#SBATCH -n 1", "slurm-12.out", "slurm-12.out"),
        ("#SBATCH -a 47 -e %j_%b", "slurm-12_47.out", "1000120000_7"),
        (
            "#SBATCH -a 7 -o %4A_%3a-%J-%s-%t-%q-%5x-%%j -e none",
            "0012_007-1000120000-batch-0-%q-job-%j",
            "/dev/null",
        ),
        ("#SBATCH -o %99j-%a -J %j -e %x", "0000000012-4294967294", "%j"),
        (r"#SBATCH -o 'a\%j'", "a%j", "a%j"),
        ("#PBS -N a", "/work/a.o12", "/work/a.e12"),
        ("#PBS -J 3-4 -j eo", "/work/job.e12.3", "/work/job.e12.3"),
        ("#PBS -o logs/ -e host:/e/$PBS_JOBID", "/work/logs/12.qyard.OU", "/e/12.qyard"),
        ("#PBS -t 3-4 -o o^array_index^ -e e", "/work/o3", "/work/e.3"),
    ],
)
def test_file_names(line, out, err):
    part, _ = directive(line)
    values = variables(12, 0, *part.row(0))
    assert (fill(part.job.stdout, values), fill(part.job.stderr, values)) == (out, err)


def test_no_directive_is_dropped_in_silence():
    met = {"contiguous", "no-kill", "spread-job", "spread-segments", "switches", "use-min-nodes"}
    met |= {"wait-all-nodes", "requeue", "overcommit"}  # So it is with one task on one node.
    met |= {"parsable", "quiet", "verbose", "wait", "test-only", "ignore-pbs"}  # For the command.
    plain = directive("#SBATCH")[0]
    for name in {one.rpartition("--")[2] for one in slurm.SBATCH.spellings} - met:
        for value in ("", "=7"):
            with contextlib.suppress(InputError):
                part, request = directive(f"#SBATCH --{name}{value}")
                assert part != plain or request.warnings or request.after or request.priority, name


def test_paths_may_begin_at_home(monkeypatch):
    monkeypatch.setenv("HOME", "/home/u")
    job = directive("#SBATCH -o ~/o -e a~/e -D ~")[0].job
    assert (job.stdout, job.stderr, job.cwd) == ("/home/u/o", "a~/e", "/home/u")
    job = directive("#PBS -N a -o $HOME/logs/ -e ~/${PBS_JOBNAME}.e -d $PBS_O_WORKDIR/x")[0].job
    assert fill(job.stdout, {"cluster": "3"}) == "/home/u/logs/3.qyard.OU"
    assert (job.stderr, job.cwd) == ("/home/u/a.e", "/work/x")


def test_an_array_is_a_set():
    part, _ = directive("#SBATCH -a 9,1-3,2-6:2")
    assert [part.row(index)[1] for index in range(part.count)] == list("123469")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("#SBATCH --memm=2G", "did you mean --mem?"),
        ("#SBATCH --cpus_per_task=2", "did you mean --cpus-per-task?"),
        ("#SBATCH --cpus=2", "--cpus-per-gpu, --cpus-per-task"),
        ("#SBATCH -time=10", "write --time=10"),
        ("#SBATCH \u2013\u2013time=10", "typeset dash"),
        ("#SBATCH -J \u201ca b\u201d", "typeset quotation marks"),
        ("#SBATCH --job-name = a", "'a' is not an option"),
        ("#SBATCH -J 'a", "never closed"),
        ("#SBATCH -J\n#SBATCH -n 1", "needs a value"),
        ("#SBATCH --time=2h", "HH:MM:SS"),
        ("#SBATCH -N 4-2-x", "'x'"),
        ("#SBATCH hetjob", "heterogeneous"),
        ("#SBATCH -d afterok:1?afterok:2", "any one of"),
        ("#SBATCH -d afterok:$JOB", "expand no variables"),
        ("#SBATCH -d afterko:1", "did you mean afterok?"),
        ("#SBATCH -C a*2", "one node"),
        ("#SBATCH -w n[1-99999999]", "limit of 2,000"),
        ("#SBATCH --signal=B:USR3", "not a signal"),
        ("#PBS -l nodes=a+2:ppn=2", "only some of the nodes are named"),
        ("#PBS -l waltime=1:00:00", "did you mean walltime?"),
        ("#PBS -W depend=before:1", "'before' is not supported"),
        ("#PBS -I", "qs run --pty"),
    ],
)
def test_refusals_give_the_line_and_the_cause(line, said):
    with pytest.raises(InputError) as caught:
        directive(line)
    assert caught.value.where == "job:2"
    assert said in str(caught.value)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("#SBATCH --qos=high", "job:2: --qos is for a site's own Slurm"),
        ("#SBATCH --mem=8", "job:2: --mem=8 means 8 MiB"),
        ("#SBATCH --signal=USR1", "begin it with B:"),
        ("set -e\n#SBATCH -N 2", "job:3: #SBATCH lines after the first command (line 2)"),
        ("#sbatch -c 2", "job:2: this is obeyed"),
        ("#SBATCH -c 2\nrun \\ \n -x", "job:3: blanks follow"),
        ("#SBATCH -c 2\n#PBS -l nodes=2", "the #PBS lines are not"),
        ("#SBATCH --kill-on-invalid-dep=no", "job:2: --kill-on-invalid-dep=no is ignored"),
        ("#SBATCH --get-user-env", "job:2: --get-user-env is ignored"),
        ("#SBATCH --exclusive=user", "job:2: --exclusive=user is ignored"),
        ("#SBATCH -m block:cyclic", "job:2: --distribution is for"),
        ("#SBATCH -V", "job:2: --version is for the command line"),
        ("#SBATCH --mem-per-gpu=8G", "no GPU is asked for"),
        ("#SBATCH -o /scratch/$USER/%j", "job:2: $USER is not expanded"),
        ("#PBS -o ${SCRATCH}/$PBS_JOBID", "job:2: $SCRATCH is not expanded"),
        ("#PBS -T prologue", "job:2: -T is for a site's own PBS"),
        ("#PBS -m abe", "job:2: -m is for a site's own PBS"),
        ("#PBS -l jobfs=1gb", "job:2: 'jobfs' is for a site's own PBS"),
    ],
)
def test_warnings(line, said):
    (warning,) = directive(line)[1].warnings
    assert said in warning


def test_what_a_script_has_of_its_own_is_kept():
    data = b"#!/bin/sh\n#SBATCH -n 1\ntr -d '\r' \xe9\n"
    assert read_script(data, "job", "slurm", {}).text.encode(errors="surrogateescape") == data
    assert script_kind(b"#PBS -N a\nqueue=short\njob list\n", "job") == "pbs"
    assert script_kind(b"#SBATCH -n 1\nexecutable = a\nqueue\n", "job") is None


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no final newline": lambda text: text.rstrip().encode(),
    "tabs": lambda text: text.replace(" -", "\t-").encode(),
    "trailing blanks": lambda text: text.replace("\n", " \t\n").encode(),
    "no-break spaces": lambda text: text.replace("H -", "H\xa0-").encode(),
}


@pytest.mark.parametrize(
    ("text", "how"), [*itertools.product((SLURM, PBS), SAVED)], ids=lambda v: v[:9]
)
def test_as_people_save_it(text, how):
    clean, saved = (msgspec.to_builtins(read(data)[0]) for data in (text, SAVED[how](text)))
    assert saved["job"]["script"].pop("text").split() == clean["job"]["script"].pop("text").split()
    assert saved == clean
    assert "\r" not in read(SAVED[how](text))[0].job.script.text


@pytest.mark.parametrize(
    ("text", "fits", "misfits"),
    [
        ("a&b", "b,a", "a"),
        ("a|b&c", "a,c", "a"),
        ("a&b|c", "c", "a"),
        ("[a*1&(b|c)]", "a,c", "b,c"),
    ],
)
def test_constraints(text, fits, misfits):
    condition = directive(f"#SBATCH -C {text}")[0].job.requirements
    nodes = [classad.parse_ad(f'[Features = "{has}"]') for has in (fits, misfits)]
    nodes.append(classad.parse_ad("[]"))
    assert [classad.evaluate(condition, target=node) for node in nodes] == [True, False, True]


def test_host_lists():
    assert placing.expand_hosts("n[08-10,3]x,gpu1") == ["n08x", "n09x", "n10x", "n3x", "gpu1"]
    condition = directive("#SBATCH -w n[1-2] -x n2")[0].job.requirements
    nodes = [classad.parse_ad(f'[Name = "n{n}"; Machine = "m"]') for n in (1, 2, 3)]
    assert [classad.evaluate(condition, target=node) for node in nodes] == [True, False, False]


def test_task_numbers_read_back_and_are_no_clusters():
    for job in itertools.product((1, 99_999, 100_000, 999_999_999), (0, 9_999, 10_000, 9_999_999)):
        assert from_task_number(task_number(*job)) == job
    assert task_number(99_999, 9_999) < 1 << 31
    assert from_task_number(999_999_999) is None


PIECES = [
    *"-=:,;%@&|()[]*?+/\\'\"# \t\n\r\0.^$_0179",
    "\u0663",
    "\xb2",
    "é",
    "\udcff",
    "\n#PBS -l ",
]
PIECES += ["9" * 30, "9" * 5000, "gpu", "afterok:", "now+", "ALL", "select=", "nodes=", "mem=", "G"]


@pytest.mark.parametrize("seed", range(10))
def test_fuzzing_brings_out_only_our_own_errors(seed):
    rng, accepted = Random(seed), 0
    options = [f"#SBATCH {one.rpartition('|')[2]}=" for one in slurm.SBATCH.spellings]
    options += [f"#PBS -{letter} " for letter in "aeoJlllllWWpqSv"]
    for _ in range(500):
        junk = "".join(rng.choices(PIECES, k=rng.randint(1, 4)))
        if rng.random() < 0.5:
            text = f"#!/bin/sh\n{rng.choice(options)}{junk}\n"
        else:
            place = rng.randrange(len(text := rng.choice((SLURM, PBS))))
            text = text[:place] + junk + text[place + rng.randrange(4) :]
        with contextlib.suppress(InputError):
            read(text.encode(errors="surrogateescape"))
            accepted += 1
    assert 100 < accepted < 450
