"""Tests that need the guest's NUMA nodes, hyperthreads, swap and huge pages, on v1 and on v2.

Its threads 0 to 3 are on node 0, and each even one shares a core with the next.
"""

import contextlib
import signal
from pathlib import Path

import pytest

from qyard.cgroups.kernel.controls import parse_list
from qyard.model.units import MIB
from qyard.runner.control import Bounds
from qyard.runner.meter import Meter
from tests.cgroups.host import PYTHON, allocate

CPUSET = {"cpuset": {}, "memory": {}}


def allowed(yard, fence):
    """The threads and the NUMA nodes that the kernel lets a process in there use."""
    _, words = yard.run(fence, "grep", "_allowed_list", "/proc/self/status")
    return parse_list(words[1]), parse_list(words[3])


@contextlib.contextmanager
def threads_off(*threads):
    switches = [Path(f"/sys/devices/system/cpu/cpu{thread}/online") for thread in threads]
    for switch in switches:
        switch.write_text("0")
    try:
        yield
    finally:
        for switch in switches:
            switch.write_text("1")


@pytest.mark.parametrize(
    ("keys", "cpus", "threads"),
    [
        ({}, 4, [0, 2]),
        ({"use_hyperthreads": True}, 8, [0, 1]),
        ({"use_hyperthreads": True, "ncpus_are_cores": True}, 4, [0, 1, 2, 3]),
    ],
)
def test_hyperthreads_are_counted_as_the_file_says(yard, keys, cpus, threads):
    assert yard.configure(CPUSET, **keys).resources.get("cpus", 8) == cpus
    assert allowed(yard, yard.fence(cpus=2)) == (threads, [0])


def test_use_hyperthreads_with_one_thread_a_core(yard):
    with threads_off(1, 3, 5, 7):
        capacity = yard.configure(
            CPUSET, use_hyperthreads=True, ncpus_are_cores=True, vnode_per_numa_node=True
        )
        assert [vnode["Cpus"] for vnode in capacity.attributes["Vnodes"]] == [2, 2]
        assert allowed(yard, yard.fence(cpus=2)) == ([0, 2], [0])


@pytest.mark.parametrize(("order", "node"), [("load_balanced", 1), ("load_packed", 0)])
def test_jobs_are_spread_over_numa_nodes_or_packed(yard, order, node):
    yard.configure(CPUSET, placement_type=order)
    assert [allowed(yard, yard.fence())[1] for _ in range(2)] == [[0], [node]]


def test_a_job_spans_numa_nodes_only_when_it_must(yard):
    yard.configure(CPUSET, use_hyperthreads=True)
    small = yard.fence()
    whole = yard.fence(cpus=4)
    assert allowed(yard, whole) == ([4, 5, 6, 7], [1])
    yard.release(whole)
    yard.release(small)
    wide = yard.fence(cpus=5)
    assert allowed(yard, wide)[1] == [0, 1]
    yard.release(wide)
    assert allowed(yard, yard.fence(memory=700)) == ([0], [0, 1])


def test_excluded_cpus_and_no_memory_fences(yard):
    section = {"exclude_cpus": ["0-2"], "mem_fences": False, "mem_hardwall": True}
    assert yard.configure({"cpuset": section}, use_hyperthreads=True).resources["cpus"] == 5
    fence = yard.fence(exclusive=True)
    assert allowed(yard, fence) == ([3, 4, 5, 6, 7], [0, 1])
    yard.release(fence)
    assert allowed(yard, yard.fence())[1] == [0, 1]


def test_vnodes_add_up_to_the_node(yard):
    sections = {"cpuset": {}, "memory": {"reserve_amount": "200MB"}}
    assert "Vnodes" not in yard.configure(sections).attributes
    capacity = yard.configure(sections, vnode_per_numa_node=True)
    vnodes = capacity.attributes["Vnodes"]
    assert [(vnode["Name"], vnode["Cpus"]) for vnode in vnodes] == [("numa0", 2), ("numa1", 2)]
    assert sum(vnode["Memory"] for vnode in vnodes) == capacity.resources["memory"] < 800


def test_swap_is_limited_on_top_of_memory(yard):
    swap = {"default": "24MB", "manage_cgswap": True, "reserve_amount": "55MB"}
    capacity = yard.configure({"memory": {"swappiness": 60}, "memsw": swap})
    assert capacity.resources["cgswap"] == 199
    assert yard.run(yard.fence(memory=16), *allocate(24))[0] == 0
    fence = yard.fence(memory=16)
    assert yard.run(fence, *allocate(48))[0] == -signal.SIGKILL
    assert fence.gauge.read().hit_limit
    assert yard.run(yard.fence(memory=16, cgswap=64), *allocate(48))[0] == 0


def test_swappiness_of_zero_keeps_a_job_out_of_swap(yard):
    yard.configure({"memory": {"swappiness": "vntype in: swapping"}})
    assert yard.run(yard.fence(memory=16), *allocate(24))[0] == -signal.SIGKILL


def test_a_soft_limit_lets_a_job_use_its_swap_as_memory(yard):
    yard.configure({"memory": {"soft_limit": True}, "memsw": {"default": "16MB"}})
    fence = yard.fence(memory=16)
    assert yard.run(fence, *allocate(24))[0] == 0
    assert fence.gauge.read().peak_bytes > 24 * MIB
    assert yard.run(fence, *allocate(40))[0] == -signal.SIGKILL


def test_huge_pages_are_limited_and_named_as_the_cause(yard):
    assert yard.configure({"hugetlb": {"default": "2MB"}}).resources["hugetlb"] == 15
    touch = "import mmap; m = mmap.mmap(-1, 4 << 20, mmap.MAP_PRIVATE | 0x40000); m[0] = m[-1] = 1"
    assert yard.run(yard.fence(hugetlb=4), *PYTHON, touch)[0] == 0
    fence = yard.fence()
    assert yard.run(fence, *PYTHON, touch)[0] == -signal.SIGBUS
    meter = Meter(Bounds(fence.gauge))
    meter.finish(exit_code=0)
    assert meter.can_judge and not meter.excess
    meter.finish(exit_code=None)
    assert meter.notice == b"qyard: Cgroup limit exceeded: it ran out of huge pages (limit 2M)\n"
