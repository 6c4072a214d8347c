"""The manual's examples, typed as they are printed."""

import contextlib
import re
import shlex
import sys

import pytest

from tests.live.rig import User, until
from tests.manual import examples, exchanges, fits

TUTORIALS = ["README.md", "docs/first-jobs.md", "docs/coming-from.md"]
PROGRAMS = "align assemble benchmark call count fit merge send-word solve split train transform"
FILES = {
    "files.txt": "a.txt\nb.txt\n",
    "samples.txt": "s1\ns2\n",
    "align.slurm": "#!/bin/sh\n#SBATCH --time=1\n",
    "plot.sub": "executable = /bin/true\narguments = $(title)\nqueue\n",
    "train.py": "",
    **dict.fromkeys(["a.txt", "b.txt", "data.txt", "data", "model/weights"], "b\na\n"),
    **dict.fromkeys(PROGRAMS.split(), "#!/bin/sh\n"),
    "fit": '#!/bin/sh\n[ -z "$1" ] || { mkdir -p out; cp "$1" "out/${1%.txt}.csv"; }\n',
}
PRELUDE = "import qyard\nsimulate, seeds, train = abs, range(-20, 0), sum\n"

# By how they begin. Those that are not named here run in a personal pool, among the files above.
# tests/cli/test_help.py checks the commands and options of all of them.
NOT_HERE = {
    "make demo": "test_submitting.py",
    'hosts="head': "test_systemd.py",
    "qs login\n": "test_systemd.py",
    "snakemake": "test_snakemake.py",
    "qm init ~/pool": "test_a_pool_of_several_hosts",
    "qd --join lab.token": "test_a_pool_of_several_hosts",
    "qe check-config": "test_the_cgroup_file_is_checked",
    "qm token DIR --user prometheus": "needs Prometheus",
    "curl --fail": "needs other hosts",
    "qs pool start --cpus 0": "needs Slurm",
    "docker build": "needs Docker",
    "qs run --image": "needs an image, and a registry",
    "qs run --pty": "needs a terminal",
    "qs exec": "needs a terminal",
    "qs sites --from": "needs a BDII",
    "qs login head.example.org": "needs other hosts",
    "qm token /srv/top": "needs other hosts",
    "# on the database's host": "needs other hosts",
    "systemd-run": "needs a session of systemd",
    "qs submit --nodes 4": "needs MPI",
    "mpicc": "needs MPI",
    "$QYARD_LAUNCHER": "runs inside a parallel job",
}
ALL = examples("sh", "python")
HERE = [one for one in ALL if not one.text.startswith(tuple(NOT_HERE))]


def example(beginning, language="sh"):
    (found,) = (one.text for one in examples(language) if one.text.startswith(beginning))
    return found


def test_every_exception_names_one_example():
    assert len({example(beginning) for beginning in NOT_HERE}) == len(NOT_HERE)


@pytest.mark.parametrize("page", TUTORIALS)
def test_a_tutorial_prints_what_it_shows(page, newcomer):
    steps = [step for one in examples("console", pages=[page]) for step in exchanges(one.text)]
    script = ["exec 2>&1"]
    for command, shown in steps:
        words = shlex.split(command)
        if words[0] == "cat" and words[1].endswith((".sub", ".slurm", ".pbs")):
            (newcomer.cwd / words[1]).write_text(shown)  # The reader has written it.
        script += [command, r"printf '\0'"]
    *printed, _ = newcomer.run("bash", "-c", "\n".join(script), timeout_s=300).out.split("\0")
    assert printed
    for (command, shown), text in zip(steps, printed, strict=True):
        assert fits(shown, text), f"$ {command}\n{text}"


@pytest.fixture(scope="module")
def _reader(tmp_path_factory):
    root = tmp_path_factory.mktemp("manual")
    home = {"HOME": str(root), "XDG_STATE_HOME": ""}
    with contextlib.closing(User(root, **home)) as user:
        (root / ".local/state").mkdir(parents=True)
        (root / ".local/state/qyard").symlink_to(user.home)
        user.home.mkdir(0o700)
        (user.home / "qd.toml").write_text('memory = "64G"\ngpus = 1\n')
        user.qs("pool", "start", "--cpus", "2")
        yield user


@pytest.fixture
def reader(_reader, tmp_path):
    _reader.cwd = tmp_path
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755 if name in PROGRAMS.split() else 0o644)
    yield _reader
    _reader.qs("cancel", "--where", "true")


@pytest.mark.parametrize("one", HERE, ids=str)
def test_an_example_runs(one, reader):
    if "qs retry" in one.text:
        (reader.cwd / "b.txt").unlink()
        reader.run("bash", "-ec", one.text.replace("qs wait", "! qs wait"))
    elif one.language == "python":
        reader.run(sys.executable, "-c", PRELUDE + one.text)
    else:
        held = reader.submit("--hold", "--array", "1-1000", "--", "true")
        script = one.text.replace(" 12 ", f" {held} ")
        reader.run("bash", "-ec", f"git init -q; git add .\n{script}")


def test_a_pool_of_several_hosts(accounts, network):
    with contextlib.closing(accounts.user("ada")) as admin:
        admin.prefix[:0] = network.host().named("localhost")
        admin.env["HOME"] = str(admin.cwd)
        for line in (example("qm init ~/pool") + example("qd --join lab.token")).splitlines():
            if line.endswith(" &"):
                admin.start("sh", "-c", f"exec {line[:-2]}")
            else:
                admin.run("sh", "-c", line)
        until(admin.nodes)
        assert admin.qs("whoami").out.startswith("ada")
        assert admin.qs("run", "--", "echo", "hello").out == "hello\n"


def test_the_cgroup_file_is_checked(newcomer):
    (newcomer.cwd / "pbs_cgroups.json").write_text(example('{\n    "enabled"', "json"))
    checked = newcomer.run("sh", "-c", example("qe check-config"))
    assert re.search(r"vnode_per_numa_node\W+true", checked.out), checked.out
