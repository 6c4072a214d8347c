"""Pilots inside allocations of a real Slurm and a real HTCondor."""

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
        ada.env["TMPDIR"] = str(ada.cwd.parent)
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
    assert "the pilot ends: it was told to" in (ada.cwd / "pilot.txt").read_text()
    sbatch(ada)
    ada.qs("wait", job)


def test_a_pilot_keeps_to_its_slot_and_condor_rm_costs_a_job_nothing(condor_user, accounts):
    with contextlib.closing(accounts.user("ada")) as ada:
        ada.prefix = condor_user.prefix
        ada.env |= {name: condor_user.env[name] for name in ("CONDOR_CONFIG", "PATH")}
        ada.qs("pool", "start", "--cpus", "0")
        job = ada.sh("env > env; echo > started; exec sleep 600")
        token = ada.run("qm", "token", ada.home, "--node", "pilots").out
        script = write_script(ada, token, pilot_id="glide")
        description = f"executable = {script}\nshould_transfer_files = YES\nqueue\n"
        number = ada.run("condor_submit", "-terse", "-", stdin=description.encode()).out.split()[0]
        try:
            until(lambda: lines(ada.cwd / "started"), timeout_s=120)
            slots = ada.run("condor_status", "-af", "Memory").out.split()
            ad = ada.nodes()["glide"]
            assert ad["Cpus"] == 1 and str(ad["Memory"]) in slots
            assert "_CONDOR_" not in (ada.cwd / "env").read_text()
        finally:
            ada.run("condor_rm", number)
        until(lambda: "ended by the batch system" in ada.qs("why", job).out)
        until(lambda: not ada.run("condor_q", number, "-af", "ClusterId").out.strip())
        assert ada.states(job) == ["idle"]
