"""Pilots inside allocations of a real Slurm."""

import contextlib

import pytest

from tests.live.pilots import write_script
from tests.live.rig import lines, until


@pytest.fixture
def ada(slurm_user, accounts):
    """She has a new pool that computes nothing, on the host of the shared cluster."""
    with contextlib.closing(accounts.user("ada")) as ada:
        ada.prefix, ada.slurm = slurm_user.prefix, slurm_user.slurm
        ada.env["SLURM_CONF"] = slurm_user.env["SLURM_CONF"]
        yield ada
        ada.slurm.clear()


def sbatch(ada, *options, **terms):
    token = ada.run("qm", "token", ada.home, "--node", "pilots").out
    script = write_script(ada, token, **terms)
    return ada.run("sbatch", "--parsable", "-o", "pilot.txt", *options, script).out.strip()


def test_a_pilot_keeps_to_its_allocation_and_scancel_costs_a_job_nothing(ada):
    ada.qs("pool", "start", "--cpus", "0")
    script = "env > env; echo >> starts; [ $(wc -l < starts) = 2 ] || exec sleep 600"
    job = ada.sh(script)
    number = sbatch(ada, "-c", "1", "--mem=300M", "--time=10", pilot_id="first", time_s=7_200)
    until(lambda: lines(ada.cwd / "starts"))
    ad = ada.nodes()["first"]
    assert (ad["PilotId"], ad["Machine"]) == ("first", ada.slurm.NODE)
    assert (ad["Cpus"], ad["Memory"]) == (1, 300)
    assert 300 < ad["PilotTimeLeft"] < 600
    assert "SLURM_JOB_ID" not in (ada.cwd / "env").read_text()

    ada.run("scancel", number)
    until(lambda: ada.states(job) == ["idle"] and not ada.slurm.jobs())
    assert "ended by the batch system" in ada.qs("why", job).out
    sbatch(ada, idle_s=1)
    ada.qs("wait", job)
    until(lambda: not ada.slurm.jobs())
    assert "idle for 1s" in (ada.cwd / "pilot.txt").read_text()
