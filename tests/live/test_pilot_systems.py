"""qs pilots through a real sshd, on a real HTCondor, on a stand-in for PBS, and on a new system."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from functools import partial
from signal import SIGINT

import psutil
import pytest

from tests.data import need
from tests.live import callers, pbs_stand_in
from tests.live.pilot_sources import beside, own_directory, pilot_states, source, sources, when
from tests.live.rig import lines, until

NAME = "fit(a,b) #2; $(touch owned) `touch owned` \\ ' \""

# The test plays the batch system: it starts the scripts, and writes the states.
BY_HAND = """
submit = ["sh", "-c", 'echo "$0 $0 WAITS" >"$0.row"; echo "$0"', "{mark}", "{script_file}"]
status = ["find", ".", "-name", "*.row", "-exec", "cat", "{}", "+"]
row = '(?P<id>\\S+) (?P<mark>\\S+) (?P<state>\\S+)'
cancel = ["sh", "-c", 'for id; do rm "$id.row"; done', "-", "{ids}"]
states = {ended = ["LOST"], reaped = ["GONE"]}
"""
SSH_BY_HAND = """#!/bin/sh
[ -e "$T/hangs" ] && echo >"$T/reached" && exec flock -s "$(readlink "$T/hangs")" false
[ -e "$T/down" ] && echo No route to host >&2 && exit 255
echo Welcome; echo For authorized use only >&2
XDG_STATE_HOME=$T exec sh -s
"""


@pytest.fixture
def laptop(slurm_user, accounts):
    """Ada on another host, from which `ssh cluster` reaches Slurm's."""
    need(os.path.exists("/usr/sbin/sshd") and shutil.which("ssh"), "openssh-server")
    with contextlib.closing(accounts.user("ada")) as ada:
        ada.host, keys = slurm_user.network.host(), accounts.home("ada") / ".ssh"
        ada.prefix[:0] = ada.host.named("laptop")
        ada.run("mkdir", "-m", "700", keys)
        for name in ("host", "id_ed25519"):
            ada.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name)
        (keys / "known_hosts").write_text(f"cluster {(keys / 'host.pub').read_text()}")
        place = f"HostName {slurm_user.host.address}\nPort 2222\nHostKeyAlias cluster\n"
        (keys / "config").write_text(f"Host cluster\n{place}")
        places = f"XDG_STATE_HOME={ada.cwd}/there TMPDIR={ada.cwd.parent}"
        settings = {
            "ListenAddress": f"{slurm_user.host.address}:2222",
            "HostKey": keys / "host",
            "AuthorizedKeysFile": keys / "id_ed25519.pub",
            "SetEnv": f"SLURM_CONF={slurm_user.env['SLURM_CONF']} {places}",
            "StrictModes": "no",
            "PidFile": "none",
        }
        words = [f"-o{key}={value}" for key, value in settings.items()]
        sshd = ("/usr/sbin/sshd", "-D", "-f", os.devnull, *words)
        ada.start(*sshd, prefix=slurm_user.prefix, stdout=subprocess.DEVNULL)
        try:
            until(lambda: ada.run("ssh", "cluster", "true", status=None).returncode == 0)
            yield ada
        finally:
            slurm_user.slurm.clear()
            shutil.rmtree(keys)


def test_slurm_through_ssh(laptop, slurm_user):
    laptop.qs("pool", "start", "--cpus", "0")
    add = ("pilots", "add", "slurm", "--name", NAME, "--max", "1")
    assert "--listen" in laptop.qs(*add, "--ssh", "cluster", status=1).err
    assert "ssh failed" in laptop.qs(*add, "--ssh", "nobody-here@cluster", status=1).err
    assert sources(laptop) == []

    laptop.qs("pool", "start", "--listen", f"{laptop.host.address}:0")
    laptop.qs(*add, "--ssh", "cluster", "--", "--comment", f"{NAME}!")
    laptop.qs("submit", "--wait", "--sandbox", "--", "hostname")
    assert laptop.qs("logs", "last").out == "compute1\n"
    assert slurm_user.run("/usr/bin/squeue", "-h", "--format=%k").out == f"{NAME}!\n"
    assert when(laptop, lambda found: found["pilots"][0]["batch_id"])["name"] == NAME
    assert "has 1 CPUs" in laptop.qs("pilots", "logs").out
    assert len(list(laptop.cwd.glob("there/qyard/pilots/*/*.log"))) == 1
    assert not any("owned" in files for _, _, files in os.walk(laptop.cwd.parent))
    laptop.qs("pilots", "remove")
    assert slurm_user.slurm.jobs() == {}
    assert not list(laptop.cwd.glob("there/qyard/pilots/*"))


