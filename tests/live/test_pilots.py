"""qs pilots on a real Slurm."""

import contextlib
import json
import os
import stat

import pytest

from tests.live.accounts import UIDS
from tests.live.pilot_sources import Spy, beside, pilot_states, source, sources, when
from tests.live.rig import Gate, kill_and_wait, lines, until

NAME = "fit(a,b) #2"
HELD_BACK = ("--", "--begin=now+1day")  # Such pilots stay queued.


@pytest.fixture
def ada(slurm_user, accounts):
    with beside(slurm_user, accounts, "SLURM_CONF") as ada:
        ada.slurm = slurm_user.slurm
        yield ada
    slurm_user.slurm.clear()


def test_waiting_jobs_bring_a_pilot_which_leaves_no_trace(ada):
    ada.env["PATH"] = f"{ada.qs('compat-path').out.strip()}:{ada.env['PATH']}"
    wckey = "--wckey=$(touch owned) 'x' {mark}"
    terms = ("--cpus", "2", "--memory", "1G", "--time", "10m", "--max", "1", "--name", NAME)
    assert "warning" not in ada.qs("pilots", "add", "slurm", *terms, "--", wckey).err
    assert source(ada)["pilots"] == []

    submitted = ada.qs("submit", "--array", "1-6", "--", "hostname")
    assert submitted.err == ""
    ada.qs("wait", "last")
    assert ada.qs("logs", "1.0").out == "compute1\n"
    (pilot,) = when(ada, lambda found: found["pilots"][0]["state"] == "running")["pilots"]
    assert ada.slurm.jobs() == {pilot["batch_id"]: "RUNNING"}
    assert NAME in ada.run("/usr/bin/squeue", "--format=%k").out
    assert NAME in ada.qs("pilots").out
    assert "has 2 CPUs, 1G" in ada.qs("pilots", "logs", NAME).out
    assert not any("owned" in files for _, _, files in os.walk(ada.home))

    (script,) = ada.home.glob("pilots/*/*.sh")
    assert (
        stat.S_IMODE(script.stat().st_mode) == stat.S_IMODE(script.parent.stat().st_mode) == 0o700
    )
    grants = [json.loads(path.read_text()) for path in ada.home.glob("tokens/*")]
    (grant,) = (one for one in grants if not one.get("personal"))
    assert (grant["only_owner"], grant["only_name"]) == ("ada", pilot["name"])
    assert grant["expires_at"] > pilot["since"] + 7 * 86_400

    first, gate = Gate(ada.cwd), Gate(ada.cwd)
    survivor, running = ada.sh(f"echo >>starts; {first.wait}"), ada.sh(gate.wait)
    until(lambda: ada.states(survivor) == ada.states(running) == ["running"])
    warning = ada.qs("pool", "stop").err
    assert "leaves 1 pilot at" in warning and "their jobs (2)" in warning
    first.open()
    ada.qs("wait", survivor)
    assert len(lines(ada.cwd / "starts")) == 1
    ada.qs("pilots", "remove", NAME)
    assert (sources(ada), ada.slurm.jobs()) == ([], {})
    until(lambda: ada.states(running) == ["idle"], timeout_s=180)
    until(lambda: pilot["name"] not in ada.nodes() and not list(ada.home.glob("pilots/*")))
    assert len(list(ada.home.glob("tokens/*"))) == len(grants) - 1
    gate.open()


def test_no_more_are_queued_than_the_work_needs_and_the_rest_are_cancelled(ada):
    squeue = Spy(ada, "squeue")
    terms = ("--cpus", "2", "--memory", "1G", "--time", "10m", "--max", "5")
    ada.qs("pilots", "add", "slurm", *terms, *HELD_BACK)
    hopeless = {
        "it may take 1:00:00": ("--time", "1h"),
        "TARGET.Cpus >= 3": ("--cpus", "3"),
        "TARGET.GPUs >= 1": ("--gpus", "1"),
        "WINDOWS": ("--require", 'OpSys == "WINDOWS"'),
    }
    for cause, words in hopeless.items():
        told = ada.qs("why", ada.sh("true", "--array", "1-50", *words)).out
        assert "pilots of slurm would not help" in told
        assert cause in told.partition("would not help")[2].splitlines()[0]
    ada.sh("true", "--array", "1-50", "--after", ada.sh("true", "--array", "1-50", "--hold"))
    assert len(squeue.calls) == 1  # By add.

    limited = ada.sh("true", "--array", "1-1000", "--max-running", "2")
    five = ada.sh("true", "--array", "1-5", "--memory", "100M")
    when(ada, lambda found: [bool(p["message"]) for p in found["pilots"]] == [True] * 4)
    assert "pilots of slurm could run it: 4 queued (PENDING" in ada.qs("why", five).out
    assert len(ada.slurm.jobs()) == 4

    ada.qs("cancel", five)
    until(lambda: pilot_states(ada) == ["ended"] * 3 + ["queued"], timeout_s=120)
    assert len(ada.slurm.jobs()) == 1
    assert (source(ada)["submitted"], source(ada)["error"]) == (4, None)
    assert ada.states(f"{limited}.0") == ["idle"]


