"""Real nodes and jobs, with a stand-in for the GPUs."""

import json
import os

import pytest

from tests.live.nodes import ad_when, join, replace_text
from tests.live.nvidia_smi import UUIDS, NvidiaSmi
from tests.live.rig import lines, until


@pytest.fixture
def smi(tmp_path):
    return NvidiaSmi(tmp_path / "smi")


def visible(lab, *options):
    wish = ("--env", "CUDA_VISIBLE_DEVICES=0,1", "--", "printenv", "CUDA_VISIBLE_DEVICES")
    return lab.qs("run", *options, *wish, env={"CUDA_VISIBLE_DEVICES": "7"}).out.strip()


def test_jobs_see_the_gpus_that_they_were_given_and_no_others(lab, smi, gate):
    ad = join(lab, "n", env=smi.environment(lab), cpus=4)
    assert (ad["GPUs"], ad["GPUs_DeviceName"]) == (2, "Model X")
    assert (ad["GPUs_GlobalMemoryMb"], ad["GPUs_Capability"]) == (40_960, 8.0)
    as_in_old_files = "CUDADriverVersion >= 10.1 && CUDACapability >= 4 && GPUs_DriverVersion > 12"
    assert json.loads(lab.qs("nodes", "--json", "--where", as_in_old_files).out)
    assert visible(lab) == ""
    assert sorted(visible(lab, "--gpus", 2).split(",")) == list(UUIDS)
    lab.sh(f"echo $CUDA_VISIBLE_DEVICES >> halves; {gate.wait}", "--gpus", "0.5", "--array", "1-2")
    until(lambda: len(lines(lab.cwd / "halves")) == 2)
    (shared,) = set(lines(lab.cwd / "halves"))
    assert {shared, visible(lab, "--gpus", 1)} == set(UUIDS)


def test_a_gpu_is_skipped_while_a_stranger_uses_it_and_not_for_its_own_job(lab, smi, gate):
    (stranger := smi.directory / UUIDS[0]).write_text(str(os.getpid()))
    assert join(lab, "n", env=smi.environment(lab))["OfflineGPUs"] == UUIDS[0]
    use = f"echo $$ > own && mv own {smi.directory}/$CUDA_VISIBLE_DEVICES"
    lab.sh(f"{use}; {gate.wait}", "--gpus", 1)
    until((smi.directory / UUIDS[1]).exists)
    waiting = lab.sh("printenv CUDA_VISIBLE_DEVICES", "--gpus", 1)
    assert lab.states(waiting) == ["idle"]
    stranger.unlink()
    lab.qs("wait", waiting)
    assert lab.qs("logs", waiting).out.strip() == UUIDS[0] and "OfflineGPUs" not in lab.nodes()["n"]
    replace_text(smi.directory / UUIDS[1], str(os.getpid()))
    ad_when(lab, "n", lambda ad: ad.get("OfflineGPUs") == UUIDS[1])


def test_an_old_driver_a_narrowed_view_and_a_driver_that_fails(lab, smi):
    (smi.directory / "old").touch()
    ad = join(lab, "n", env=smi.environment(lab, visible="1"))
    assert (ad["DetectedGPUs"], "GPUs_Capability" in ad) == (UUIDS[1], False)
    (smi.directory / "broken").touch()
    ad = ad_when(lab, "n", lambda ad: "GPUsError" in ad)
    assert (ad["GPUs"], ad["GPUsError"]) == (0, "nvidia-smi exited with status 255")
    (smi.directory / "broken").unlink()
    assert visible(lab, "--gpus", 1) == UUIDS[1]


def test_declared_gpus_are_taken_on_trust(lab, smi):
    env = smi.environment(lab, visible="0,MIG-1234")
    join(lab, "n", 'gpus = ["MIG-1234"]\n[attrs]\nGPUs_Capability = 9.0', env=env)
    assert visible(lab, "--gpus", 1, "--require", "GPUs_Capability >= 9") == "MIG-1234"
