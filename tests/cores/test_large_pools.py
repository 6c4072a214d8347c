"""The cost of a job must not grow with the pool, nor with the number of users."""

import cProfile
from random import Random

import pytest

from qyard.model import messages
from qyard.model.states import State
from qyard.scheduling import assignments, dispatch, node_view, roster
from qyard.scheduling.effects import Send
from qyard.scheduling.manager import Heard, Ticked
from qyard.scheduling.rules import Terms
from tests.cores.instant import InstantPool
from tests.simulation.users import part


def calls(work):
    with cProfile.Profile(builtins=False) as profile:
        work()
    return sum(entry.callcount for entry in profile.getstats())


def pool_of(nodes, cpus):
    pool = InstantPool()
    for _ in range(nodes):
        pool.add_node(cpus=cpus)
    return pool


def pairings(pool):
    return sum(len(node.pairings) for node in pool.core.roster.nodes.values())


def test_a_submission_to_a_full_pool_does_not_visit_its_nodes():
    def cost(nodes):
        pool = pool_of(nodes, 1)
        cluster = pool.submit(part(1, nodes + 5))
        pool.answer_all()
        assert len(cluster.states[State.RUNNING]) == nodes
        return calls(lambda: pool.submit(part(1), owner="bob"))

    assert cost(100) < 1.1 * cost(10)


def test_a_job_is_judged_on_few_of_many_free_nodes():
    pool = pool_of(200, 4)
    cluster = pool.submit(part(1, 6))
    pool.answer_all()
    assert len(cluster.states[State.RUNNING]) == 6
    assert pairings(pool) <= 16


def test_a_job_with_a_rank_or_a_rare_need_finds_its_node_among_many():
    pool = pool_of(100, 4)
    pool.add_node(cpus=4, ad="[Requirements = true; Mips = 9]")
    ranked = pool.submit(part(1, rank="TARGET.Mips ?: 0"))
    needy = pool.submit(part(1, requirements="TARGET.Mips > 0"))
    pool.answer_all()
    assert [one.jobs[0].placement.node for one in (ranked, needy)] == ["n100", "n100"]


def test_ranked_jobs_take_the_best_nodes_and_are_judged_on_few_others():
    pool, speeds = InstantPool(), Random(0).sample(range(300), 300)
    for mips in speeds:
        pool.add_node(cpus=1, ad=f"[Requirements = true; Mips = {mips}]")
    pool.add_node(cpus=1, ad='[Requirements = true; Mips = TARGET.Owner == "bob" ? 999 : 0]')
    taken = []
    for owner in ("ann", "bob", "cyd"):
        cluster = pool.submit(part(1, 10, rank="TARGET.Mips"), owner=owner)
        pool.answer_all()
        places = (int(job.placement.node[1:]) for job in cluster.jobs.values())
        taken.append(sorted(([*speeds, 999][place] for place in places), reverse=True))
    best = [*range(299, 0, -1)]
    assert taken == [best[:10], [999, *best[10:19]], best[19:29]]
    assert pairings(pool) < 100


def test_a_node_that_changes_is_ranked_anew():
    pool = pool_of(100, 1)
    pool.submit(part(1, rank="TARGET.Mips ?: 0"))
    pool.answer_all()
    faster = messages.Profile("[Requirements = true; Mips = 9]", {"cpus": 1, "memory": 1_000})
    pool.core.roster.nodes["n77"].version = 0
    pool.step(Heard(77, messages.Heartbeat(1, 1, faster)))
    cluster = pool.submit(part(1, rank="TARGET.Mips ?: 0"))
    pool.answer_all()
    assert cluster.jobs[0].placement.node == "n77"


def fill_at_once(owners, delay_ms, **rules):
    """100 nodes arrive together. Returns how many offers it took, and each user's jobs."""
    pool = InstantPool(**rules)
    clusters = [pool.submit(part(1, 100), owner=f"u{user}") for user in range(owners)]
    with pool.without_ticks():
        for _ in range(100):
            pool.add_node(cpus=1)
    offers = pool.answer_late(delay_ms, lambda: sum(c.open_attempts for c in clusters) == 100)
    return offers, [cluster.open_attempts for cluster in clusters]


