"""Placement and budgets on random hosts, and device rules against a model of v1's lists."""

from itertools import combinations, product
from random import Random

import pytest

from qyard.cgroups.kernel.device_access import EVERYTHING, access_for, as_denials, as_grants
from qyard.cgroups.kernel.enclosure import Enclosure
from qyard.cgroups.kernel.limits import Budget
from qyard.cgroups.kernel.placement import Seating, Wish
from qyard.cgroups.kernel.topology import NumaNode, Topology
from qyard.cgroups.settings import NumberedDevices
from qyard.model.units import MIB
from tests.cgroups.sites import resolved

ORDERS = ("load_balanced", "load_packed", "job_balanced")


def random_host(rng):
    """Its threads are numbered in no order, and a NUMA node may lack cores or memory."""
    numbers = iter(rng.sample(range(200), 200))
    nodes = []
    for number in sorted(rng.sample(range(8), rng.randint(1, 5))):
        sizes = [rng.choice((1, 2, 2, 4)) for _ in range(rng.randint(not nodes, 5))]
        cores = tuple(tuple(sorted(next(numbers) for _ in range(size))) for size in sizes)
        nodes.append(NumaNode(number, cores, rng.randint(not nodes, 4) * 1_000 * MIB))
    return Topology(tuple(nodes), sum(node.memory_bytes for node in nodes))


def random_budget(rng, host):
    keys = {key: rng.random() < 0.5 for key in ("use_hyperthreads", "ncpus_are_cores")}
    sections = {
        "cpuset": {"exclude_cpus": rng.sample(range(200), rng.choice((0, 30)))},
        "memory": {"reserve_percent": rng.randrange(50)},
    }
    settings = resolved({"cgroup": sections, **keys}).settings
    return settings, Budget(settings, host, Enclosure())


def cpus_of(vnode):
    return [cpu for core in vnode.cores for cpu in core]


@pytest.mark.parametrize("seed", range(50))
def test_vnodes_share_out_what_the_file_leaves(seed):
    settings, budget = random_budget(rng := Random(seed), host := random_host(rng))
    assert sum(vnode.memory_bytes for vnode in budget.vnodes) >> 20 == budget.memory_bytes >> 20
    for vnode, node in zip(budget.vnodes, host.nodes, strict=True):
        assert vnode.memory_bytes <= node.memory_bytes
        cores = [core if settings.use_hyperthreads else core[:1] for core in node.cores]
        cores = [set(core) - set(settings.cgroup.cpuset.exclude_cpus) for core in cores]
        assert {thread for cpu in cpus_of(vnode) for thread in cpu} == set().union(*cores)
        assert vnode.cpus == sum(map(bool if settings.ncpus_are_cores else len, cores))


@pytest.mark.parametrize("seed", range(100))
def test_jobs_that_fit_share_nothing_and_span_the_fewest_numa_nodes(seed):
    _, budget = random_budget(rng := Random(seed), random_host(rng))
    seating, seats, order = Seating(), [], rng.choice(ORDERS)
    for _ in range(60):
        busy = {thread for seat in seats for thread in seat.threads}
        cpus = {v.number: [c for c in cpus_of(v) if busy.isdisjoint(c)] for v in budget.vnodes}
        room = {
            v.number: v.memory_bytes - sum(seat.memory.get(v.number, 0) for seat in seats)
            for v in budget.vnodes
        }
        wish = Wish(rng.choice((1, 1, 2, 3, 7)), rng.choice((0, 100, 900, 3_000)) * MIB)

        def suffice(nodes, cpus=cpus, room=room, wish=wish):
            has_cpus = sum(len(cpus[node]) for node in nodes) >= wish.cpus
            return has_cpus and sum(room[node] for node in nodes) >= wish.memory_bytes

        if not suffice(cpus):
            if seats:
                seating.leave(seats.pop(rng.randrange(len(seats))))
            continue
        seat = seating.find(budget.vnodes, wish, order)
        given = [cpu for node in seat.memory for cpu in cpus[node] if cpu[0] in seat.threads]
        assert len(given) == wish.cpus
        assert seat.threads == tuple(sorted(thread for cpu in given for thread in cpu))
        assert sum(seat.memory.values()) == wish.memory_bytes
        assert all(size <= room[node] for node, size in seat.memory.items())
        assert not any(map(suffice, combinations(cpus, len(seat.memory) - 1)))
        seating.take(seat)
        seats.append(seat)


@pytest.mark.parametrize("seed", range(30))
def test_an_overbooked_host_is_loaded_evenly_and_stuck_threads_are_avoided(seed):
    vnodes = Budget(None, random_host(rng := Random(seed)), Enclosure()).vnodes
    threads = [thread for vnode in vnodes for (thread,) in cpus_of(vnode)]
    stuck = set(rng.sample(threads, rng.randrange(len(threads))))
    seating, jobs = Seating(), dict.fromkeys(set(threads) - stuck, 0)
    for _ in range(3 * len(jobs)):
        seating.take(seat := seating.find(vnodes, Wish(1), rng.choice(ORDERS), stuck=stuck))
        jobs[seat.threads[0]] += 1
    assert set(jobs.values()) == {3}


@pytest.mark.parametrize("order", ORDERS)
def test_a_job_sits_near_its_gpu(order):
    nodes = tuple(NumaNode(n, ((2 * n,), (2 * n + 1,)), 1_000 * MIB) for n in range(3))
    vnodes = Budget(None, Topology(nodes, 3_000 * MIB), Enclosure()).vnodes
    assert Seating().find(vnodes, Wish(2, MIB, near={1}), order) == ((2, 3), {1: MIB})


def covers(rules, kind, major, minor, letter):
    return any(
        rule.type in ("a", kind)
        and rule.major in ("*", major)
        and rule.minor in ("*", minor)
        and letter in rule.access
        for rule in rules
    )


@pytest.mark.parametrize("seed", range(100))
def test_v1_lists_allow_exactly_what_the_file_and_the_gpus_say(seed):
    rng, majors, minors = Random(seed), (1, 195), (0, 1, 2)
    choices = ("abc", ("*", "*", *majors), ("*", "*", *minors), ("r", "rw", "m", "rwm", "rwm"))
    rules = [NumberedDevices(*map(rng.choice, choices)) for _ in range(rng.randrange(4))]
    others = {(195, minor) for minor in rng.sample(minors, rng.randrange(3))}
    access = access_for(rules, (), others)
    grants, denials = as_grants(access, EVERYTHING, majors), as_denials(access)
    for use in product("bc", majors, minors, "rwm"):
        is_allowed = covers(rules, *use) and not (use[0] == "c" and use[1:3] in others)
        assert covers(grants, *use) == is_allowed
        assert denials is None or covers(denials, *use) != is_allowed