def test_htcondor_runs_a_pilot_which_leaves_when_idle(condor_user, accounts):
    with beside(condor_user, accounts, "CONDOR_CONFIG") as ada:
        ada.env["PATH"] = f"{ada.qs('compat-path').out.strip()}:{ada.env['PATH']}"
        terms = ("--memory", "200M", "--idle", "2s", "--max", "1", "--name", NAME)
        added = ada.qs("pilots", "add", "htcondor", *terms, "--", "-append", "priority = 5")
        assert "refuse" not in added.err
        ada.qs("submit", "--wait", "--array", "1-4", "--", "touch", "ran{}")
        assert len(list(ada.cwd.glob("ran*"))) == 4
        found = when(ada, lambda found: found["pilots"][-1]["state"] == "ended")
        assert found["error"] is None
        assert "idle for 2s" in ada.qs("pilots", "logs").out

        ada.qs("pilots", "remove")
        ada.qs("pilots", "add", "htcondor", "--", "hold=true")
        job = ada.sh("true")
        assert "held: submitted on hold" in when(ada, lambda found: found["error"])["error"]
        ada.qs("cancel", job)
        ada.qs("pilots", "remove")
        held = 'QyardSite != "" && JobStatus == 5'
        assert condor_user.run("condor_q", "-constraint", held, "-af", "ClusterId").out == ""


def test_pbs_against_a_stand_in(newcomer):
    (commands := newcomer.cwd / "pbs").mkdir()
    pbs_stand_in.install(commands)
    newcomer.qs("pool", "start", "--cpus", "0")
    newcomer.env["PATH"] = f"{commands}:{newcomer.env['PATH']}"
    newcomer.env["TMPDIR"] = str(newcomer.cwd.parent)
    terms = ("--cpus", "2", "--memory", "1G", "--time", "25h", "--max", "1")
    newcomer.qs("pilots", "add", "pbs", *terms, "--", "-q", "short")
    newcomer.qs("submit", "--wait", "--", "true")
    when(newcomer, lambda found: found["pilots"][0]["message"] == "R")
    (job,) = commands.glob("*.job")
    asked = {tuple(option) for option in json.loads(job.read_text())}
    assert {("-l", "select=1:ncpus=2:mem=1024mb"), ("-l", "walltime=25:00:00")} <= asked
    assert ("-q", "short") in asked
    newcomer.qs("pilots", "remove")


def test_a_member_brings_pilots_of_her_own_kind_whose_end_frees_jobs_only_with_proof(own_campus):
    campus, ada, bob = own_campus, own_campus.member("ada"), own_campus.member("bob")
    (own_directory(ada, "systems") / "hand.toml").write_text(BY_HAND)
    add = ("pilots", "add", "systems/hand.toml", "--max", "1")
    assert "pilots = true" in ada.qs(*add, status=1).err
    campus.reload('pilot_lease = "10m"\n[access]\npilots = true\n')
    ada.qs(*add)
    his, hers = bob.sh("true"), ada.sh("echo $$ >>starts; exec sleep 600")

    def run_and_kill(number, last_word):
        (row,) = until(lambda: list(ada.home.glob(f"pilots/*/*-{number}.row")))
        pilot = ada.start(row.with_suffix(".sh"), env={"TMPDIR": str(ada.cwd)})
        until(lambda: lines(ada.cwd / "starts")[number - 1 :] and ada.states(hers) == ["running"])
        family = [psutil.Process(pilot.pid), *psutil.Process(pilot.pid).children(recursive=True)]
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    act(process)
        row.with_suffix(".new").write_text(f"{row.stem} {row.stem} {last_word}\n")
        row.with_suffix(".new").rename(row)
        until(lambda: pilot_states(ada)[number - 1] == "ended", timeout_s=120)
        return row.stem

    first = run_and_kill(1, "GONE")
    second = run_and_kill(2, "LOST")
    assert (ada.states(hers), bob.states(his)) == (["running"], ["idle"])
    assert (first in campus.nodes(), second in campus.nodes()) == (False, True)

    own = source(ada)["id"]
    prying = callers.local(campus, "bob")
    assert sources(bob) == prying.ok("pilot_sources")["new"] == []
    assert prying.ok("pilot_errand", {"source": own})["errand"] is None
    prying.ok("remove_pilots", {"sources": [own], "force": True})
    assert not source(ada)["removed"]
    ada.qs("pilots", "remove", "--force")
    assert sources(ada) == []


