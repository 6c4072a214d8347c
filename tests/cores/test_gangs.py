"""Where and when parallel jobs start, and how they end."""

import pytest

from qyard.model import messages
from qyard.model.attempts import Result
from qyard.model.changes import Changes
from qyard.model.records import Gang, Placement
from qyard.model.spec import Parallel
from qyard.model.states import Action, Outcome, State
from qyard.scheduling.gang_endings import outcome_of
from qyard.scheduling.manager import Drained
from qyard.scheduling.rules import Terms
from tests.cores.pool import Pool
from tests.simulation.qe import GRACE_MS
from tests.simulation.users import part

SLACK_MS = 60  # Messages and commits.


def gang(members, duration_ms=1_000, count=1, *, pack=False, same=(), on_every=False, **spec):
    parallel = Parallel(members, "pack" if pack else "spread", same, on_every)
    return part(duration_ms, count, parallel=parallel, **spec)


def pool_of(names="abc", cpus=2, **rules):
    pool = Pool(**rules)
    for name in names:
        pool.add_host(name, cpus=cpus)
    pool.wait(1_500)
    return pool


def runs_of(pool, cluster):
    return [run for run in pool.runs() if run.job[0] == cluster]


def hosts_of(pool, cluster):
    return "".join(run.host.name for run in runs_of(pool, cluster))


def reserved(pool):
    return "".join(host.name for host in pool.hosts if pool.view(host.name).reservation)


def submit(pool, job, wait_ms=100, **options):
    pool.users.submit(job, **options)
    pool.wait(wait_ms)


def test_no_member_is_assigned_until_there_is_room_for_all():
    pool = pool_of(cpus=1)
    submit(pool, part(5_000))
    submit(pool, gang(3), 4_000)
    assert len(pool.sent(messages.Assign)) == 1
    pool.wait(2_500)
    assert sorted(hosts_of(pool, 2)) == [*"abc"]
    assert pool.state(2) is State.DONE


@pytest.mark.parametrize(
    ("members", "hosts"), [(2, "bb"), (4, "cccc"), (6, "ccccbb"), (7, "ccccbba")]
)
def test_packing_takes_the_fewest_nodes_and_then_the_best_ranked(members, hosts):
    pool = Pool()
    for name, cpus in {"a": 1, "b": 2, "c": 4}.items():
        pool.join(name, cpus=cpus)
    submit(pool, gang(members, pack=True, rank="-TARGET.Cpus"))
    assert hosts_of(pool, 1) == hosts[::-1]


def test_packed_members_get_gpus_of_their_own():
    pool = Pool()
    pool.join("a", cpus=4, resources={"gpu:A": 1_000, "gpu:B": 1_000})
    submit(pool, gang(2, pack=True, more={"gpus": 1}))
    assert sorted(name for run in pool.runs() for name in run.requests if ":" in name) == [
        "gpu:A",
        "gpu:B",
    ]


def test_requirements_rank_and_the_nodes_own_policies_hold_for_every_member():
    pool = Pool()
    for speed, name in enumerate("abcde"):
        pool.join(name, Speed=speed, Requirements=str(name != "d"))
    submit(pool, gang(2, requirements="TARGET.Speed < 4", rank="TARGET.Speed"))
    assert hosts_of(pool, 1) == "cb"


def test_it_takes_whichever_class_of_alike_nodes_has_room_first():
    pool = Pool()
    for name, fabric in {"a": "1", "b": "1", "c": "2", "d": "2", "e": "3"}.items():
        pool.join(name, Fabric=fabric)
    pool.join("f"), pool.join("g")
    submit(pool, part(60_000, requirements='TARGET.Name == "a"'))
    submit(pool, part(3_000, requirements='TARGET.Name == "c"'))
    submit(pool, gang(2, same=("Fabric",)), 1_000)
    assert reserved(pool) in ("ab", "cd")
    pool.wait(2_000)
    assert sorted(hosts_of(pool, 3)) == [*"cd"]


def test_two_gangs_that_each_need_most_nodes_take_turns():
    pool = pool_of("abcd", cpus=1)
    submit(pool, part([500, 900, 1_300, 1_700]))
    submit(pool, gang(3, count=3), owner="ann")
    submit(pool, gang(3, count=3), 9_000, owner="bob")
    order = [run.job[0] for run in pool.runs()[4::3]]
    assert sorted(order) == [2, 2, 2, 3, 3, 3]
    assert {*order[:3]} == {2, 3}