@pytest.mark.parametrize(("delay_ms", "most_offers"), [(20, 200), (1_500, 800)])
def test_users_who_compete_do_not_each_ask_every_node(delay_ms, most_offers):
    offers, shares = fill_at_once(100, delay_ms)
    assert offers <= most_offers
    assert shares == [1] * 100


def test_offers_go_by_fair_share_too():
    _, shares = fill_at_once(3, 20, users={"u1": Terms(weight=8)})
    assert shares == [10, 80, 10]


def test_nodes_beyond_one_pass_get_their_jobs_in_the_next(monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_CHANGED_PER_PASS", 7)
    assert fill_at_once(4, 20)[1] == [25] * 4


def test_an_answer_does_not_go_stale_behind_nodes_that_have_yet_to_be_asked(monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_CHANGED_PER_PASS", 5)
    pool = InstantPool()
    clusters = [pool.submit(part(1, 100), owner=f"u{user}") for user in range(20)]
    with pool.without_ticks():
        for _ in range(100):
            pool.add_node(cpus=1)
    for _ in range(30):
        pool.now_ms += 500
        with pool.without_ticks():
            pool.answer_all()
    assert sum(cluster.open_attempts for cluster in clusters) == 100


def test_a_slow_node_is_not_sent_its_whole_backlog_again():
    pool = pool_of(1, 1_000)
    pool.answer_all()
    pool.submit(part(1, 1_000, memory=1))
    pool._answer(pool._inbox.popleft())
    pool._inbox.clear()
    pool.now_ms += 200
    repeats = [one.message for one in pool.step(Ticked(0)) if isinstance(one, Send)]
    assert sum(len(one.attempts) for one in repeats) == assignments.MOST_REPEATED
    pool.finish(1_000)


def test_a_node_that_joins_is_not_judged_for_every_user():
    pool = InstantPool()
    for user in range(50):
        pool.submit(part(1, 5), owner=f"u{user}")
    pool.add_node(cpus=1)
    assert pairings(pool) == 1


@pytest.mark.parametrize("all_tried_up_to", [0, 64])
def test_shortlists_leave_no_room_unused(monkeypatch, all_tried_up_to):
    monkeypatch.setattr(roster, "SMALL_UP_TO", all_tried_up_to)
    pool = InstantPool()
    for number in range(30):
        pool.add_node(cpus=4, willing=number % 3 > 0)
    clusters = [pool.submit(part(1, 20), owner=f"u{user}") for user in range(5)]
    pool.answer_all()
    assert sum(len(one.states[State.RUNNING]) for one in clusters) == 20 * 4
    pool.finish(100)
    assert not pool.core.jobs.clusters


def test_readings_are_parsed_only_when_needed_and_are_never_stale(monkeypatch):
    pool, parsed, parse = pool_of(1, 1), [], node_view.parse_ad
    monkeypatch.setattr(node_view, "parse_ad", lambda text: parsed.append(text) or parse(text))
    node = pool.core.roster.nodes["n0"]
    for beat in range(1, 20):
        pool.step(Heard(0, messages.Heartbeat(beat, 1, readings=f"[Gpu0 = {beat}.5]")))
    assert len(parsed) == 1
    assert node.ad["Gpu0"] == 19.5
    pool.step(Heard(0, messages.Heartbeat(20, 1, readings="[Gpu1 = 2]")))
    assert node.reading_names == {"gpu1"}


def test_a_full_node_keeps_few_pairings(monkeypatch):
    monkeypatch.setattr(dispatch, "PAIRINGS_OF_FULL_NODES", 0)
    pool = pool_of(1, 1)
    for number in range(40):
        pool.submit(part(1, requirements=f"{number} >= 0"))
    pool.finish(40)
    assert pairings(pool) <= dispatch.FEWEST_PAIRINGS_KEPT


def test_a_large_template_goes_once_with_many_attempts(monkeypatch):
    pool, assigns = pool_of(1, 100), []
    answer = pool._answer
    monkeypatch.setattr(pool, "_answer", lambda send: assigns.append(send.message) or answer(send))
    pool.submit(part(1, 100, attrs={f"A{n}": "1" for n in range(30)}))
    pool.answer_all()
    carried = [len(one.templates) for one in assigns if isinstance(one, messages.Assign)]
    assert carried == [1, 0, 0, 0]
