"""How many pilots the work needs: by hand, against the real scheduler's queue, and at random."""

from random import Random

import pytest

from qyard.grid.demand import heads_of, wants_of
from qyard.grid.foresight import Foresight, with_lesson
from qyard.grid.plan import Seat, Share, Supply, Want, plan
from qyard.model.batch_system import BatchSystem
from qyard.model.pilots import Source, SourceState
from qyard.model.spec import JobSpec, Parallel, Part
from qyard.scheduling.diagnosis import Diagnosis
from qyard.scheduling.manager import Ticked
from qyard.scheduling.rules import Rules, Terms
from tests.cores.instant import InstantPool

GPU = {"cpus": 8, "gpu:0": 1_000, "gpu:1": 1_000}


def jobs(count, cpus=1, requests=None, **more):
    return Part(JobSpec(("true",), "/", requests={"cpus": cpus, **(requests or {})}, **more), count)


def needed(pool, learned=(), coming=0, learned_at=1, **terms):
    source = Source("abcdef", "s", "s", BatchSystem(), **{"cpus": 4, "most": 1_000, **terms})
    state = SourceState("abcdef", "ann", "", 0, learned=learned, learned_at=learned_at)
    foresight = Foresight(pool.core, source, state)
    list(foresight.study(heads_of(pool.core, "ann")))
    wants = wants_of(pool.core, "ann", {"s": foresight})
    return plan(wants, [Supply("s", foresight.size, coming, coming, source.most - coming)])[
        "s"
    ].more


@pytest.mark.parametrize(
    ("part", "terms", "pilots"),
    [
        (jobs(9), {}, 3),
        (jobs(9), {"coming": 2}, 1),
        (jobs(1_000_000), {}, 1_000),
        (jobs(200_000), {"cpus": 128, "most": 10_000}, 1_563),
        (jobs(4, cpus=3), {}, 4),
        (jobs(4, cpus=5), {}, 0),
        (jobs(4, exclusive=True), {}, 4),
        (jobs(8, requests={"memory": 600}), {"memory": 1_200}, 4),
        (jobs(8, requests={"memory": 600}), {}, 1),  # It will tell how much they get.
        (jobs(8, requests={"gpus": 1}), {}, 0),
        (jobs(8, requests={"gpus": 1}), {"gpus": 2}, 4),
        (jobs(8, requests={"milligpus": 500}), {"gpus": 1}, 4),
        (jobs(8, time_limit_s=3_000), {}, 2),
        (jobs(8, time_limit_s=3_600), {}, 0),
        (jobs(1_000, time_limit_s=6), {}, 25),
        (jobs(1, time_limit_s=1), {}, 1),
        (jobs(8, hold=True), {}, 0),
        (jobs(8, universe="local"), {}, 0),
        (jobs(8, requirements='TARGET.Cpus > 2 && OpSys == "LINUX"'), {}, 2),
        (jobs(8, requirements="TARGET.Cpus > 4"), {}, 0),
        (jobs(8, requirements="false"), {}, 0),
        (jobs(8, requirements="HasFit"), {}, 1),
        (jobs(8, requirements="HasFit"), {"coming": 1}, 0),
        (jobs(8, requirements="HasFit"), {"learned": (("[Cpus = 4]", {"cpus": 4}),)}, 0),
        (jobs(8, requirements="HasFit"), {"learned": (("[HasFit = true]", {"cpus": 2}),)}, 4),
        (jobs(4, requirements="MY.ProcId == 3"), {}, 1),
        (jobs(2, parallel=Parallel(3)), {}, 3),
        (jobs(1, parallel=Parallel(6, "pack")), {}, 2),
        (jobs(1, parallel=Parallel(3)), {"most": 2}, 0),
    ],
)
def test_the_number_of_pilots(part, terms, pilots):
    pool = InstantPool()
    pool.submit(part)
    pool.submit(jobs(100), owner="bob")
    assert needed(pool, **terms) == pilots


def test_a_pilot_with_a_long_ad_teaches_too_and_the_lessons_stay_bounded():
    pool, learned = InstantPool(), ()
    pool.submit(jobs(8, requirements="HasFit"))
    for cpus in (1, 2, 4):
        pool.add_node(cpus, ad=f'[Cpus = {cpus}; Long = "{"x" * 100_000}"]')
        learned = with_lesson(learned, [*pool.core.roster.nodes.values()][-1])
    assert [size["cpus"] for _, size in learned] == [4, 2]
    assert (needed(pool), needed(pool, learned)) == (1, 0)


