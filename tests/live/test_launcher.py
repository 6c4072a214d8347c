"""The members of a parallel job meet, and its launcher and MPI reach all of them."""

import contextlib
import os
import shutil
import subprocess

import pytest

from tests.data import ROOT, need
from tests.live.network import Network, need_namespaces
from tests.live.rig import Lab

FLAVOURS = ("openmpi", "mpich")
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@pytest.fixture(scope="module")
def _farm(tmp_path_factory):
    """Three nodes in their own networks, whose names do not resolve. Two share a host name."""
    need_namespaces()
    with contextlib.closing(Network()) as network:
        head, root = network.host(), tmp_path_factory.mktemp("farm")
        with contextlib.closing(
            Lab(root, f"{head.address}:0", head.prefix, shared_file_system=True)
        ) as lab:
            lab.env |= AS_ROOT
            lab.hosts = {name: network.host() for name in ("a", "b", "c")}
            for name, host in lab.hosts.items():
                lab.join(name, cpus=4, prefix=host.named("other" if name == "c" else "twin"))
            yield lab


@pytest.fixture
def farm(_farm, tmp_path):
    _farm.cwd = tmp_path
    yield _farm
    _farm.qs("cancel", "--where", "true")


@pytest.fixture(scope="module")
def census(tmp_path_factory):
    """The example's program, by the MPI that it was built with."""
    need(all(shutil.which(f"mpicc.{flavour}") for flavour in FLAVOURS), "Open MPI and MPICH")
    built = {flavour: tmp_path_factory.mktemp(flavour) / "census" for flavour in FLAVOURS}
    for flavour, path in built.items():
        source = ROOT / "examples/mpi/census.c"
        subprocess.run([f"mpicc.{flavour}", "-o", path, source], check=True)
    return built


def run(lab, options, script, **more):
    return lab.qs("run", *options.split(), "--", "sh", "-c", script, **{"timeout_s": 25, **more})


@pytest.mark.parametrize("flavour", FLAVOURS)
@pytest.mark.parametrize(
    ("options", "counted"),
    [
        ("--nodes 3", "ranks 3, members 3, network namespaces 3"),
        ("--nodes 3 --cpus 2 --pack", "ranks 6, members 3, network namespaces 2"),
    ],
)
def test_plain_mpirun_spans_the_members(farm, census, flavour, options, counted):
    shutil.copy(census[flavour], farm.cwd)
    assert run(farm, options, f"mpirun.{flavour} ./census").out == counted + "\n"


def test_the_launcher_carries_streams_and_status(farm):
    data = os.urandom(3 << 20)
    script = """last=${QYARD_HOSTS##*,}
        "$QYARD_LAUNCHER" $last cat ';' echo '$QYARD_NODE_RANK' '>&2;' exit 7"""
    done = run(farm, "--nodes 3", script, stdin=data, status=7)
    assert (done.raw == data, done.err) == (True, "2\n")