def test_a_site_that_fails_is_quoted_without_its_banner(newcomer, gate):
    (tools := newcomer.cwd / "tools").mkdir()
    (tools / "ssh").write_text(SSH_BY_HAND)
    (tools / "ssh").chmod(0o755)
    (newcomer.cwd / "hand.toml").write_text(BY_HAND.replace("'for id;", "'sh $T/cancel && for id;"))
    (tools / "cancel").write_text("echo access denied >&2; exit 1")
    newcomer.env |= {"T": str(tools), "PATH": f"{tools}:{newcomer.env['PATH']}"}
    newcomer.qs("pool", "start", "--cpus", "0")
    add = ("pilots", "add", "hand.toml", "--ssh", "cluster", "--max", "1")

    (tools / "hangs").symlink_to(gate.path)
    adding = newcomer.start("qs", *add, preexec_fn=partial(signal.signal, SIGINT, signal.SIG_DFL))
    until(lambda: lines(tools / "reached"))
    adding.send_signal(SIGINT)
    assert adding.wait(60) != 0
    assert not list(newcomer.home.glob("pilots/*"))
    (tools / "hangs").unlink()
    gate.open()

    newcomer.qs(*add)
    newcomer.sh("true", "--sandbox")
    when(newcomer, lambda found: [p["state"] for p in found["pilots"]] == ["queued"])
    warning = newcomer.qs("pool", "stop").err
    assert "leaves 1 pilot at" in warning and "their jobs" not in warning
    with (said := tools / "said").open("wb") as file:
        removing = newcomer.start("qs", "pilots", "remove", stderr=file)
    until(lambda: "qs: warning: the cancel failed: access denied" in lines(said))
    (tools / "down").touch()
    assert removing.wait(120) == 1
    assert "1 pilot of hand may still be there: No route to host" in said.read_text()
    (tools / "cancel").write_text("true")
    (tools / "down").unlink()
    until(lambda: newcomer.qs("pilots", "remove", status=None).returncode == 0, timeout_s=120)
    assert not list(tools.glob("qyard/pilots/*"))
    assert "warning" not in newcomer.qs("pool", "stop").err


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["slrum"], "did you mean slurm?"),
        (["slurm", "--partition=x"], "go after --"),
        (["slurm", "--", "--array=1-9"], "could not be followed"),
        (["slurm", "--", "--arr", "1-9"], "could not be followed"),
        (["slurm", "--max", "0"], "--max must be from 1"),
        (["slurm", "--ssh", "-oProxyCommand=x"], "~/.ssh/config"),
    ],
)
def test_bad_input_is_refused_before_any_pool_is_started(newcomer, words, told):
    assert told in newcomer.qs("pilots", "add", *words, status=2).err
    assert not (newcomer.home / "pool.key").exists()


def test_a_dry_run_shows_the_commands_and_a_look_alike_is_no_batch_system(user):
    shown = user.qs("pilots", "add", "slurm", "--dry-run", "--name", "fit(a,b) #2", "--gpus", "2")
    assert "--gres=gpu:2 --time=60" in shown.out and "'--comment=fit(a,b) #2'" in shown.out
    assert "#!/bin/sh" in shown.out and "--mem" not in shown.out.partition("#!/bin/sh")[0]

    (tools := user.cwd / "tools").mkdir()
    for name in ("head", "grep", "mkdir"):
        (tools / name).symlink_to(shutil.which(name))
    path = f"{user.qs('compat-path').out.strip()}:{tools}:{user.env['PATH'].partition(':')[0]}"
    refused = user.qs("pilots", "add", "slurm", env={"PATH": path}, status=1)
    assert "sbatch is not on PATH" in refused.err
    assert sources(user) == []