@pytest.mark.parametrize("small", [[40, 70, 110], [900, 1_700, 2_900]], ids=["ahead", "long"])
@pytest.mark.parametrize("asker", [{"owner": "bob"}, {"priority": 1}], ids=str)
@pytest.mark.parametrize("shape", [{"cpus": 2}, {"pack": True}, {"exclusive": True}], ids=str)
def test_a_stream_of_small_jobs_does_not_starve_it(small, asker, shape):
    pool = pool_of()
    submit(pool, part(small * 500), 4_010)
    job = gang(6 if "pack" in shape else 3, **shape, priority=asker.get("priority", 0))
    submit(pool, job, 2 * max(small) + SLACK_MS, owner=asker.get("owner", "ann"))
    assert pool.state(2) in (State.RUNNING, State.DONE)


def test_small_gangs_do_not_starve_a_large_one():
    pool = pool_of("abcd", cpus=1)
    submit(pool, gang(2, [700, 1_100, 1_300] * 30), 3_000)
    submit(pool, gang(4), 4_000, owner="bob")
    assert runs_of(pool, 2)


@pytest.mark.parametrize("other", [part(500, cpus=3), part(500, 3)], ids=["large", "small"])
def test_an_array_of_gangs_does_not_starve_another_user(other):
    pool = pool_of(cpus=3)
    submit(pool, gang(3, count=50, cpus=2), 2_500)
    submit(pool, other, 3_000, owner="bob")
    assert pool.state(2) is State.DONE


def test_a_gang_that_waits_for_some_nodes_leaves_the_others_to_the_next():
    pool = pool_of("abcd", cpus=1)
    submit(pool, part(60_000, requirements='TARGET.Name == "a"'))
    submit(pool, gang(2, requirements='TARGET.Name < "c"'))
    submit(pool, part([900, 1_300] * 50), 2_000)
    submit(pool, gang(2), 2_000, owner="bob")
    assert (sorted(hosts_of(pool, 4)), reserved(pool)) == ([*"cd"], "ab")


def test_only_jobs_that_will_end_in_time_run_on_its_reserved_nodes():
    pool = pool_of("ab", cpus=1)
    submit(pool, part(9_000, time_limit_s=10))
    submit(pool, gang(2))
    for limit_s in (None, 20, 5):
        submit(pool, part(1_000, time_limit_s=limit_s))
    pool.wait(9_000)
    assert [run.job[0] for run in pool.runs()] == [1, 5, 2, 2]


@pytest.mark.parametrize(
    "hopeless",
    [gang(4), gang(7, pack=True), gang(2, same=("Name",)), gang(2, same=("Nothing",)), gang(3)],
    ids=["spread", "pack", "unlike", "undefined", "limit"],
)
def test_one_that_the_pool_could_never_hold_reserves_nothing(hopeless):
    is_limited = hopeless.job.parallel == Parallel(3)
    pool = pool_of(users={"ann": Terms(max_cpus=2)} if is_limited else {})
    submit(pool, hopeless)
    submit(pool, gang(2), 1_200)
    submit(pool, part(1_000, 6), 1_100, owner="bob")
    assert (len(pool.done()), pool.state(1), reserved(pool)) == (7, State.IDLE, "")


def test_it_starts_when_the_missing_node_joins():
    pool = pool_of("ab")
    submit(pool, gang(3), 5_000)
    pool.join("c")
    assert sorted(hosts_of(pool, 1)) == [*"abc"]


def test_a_node_that_does_not_answer_is_done_without():
    pool = pool_of(cpus=1)
    pool.faults.cut_both_ways(pool.host("a"), 60_000)
    submit(pool, gang(2, rank='TARGET.Name == "a"'), 500)
    assert sorted(hosts_of(pool, 1)) == [*"bc"]


@pytest.mark.parametrize("first", ["gang", "plain"])
def test_the_higher_priority_goes_first(first):
    pool = pool_of("ab", cpus=1)
    submit(pool, part([1_000, 3_000]))
    submit(pool, gang(2, priority=int(first == "gang")), 1_500)
    submit(pool, part(1_000, 4, priority=int(first == "plain")), 9_000)
    order = [run.job[0] for run in pool.runs()][2:]
    assert order == ([2, 2, 3, 3, 3, 3] if first == "gang" else [3, 3, 3, 3, 2, 2])


@pytest.mark.parametrize(
    ("rules", "more"),
    [({"users": {"ann": Terms(max_cpus=3)}}, {}), ({"resources": {"seat": 3}}, {"seat": 1})],
    ids=["quota", "licence"],
)
def test_limits_count_every_member_and_are_gathered_for_it(rules, more):
    pool = pool_of(**rules)
    submit(pool, part([700, 1_100, 1_900] * 20, more=more), 1_000)
    submit(pool, gang(3, 5_000, more=more, priority=1), 3_000)
    assert [run.job[0] for run in pool.judge.running] == [2, 2, 2]


