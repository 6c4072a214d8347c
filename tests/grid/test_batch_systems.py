"""Descriptions of batch systems, and that a real shell gets every value as it was."""

import os
import subprocess
from random import Random

import pytest

from qyard.grid import commands
from qyard.grid.batch_systems import find_system
from qyard.model.batch_system import BatchSystem
from qyard.model.errors import InputError
from qyard.model.pilots import Source

WHOLE = """\
submit = ["put", "{mark}", "[[-m{memory}]]", "{script_file}"]
status = ["list"]
row = '(?P<id>\\S+) (?P<mark>\\S+) (?P<state>\\S+)'
cancel = ["drop", "{ids}"]
input = '''
one
two'''
"""
PIECES = [*"'\"\\$`#;&|<>()*?~! \n\t%-é", "{mark}", "{user}", "[[", "]]", "$(false)", "\udcff"]


@pytest.mark.parametrize("seed", range(20))
def test_values_stay_text(seed, tmp_path):
    rng = Random(seed)
    name, *options = ("".join(rng.choices(PIECES, k=rng.randrange(12))) for _ in range(5))
    source = Source("abcdef", name, "s", BatchSystem(), options=tuple(options))
    command = ["sh", "-c", 'printf "%s\\0" "$@"; cat', "-", "={name}", "[[{gpus}]]", "{options}"]
    body = commands.run(command, commands.values_of(source), "[[{name}.]]{directory}")
    program = os.fsencode(commands.program(source, place := str(tmp_path / "it's $here"), body))
    printed = subprocess.run(["sh", "-s"], input=program, capture_output=True, check=True).stdout
    words = os.fsdecode(printed).partition(f"{commands.BEGIN}\n")[2].split("\0")
    assert words == [f"={name}", *options, f"{name}." * bool(name) + place]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_a_users_description_replaces_ours_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "systems").mkdir()
    (tmp_path / "clean.toml").write_text(WHOLE)
    (tmp_path / "systems/slurm.toml").write_text(WHOLE.strip(), encoding, newline=newline)
    assert find_system("slurm", str(tmp_path)) == find_system(str(tmp_path / "clean.toml"), "")


@pytest.mark.parametrize(
    ("state", "reasons", "standing"),
    [
        ("PENDING", "PartitionTimeLimit QOSMaxWallDurationPerJobLimit AssocMaxMemPerNode", "stuck"),
        ("PENDING", "Priority QOSMaxCpuPerUserLimit AssocMaxJobsLimit JobHeldAdmin", "queued"),
        ("CANCELLED", "PartitionTimeLimit", "ended"),
    ],
)
def test_slurms_reasons_tell_a_wait_from_one_without_end(tmp_path, state, reasons, standing):
    slurm = find_system("slurm", str(tmp_path))
    assert {slurm.standing(state, reason) for reason in reasons.split()} == {standing}


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("cancel", "cancle", "s.toml:4: cancle is not a setting.*did you mean cancel"),
        ("{memory}", "{memroy}", "s.toml:1: .*did you mean memory"),
        ("(?P<mark>", "(", "s.toml:3: row: it has no group mark"),
        ("(?P<id>", "((", "s.toml:3: row: it is not a regular expression"),
        ('["list"]', '"list"', "s.toml:2: status"),
        ('status = ["list"]', "", "does not set status"),
        ("cancel =", 'unset = ["A; b"]\ncancel =', "not the name of a variable"),
        ("cancel =", 'preamble = "echo {name}"\ncancel =', "not safe in a shell"),
        ('"{mark}", ', "", "could not be found again"),
        ("{script_file}", "{script}", "holds a token"),
    ],
)
def test_a_faulty_description_is_refused_with_its_line(tmp_path, old, new, told):
    (tmp_path / "s.toml").write_text(WHOLE.replace(old, new))
    with pytest.raises(InputError, match=f"(?s){told}"):
        find_system(str(tmp_path / "s.toml"), "")