def test_a_refusal_is_shown_in_slurms_words_and_not_repeated_at_once(ada):
    sbatch = Spy(ada, "sbatch")
    added = ada.qs("pilots", "add", "slurm", "--", "--partition=nowhere")
    assert "invalid partition" in added.err.lower()
    job = ada.sh("true", "--array", "1-100")
    found = when(ada, lambda found: any(p["state"] == "failed" for p in found["pilots"]))
    assert "invalid partition" in found["error"].lower()
    assert found["submitted"] <= found["failures"] + 1  # No two are tried without a pause.
    assert len(sbatch.calls) <= source(ada)["submitted"]
    for words in (["pilots"], ["why", job]):
        assert "invalid partition" in ada.qs(*words).out.lower()


def test_a_pilot_that_slurm_would_keep_queued_for_ever_counts_as_failed(ada):
    ada.qs("pilots", "add", "slurm", "--cpus", "64")
    ada.sh("true")
    found = when(ada, lambda found: any(p["state"] == "failed" for p in found["pilots"]))
    assert "PENDING: PartitionConfig" in found["error"]
    assert found["pilots"][0]["batch_id"] not in ada.slurm.jobs()


def test_a_users_defaults_for_slurms_commands_hide_no_pilot(ada):
    defaults = {"SQUEUE_NAMES": "fit", "SCANCEL_NAME": "fit", "SQUEUE_FORMAT2": "jobid"}
    defaults |= {"SBATCH_WAIT": "1", "SBATCH_ARRAY_INX": "1-3"}
    ada.qs("pilots", "add", "slurm", "--max", "1", *HELD_BACK, env=defaults)
    ada.sh("true")
    (pilot,) = when(ada, lambda found: any(p["message"] for p in found["pilots"]))["pilots"]
    assert pilot["state"] == "queued" and ada.slurm.jobs() == {pilot["batch_id"]: "PENDING"}
    ada.qs("pilots", "remove")
    assert ada.slurm.jobs() == {}


def test_a_node_that_does_not_see_the_state_directory_runs_sandboxed_jobs(slurm_user, accounts):
    session = """
        set -e
        trap 'qs pool stop' EXIT
        qs pool start --cpus 0
        qs pilots add slurm --max 1
        qs run --sandbox -- hostname
        qs pilots remove
    """
    with contextlib.closing(accounts.user("ada")) as ada:
        ada.run("mkdir", ada.home)
        ada.env |= {"SLURM_CONF": slurm_user.env["SLURM_CONF"], "TMPDIR": str(ada.cwd)}
        mount = f'mount -t tmpfs -o mode=700,uid={UIDS["ada"]} tmpfs "$0" && exec "$@"'
        own_mounts = [*accounts.as_root, "unshare", "-m", "sh", "-c", mount, ada.home]
        as_ada = accounts.as_user("ada")[len(accounts.as_root) :]
        prefix = [*slurm_user.host.prefix, *own_mounts, *as_ada]
        try:
            assert ada.run("sh", "-c", session, prefix=prefix, timeout_s=300).out == "compute1\n"
        finally:
            slurm_user.slurm.clear()


def test_a_pilot_that_dies_before_it_joins_shows_its_last_words(ada):
    ada.qs("pilots", "add", "slurm", "--max", "1", "--setup", "echo 'no module: fit'; false")
    ada.sh("true")
    found = when(ada, lambda found: any(pilot["log"] for pilot in found["pilots"]))
    assert "ended without joining (FAILED" in found["error"]
    assert "no module: fit" in ada.qs("pilots").out
    assert not list(ada.home.glob(f"pilots/*/{found['pilots'][0]['name']}.sh"))


@pytest.mark.parametrize("moment", ["before", "after"])
def test_crashes_around_sbatch_double_and_leak_nothing(ada, moment):
    gate, reached = Gate(ada.cwd), ada.cwd / "reached"
    sbatch = Spy(ada, "sbatch", **{moment: f"echo >{reached}; {gate.wait}"})
    ada.qs("pilots", "add", "slurm", "--max", "3", *HELD_BACK)
    ada.sh("true", "--array", "1-2")
    until(lambda: lines(reached))
    (lock,) = ada.home.glob("couriers/*/courier.lock")
    kill_and_wait(ada.pids()["qm"], int(lock.read_text()))
    when(ada, lambda found: found["courier"])
    gate.open()

    found = when(ada, lambda found: [p["state"] for p in found["pilots"]] == ["queued"] * 2)
    assert ada.slurm.jobs().keys() == {pilot["batch_id"] for pilot in found["pilots"]}
    assert len(sbatch.calls) == 2
    ada.qs("pilots", "remove")
    assert ada.slurm.jobs() == {}


def test_a_submission_that_went_in_despite_an_error_is_found_by_its_mark(ada):
    sbatch = Spy(ada, "sbatch", after="echo 'Socket timed out' >&2; exit 1")
    ada.qs("pilots", "add", "slurm", *HELD_BACK)
    ada.sh("true")
    found = when(ada, lambda found: [p["state"] for p in found["pilots"]] == ["queued"])
    assert ada.slurm.jobs() == {found["pilots"][0]["batch_id"]: "PENDING"}
    assert (found["error"], len(sbatch.calls)) == (None, 1)