def test_fair_share_charges_every_member():
    pool = pool_of()
    submit(pool, gang(3, 5_000), 0)
    submit(pool, part(5_000), 6_000, owner="bob")
    ann, bob = (pool.qm.core.accounts[owner].usage() for owner in ("ann", "bob"))
    assert ann == pytest.approx(3 * bob, rel=0.03)


def test_it_preempts_only_once_that_would_let_all_members_start():
    pool = pool_of("ab", cpus=1)
    submit(pool, part(5_000))
    submit(pool, part(60_000, preemptible=True), owner="bob")
    submit(pool, gang(2), 4_000)
    assert not pool.sent(messages.Stop)
    pool.wait(1_000 + GRACE_MS)
    assert sorted(hosts_of(pool, 3)) == [*"ab"]


UPSETS = {
    "preempted": lambda pool: pool.users.submit(part(500, cpus=2), owner="bob"),
    "drained": lambda pool: pool.qm.step(Drained("b", drained=True, now=True)),
    "evicted": lambda pool: pool.faults.evict_by_policy(pool.host("b"), 1_000),
    "restarted": lambda pool: pool.faults.restart_qe(pool.host("b"), 0),
    "held": lambda pool: pool.users.command(1, Action.HOLD),
    "cancelled": lambda pool: pool.users.command(1, Action.CANCEL),
}


@pytest.mark.parametrize("upset", UPSETS.values(), ids=UPSETS)
def test_what_ends_one_member_ends_all_and_costs_no_retry(upset):
    pool = pool_of("ab")
    submit(pool, gang(2, 60_000, on_every=True, preemptible=True))
    members = pool.runs()
    upset(pool)
    pool.wait(2 * GRACE_MS)
    assert [run.alive for run in members] == [False, False]
    assert (pool.state(1) is not State.FAILED, pool.judge.jobs[1, 0].failures) == (True, 0)


@pytest.mark.parametrize("rerun", [True, False])
def test_after_a_lost_node_nothing_is_decided_until_its_lease_is_over(rerun):
    pool = pool_of()
    submit(pool, gang(2, 2_000, failing_percent=100, rerun=rerun))
    pool.faults.cut_both_ways(runs_of(pool, 1)[1].host, 60_000)
    pool.wait(7_000)  # The first member has failed meanwhile, as mpirun would.
    assert (pool.state(1), len(pool.runs())) == (State.RUNNING, 2)
    pool.wait(3_000)
    last = pool.store.jobs[1][0].last
    assert last.message == f"member 1, on {hosts_of(pool, 1)[1]}: its node stopped answering"
    assert (pool.state(1), len(pool.runs())) == ((State.RUNNING, 4) if rerun else (State.FAILED, 2))


def test_a_refusal_by_one_node_costs_the_job_nothing():
    pool = pool_of()
    submit(pool, gang(2, 10, rank='TARGET.Name < "c"', rerun=False), 200)
    pool.faults.cut_upstream(pool.host("b"), 300)  # So its new policy is not known.
    pool.host("b").reconfigure(Requirements="false")
    submit(pool, gang(2, 10, rank='TARGET.Name < "c"', rerun=False), 2 * GRACE_MS)
    results = [result for report in pool.sent(messages.Report, "b") for result in report.results]
    assert Outcome.REFUSED in {result.outcome for result in results}
    job = pool.store.jobs[2][0]
    assert (job.state, job.starts, job.losses, job.last_hosts) == (State.DONE, 1, 0, ("a", "c"))


def test_a_member_that_never_arrives_costs_the_job_nothing():
    pool = pool_of()
    submit(pool, gang(2, 10, rank='TARGET.Name < "c"'), 200)
    pool.faults.power_off(pool.host("b"), 60_000)
    submit(pool, gang(2, 10, rank='TARGET.Name < "c"'), 5_000)
    assert (pool.state(2), hosts_of(pool, 2)) == (State.IDLE, "a")
    pool.wait(5_000 + GRACE_MS)
    job = pool.store.jobs[2][0]
    assert (job.state, job.starts, job.losses, job.last_hosts) == (State.DONE, 1, 0, ("a", "c"))