@pytest.mark.parametrize(
    ("age_s", "asked", "pilots"), [(0, None, 0), (2 * 86_400, None, 1), (2 * 86_400, 500, 0)]
)
def test_the_memory_that_one_pilot_happened_to_get_is_not_final(age_s, asked, pilots):
    pool = InstantPool()
    pool.submit(jobs(8, requests={"memory": 600}))
    (lane,) = heads_of(pool.core, "ann")
    submitted_at = Diagnosis(pool.core, lane.cluster, 0).job["QDate"]
    learned = (("[Memory = 500]", {"cpus": 4, "memory": 500}),)
    assert needed(pool, learned, learned_at=submitted_at - age_s, memory=asked) == pilots


def test_limits_are_shared_by_all_that_draw_on_them():
    pool = InstantPool()
    pool.submit(jobs(100), jobs(100, priority=1, time_limit_s=5), max_running=8)
    assert needed(pool) == 2
    pool.submit(jobs(100, cpus=2))
    assert needed(pool) == 52
    pool.step(Rules(1 << 40, True, users={"ann": Terms(max_cpus=12)}))
    assert needed(pool) == 3


@pytest.mark.parametrize(("count", "pilots"), [(1_000, 0), (200_000, 249)])
def test_short_jobs_call_for_a_slot_for_each_minute_of_work(count, pilots):
    pool = InstantPool()
    pool.add_node(8)
    pool.submit(jobs(count))
    pool.finish(16)  # They take 0.3 s each.
    assert needed(pool) == pilots
    pool.submit(jobs(40))  # Of which nothing is known.
    assert needed(pool) == pilots + 10
    pool.now_ms += 60_000  # And those that now run are not short after all.
    pool.step(Ticked(0))
    assert needed(pool, most=250) == 250


def test_room_counts_on_a_node_that_has_yet_to_answer_unless_it_will_decline():
    pool = InstantPool()
    pool.add_node(8, ad="[Requirements = false]")
    pool.submit(jobs(12))
    assert needed(pool) == 3
    pool.add_node(8)
    assert needed(pool) == 1


def test_a_slow_queue_keeps_its_pilots_and_lets_another_source_try():
    want = [Want(8, dict.fromkeys("ab", Seat({"cpus": 1})))]
    other = Supply("b", {"cpus": 4}, 0, 0, 9)
    assert plan(want, [other, Supply("a", {"cpus": 4}, 2, 2, 9)]) == {"a": (2, 0), "b": (0, 0)}
    assert plan(want, [other, Supply("a", {"cpus": 4}, 2, 0, 9)]) == {"a": (2, 0), "b": (0, 2)}


def test_gpus_are_left_for_the_jobs_that_need_them():
    wants = [
        Want(99, dict.fromkeys("ab", Seat({"cpus": 1}))),
        Want(3, {"a": Seat({"cpus": 1, "gpus": 1})}),
    ]
    shares = plan(wants, [Supply("a", GPU, 0, 0, 9), Supply("b", {"cpus": 4}, 0, 0, 1)])
    assert shares == {"a": Share(0, 2), "b": Share(0, 1)}


def first_fit(size, wants):
    """Job by job, the largest first."""
    pilots = []
    for want in sorted(
        wants, key=lambda w: min(size[n] // a for n, a in w.seats["s"].takes.items())
    ):
        takes = want.seats["s"].takes
        for _ in range(want.jobs):
            free = next((one for one in pilots if all(one[n] >= takes[n] for n in takes)), None)
            if free is None:
                pilots.append(free := dict(size))
            free |= {name: free[name] - takes[name] for name in takes}
    return len(pilots)


@pytest.mark.parametrize("seed", range(100))
def test_it_asks_for_what_packing_job_by_job_would_and_then_for_no_more(seed):
    rng = Random(seed)
    size = {"cpus": rng.randint(1, 16), "memory": rng.randint(1, 64)}
    seats = ({name: rng.randint(1, most) for name, most in size.items()} for _ in range(5))
    wants = [Want(rng.randint(1, 40), {"s": Seat(takes)}) for takes in seats]
    enough, coming, room = first_fit(size, wants), rng.randrange(60), rng.randrange(200)
    useful, more = plan(wants, [Supply("s", size, coming, coming, room)])["s"]
    assert (useful, more) == (min(coming, enough), max(0, min(room, enough - coming)))
    if more:
        assert plan(wants, [Supply("s", size, coming + more, 0, room - more)])["s"] == (
            coming + more,
            0,
        )
