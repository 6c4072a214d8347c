"""Pools of a user who is not root, with a group of their own and without."""

import contextlib
import os
import shlex
import uuid
from pathlib import Path

import pytest

from qyard.cgroups.kernel.leaf import enable_below
from qyard.cgroups.kernel.removal import remove
from qyard.model.units import MIB
from tests.cgroups.host import allocate, groups_in, hierarchy, need_cgroups, version
from tests.live.accounts import UIDS
from tests.live.rig import until

GREEDY = f"{shlex.join(allocate(100))}; exit 0"


@pytest.fixture(autouse=True)
def _cgroups():
    need_cgroups()


@pytest.fixture
def ada(accounts):
    with contextlib.closing(accounts.user("ada")) as user:
        yield user


@pytest.fixture
def delegated():
    """Groups of 300 MB that belong to ada, as systemd or another scheduler would make them."""
    if version() == 2:
        enable_below(hierarchy("memory").home, ["memory"])
    name = f"delegated-{uuid.uuid4().hex}"
    groups = {each: Path(hierarchy(each).home, name) for each in ("memory", "cpuacct", "freezer")}
    for group in set(groups.values()):
        group.mkdir()
        for file in ("", "tasks", "cgroup.procs", "cgroup.subtree_control"):
            with contextlib.suppress(FileNotFoundError):
                os.chown(group / file, UIDS["ada"], UIDS["ada"])
    limit = "memory.limit_in_bytes" if version() == 1 else "memory.max"
    (groups["memory"] / limit).write_text(str(300 * MIB))
    yield groups
    until(lambda: all(map(remove, groups.values())))  # So qyard has left nothing in them.


def test_a_pool_without_root_fences_jobs_within_the_group_that_it_was_given(delegated, ada):
    enter = "".join(f"echo $$ > {group}/cgroup.procs; " for group in delegated.values())
    ada.qs("pool", "start", prefix=["sh", "-c", enter + 'exec "$@"', "-", *ada.prefix])
    (ad,) = ada.nodes().values()
    assert ad["TotalMemory"] == 300
    ran = ada.qs(
        "run", "--memory", "40M", "--", "sh", "-c", f"cat /proc/$$/cgroup; {GREEDY}", status=1
    )
    assert "Cgroup limit exceeded: it ran out of memory (limit 40M, peak 40M)" in ran.err
    for name, group in delegated.items():
        assert groups_in(ran.out)[name].parents[1] == group


def test_a_pool_that_may_make_no_groups_polls_memory(ada):
    hold = "dd if=/dev/zero bs=100M count=1 | sleep 600"
    ran = ada.qs("run", "--memory", "40M", "--", "sh", "-c", hold, status=1)
    assert "Memory limit exceeded: it ran out of memory (limit 40M, peak " in ran.err