def test_all_members_are_suspended_by_hand_or_by_one_node():
    def frozen():
        pool.wait(1_500)
        return pool.state(1), [run.frozen_since_ms is not None for run in pool.runs()]

    pool = pool_of()
    submit(pool, gang(3, 60_000))
    pool.users.command(1, Action.SUSPEND)
    assert frozen() == (State.SUSPENDED, [True] * 3)
    pool.users.command(1, Action.RESUME)
    assert frozen() == (State.RUNNING, [False] * 3)
    pool.host("b").reconfigure(Suspend="true")
    assert frozen() == (State.SUSPENDED, [True] * 3)
    pool.restart_qm()
    assert frozen() == (State.SUSPENDED, [True] * 3)
    pool.host("b").reconfigure(Suspend="false")
    assert frozen() == (State.RUNNING, [False] * 3)


def test_a_manager_that_starts_again_sends_the_same_member_again():
    pool = pool_of("ab")
    submit(pool, gang(2, 10), 200)
    pool.faults.cut_downstream(pool.host("b"), 300)
    submit(pool, gang(2, 10))
    sent = len(pool.sent(messages.Assign, "b"))
    pool.restart_qm()
    before, *after = pool.sent(messages.Assign, "b")[sent - 1 :]
    assert {again.attempts[0].member for again in after} == {before.attempts[0].member}
    assert (pool.state(2), len(runs_of(pool, 2))) == (State.DONE, 2)


def test_an_edit_takes_effect_on_one_that_waits():
    pool = pool_of()
    submit(pool, gang(3, cpus=3), 1_000)
    pool.users.command(1, Action.EDIT, changes=Changes({"cpus": 2}))
    pool.wait(1_500)
    assert pool.state(1) is State.DONE


def test_a_large_pool_puts_off_a_look_and_does_not_forget_it():
    pool = pool_of([f"n{number}" for number in range(60)], cpus=1)
    submit(pool, part(list(range(1_000, 1_060))))
    submit(pool, gang(60), 1_200)
    assert len(runs_of(pool, 2)) == 60


def test_gangs_that_wait_let_the_manager_sleep():
    pool = pool_of("abcdefghij")
    submit(pool, part(600_000, requirements='TARGET.Name == "a"'))
    submit(pool, part(600_000, 5, preemptible=True), owner="eve")
    for owner, members in {"ann": 10, "bob": 10, "cat": 11}.items():
        submit(pool, gang(members, cpus=2), 1_000, owner=owner)
    core, passes = pool.qm.core._dispatcher, []
    core.run = lambda run=core.run: passes.append(run())
    beats = len(pool.sent(messages.Heartbeat))
    pool.wait(10_000)
    assert reserved(pool) == "abcdefghij"
    assert len(passes) <= 5 * (len(pool.sent(messages.Heartbeat)) - beats)


OK, FAILS = (Outcome.EXITED, 0), (Outcome.EXITED, 3)
STOPPED, LOST, EVICTED = (Outcome.STOPPED, 0), (Outcome.LOST, 0), (Outcome.EVICTED, 0)
NO_MEMORY, NO_START = (Outcome.OUT_OF_MEMORY, 0), (Outcome.CANNOT_START, 0)


@pytest.mark.parametrize(
    ("ends", "ended_by", "waits", "decider"),
    [
        ([OK, FAILS, STOPPED], 0, False, 0),
        ([FAILS, OK, STOPPED], 0, False, 0),
        ([OK, LOST, OK], 0, False, 0),
        ([OK, LOST, STOPPED], 1, True, 1),
        ([OK, FAILS, OK], None, True, 0),
        ([FAILS, OK, LOST], 0, False, 2),
        ([LOST, EVICTED, LOST], 0, False, 1),
        ([LOST, LOST, NO_START], 1, False, 2),
        ([OK, NO_MEMORY, OK], 0, False, 1),
        ([FAILS, STOPPED, LOST], None, False, 1),
    ],
)
def test_the_outcome_is_the_cause_and_not_a_consequence(ends, ended_by, waits, decider):
    attrs = {"ParallelShutdownPolicy": '"WAIT_FOR_ALL"'} if waits else {}
    results = [Result(rank, *end, "why", 1, 10, 20, 30, rank) for rank, end in enumerate(ends)]
    members = tuple(Placement(rank, node, "") for rank, node in enumerate("abc"))
    job = gang(3, on_every=True, attrs=attrs).job
    found = outcome_of(job, Gang("", members, tuple(results), ended_by), results)
    assert (found.outcome, found.code) == ends[decider]
    assert found.message == f"member {decider}, on {'abc'[decider]}: " * bool(decider) + "why"
    assert (found.wall_ms, found.user_ms, found.system_ms, found.peak_kib) == (10, 60, 90, 2)
