"""Parallel jobs on real nodes: placing them, and ending them as one."""

import contextlib

import pytest

from tests.live.rig import Lab, until

FABRICS = {"a": "red", "b": "blue", "c": "blue"}


def start_nodes(lab, names):
    for name in names:
        lab.join(name, "--attr", f'Fabric="{FABRICS[name]}"')
    until(lambda: [ad["State"] for ad in lab.nodes().values()] == ["idle"] * len(names))


@pytest.fixture(scope="module")
def _trio(tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("trio"))) as lab:
        start_nodes(lab, FABRICS)
        yield lab


@pytest.fixture
def trio(_trio, tmp_path):
    """Three nodes of two CPUs, with nothing live on them."""
    _trio.cwd = tmp_path
    yield _trio
    _trio.qs("cancel", "--where", "true")
    until(lambda: not any(ad["RunningJobs"] for ad in _trio.nodes().values()))


def hosts_of(lab, *options):
    lab.qs("wait", job := lab.submit(*options, "--", "true"))
    return sorted(lab.job(job)["LastRemoteHosts"].split(","))


def test_members_are_spread_packed_or_kept_on_one_fabric(trio):
    assert hosts_of(trio, "--nodes", "3") == ["a", "b", "c"]
    assert len(set(hosts_of(trio, "--nodes", "2", "--pack"))) == 1
    assert hosts_of(trio, "--nodes", "4", "--pack", "--same", "Fabric,CpuModel") == [*"bbcc"]
