"""No user's expressions take more than a slice of any one step, or keep others waiting."""

import cProfile
import tracemalloc

import pytest

from qyard.model.messages import Offer
from qyard.scheduling import manager
from tests.cores.instant import RUN_MS, InstantPool
from tests.cores.pool import Pool
from tests.simulation.users import part

# Each doubles the work of the one before, and none can be remembered.
DOUBLING = {f"A{n}": f'eval("A{n - 1}") + eval("A{n - 1}") + random(2)' for n in range(1, 40)}
HEAVY = {"requirements": "A39 > 0", "attrs": DOUBLING | {"A0": "size(TARGET.Name)"}}


def calls_in_first_steps(nodes, *parts):
    pool = InstantPool()
    for number in range(nodes):
        pool.add_node(1, ad=f'[Name = "n{number}"; Requirements = TARGET.ProcId < 0]')
    with cProfile.Profile(builtins=False) as profile:
        pool.submit(*parts)
        pool.step(manager.Ticked(0))
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ((3, part(1, **HEAVY)), (60, part(1, **HEAVY))),
        ((1, part(1, 2_000)), (1, part(1, 5_000_000))),
        (
            (1, *(part(1, rank=str(n)) for n in range(500))),
            (1, *(part(1, rank=str(n)) for n in range(1_500))),
        ),
    ],
    ids=["nodes", "jobs matched singly", "unlike jobs"],
)
def test_a_step_is_bounded_however_many_there_are(small, large):
    assert calls_in_first_steps(*large) < 1.5 * calls_in_first_steps(*small)


def test_others_run_while_a_costly_job_is_being_judged():
    pool = Pool()
    for number in range(6):
        pool.join(f"n{number}")
    pool.users.submit(part(5, **HEAVY))
    pool.users.submit(part(5, 6), owner="bob")
    pool.wait(60)
    assert len(pool.done()) == 6
    assert pool.qm.core.matcher.resting


def test_an_attribute_in_a_branch_that_is_never_taken_makes_no_shapes():
    pool = Pool()
    pool.join("n", cpus=2, Requirements='TARGET.Owner == "ann" || TARGET.ProcId < 3')
    pool.users.submit(part(5, 300))
    pool.settle()
    assert (len(pool.done()), len(pool.sent(Offer))) == (300, 1)
    pool.users.submit(part(5, 300), owner="bob")
    pool.wait(3_000)
    assert pool.done()[300:] == [(2, 0), (2, 1), (2, 2)]


def test_a_job_far_down_an_array_is_found():
    pool = Pool()
    pool.join("n")
    pool.users.submit(part(5, 1_500, requirements="ProcId % 700 == 699"))
    pool.wait(5_000)
    assert pool.done() == [(1, 699), (1, 1_399)]


@pytest.mark.thorough
def test_nodes_that_look_alike_take_far_less_memory_than_their_text():
    libraries = ",".join(f"lib{number}.so" for number in range(900))
    common = "".join(f"Setting{n} = Cpus > {n} && Memory > {n}; " for n in range(300))
    texts = [f'[Name = "n{n}"; Libraries = "{libraries}"; {common}]' for n in range(101)]
    pool = InstantPool()
    pool.add_node(1, ad=texts.pop())
    tracemalloc.start()
    try:
        for text in texts:
            pool.add_node(1, ad=text + " ")  # A copy, as a heartbeat would bring.
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 0.5 * sum(map(len, texts))


def test_jobs_that_are_matched_singly_start_at_once_on_a_quiet_pool():
    pool = InstantPool()
    pool.add_node(2)
    for rounds in range(1, 4):
        began_ms = pool.now_ms = pool.now_ms + 60_000
        pool.step(manager.Ticked(0))
        pool.submit(part(1, 10, requirements="ProcId >= 0"))
        pool.finish(10 * rounds)
        assert pool.now_ms - began_ms < 6 * RUN_MS
