"""What DAGMan's keywords mean, on the state machine alone."""

import pytest

from qyard.model.progress import Course, Ending, Stage
from qyard.model.workflow import Hook, Link, Node, Settings, Workflow
from qyard.workflow import briefing
from qyard.workflow.board import Activity
from qyard.workflow.flow import Flow
from qyard.workflow.graph import Graph
from qyard.workflow.throttles import MAX_OPEN_SUBMITS, USUAL_MAX_IDLE

SCRIPT = Hook(("script",))


def node(name, **more):
    return Node(name, file="job.sub", **more)


class Play:
    def __init__(self, *nodes, links=(), **settings):
        self.places = {one.name: place for place, one in enumerate(nodes)}
        made = [Link(*(tuple(map(self.places.get, side)) for side in link)) for link in links]
        workflow = Workflow(Settings("/", **settings), nodes, tuple(made))
        self.flow, self.now_s, self.seen = Flow(7, Graph(workflow), Course(), {}), 100, []
        self.answer("begin")

    def steps(self):
        while self.flow.advance(self.now_s):
            pass
        steps = (briefing.step(self.flow, ticket) for ticket in briefing.open_tickets(self.flow))
        return {f"{s.kind} {s.node.name}" if s.node else s.kind: s for s in steps}

    def answer(self, name, code=0):
        step = self.steps()[name]
        self.flow.settle(int(step.ticket), code, "", self.now_s)
        return step

    def submit(self, name):
        step = self.steps()[f"submit {name}"]
        self.flow.attach(self.flow.submitting(int(step.ticket)), 50, 1)
        return step

    def finish(self, name, code=0):
        self.flow.finish(self.places[name], Ending(code, 1, 0, ((code, 1),)))

    def to_the_end(self, codes=None):
        """Everything returns 0, or what `codes` has for it. Gives the workflow's exit code."""
        while steps := self.steps():
            name, step = next(iter(steps.items()))
            self.seen.append(name)
            code = (codes or {}).get(name, 0)
            if step.kind == "submit" and code != -1001:
                self.submit(step.node.name)
                self.finish(step.node.name, code)
            else:
                self.answer(name, code)
            self.last = step
        assert self.flow.course.stage is Stage.OVER
        return self.flow.course.exit_code

    def standings(self):
        return " ".join(self.flow.board.standings)


def test_a_subdag_begins_afresh_only_once():
    play = Play(node("U", role="subdag"), is_afresh=True)
    assert play.submit("U").is_afresh
    play.flow.cancel()
    play.finish("U", -1002)
    play.answer("end")
    play.flow.retry(None)
    assert not play.submit("U").is_afresh


def test_the_status_file_is_asked_for_after_news_and_no_oftener_than_stated():
    play = Play(node("A"), status_file="status", status_every_s=5)
    play.answer("status")
    assert play.flow.wake_at_s is None
    play.submit("A")
    assert not play.steps() and play.flow.wake_at_s == 105
    play.now_s = 105
    assert list(play.steps()) == ["status"]
    play.finish("A")
    assert list(play.steps()) == ["status"]
    play.answer("status")
    assert list(play.steps()) == ["end"]


BOTH = {"pre": SCRIPT, "post": SCRIPT}


@pytest.mark.parametrize(
    ("traits", "settings", "codes", "seen", "result"),
    [
        ({}, {}, {"submit": 3}, "submit", 1),
        (BOTH, {}, {}, "pre submit post", 0),
        (BOTH, {}, {"submit": 3}, "pre submit post", 0),
        (BOTH, {}, {"post": 3}, "pre submit post", 1),
        (BOTH, {}, {"pre": 3}, "pre", 1),
        (BOTH, {"always_run_post": True}, {"pre": 3}, "pre post", 0),
        ({"pre": SCRIPT}, {"always_run_post": True}, {"pre": 3}, "pre", 1),
        (BOTH | {"pre_skip": 3}, {"always_run_post": True}, {"pre": 3}, "pre", 0),
        (BOTH | {"noop": True}, {}, {}, "pre post", 0),
        (BOTH | {"done": True}, {}, {}, "", 0),
        ({"retries": 2}, {}, {"submit": 3}, "submit submit submit", 1),
        ({"retries": 2, "retries_left": 1}, {}, {"submit": 3}, "submit submit", 1),
        ({"retries": 2, "unless_exit": 3}, {}, {"submit": 3}, "submit", 1),
        (BOTH | {"retries": 1}, {}, {"post": 1}, "pre submit post pre submit post", 1),
        (BOTH | {"retries": 1}, {}, {"submit": -1001, "post": 1}, "pre submit post", 1),
        ({"retries": 2, "abort_on": 3}, {}, {"submit": 3}, "submit", 3),
        ({"abort_on": 3, "abort_return": 0}, {}, {"submit": 3}, "submit", 0),
        (BOTH | {"abort_on": 3}, {}, {"submit": 3}, "pre submit post", 0),
        (BOTH | {"abort_on": 3}, {"always_run_post": True}, {"pre": 3}, "pre", 3),
        (BOTH | {"abort_on": 3, "abort_return": 9}, {}, {"post": 3}, "pre submit post", 9),
    ],
)
def test_who_decides_a_nodes_result(traits, settings, codes, seen, result):
    play = Play(node("A", **traits), **settings)
    assert play.to_the_end({f"{kind} A": code for kind, code in codes.items()}) == result
    assert [name.split()[0] for name in play.seen] == [*seen.split(), "end"]


def test_a_failure_leaves_its_descendants_futile_and_the_rest_goes_on():
    play = Play(*map(node, "ABCDE"), links=[("A", "BC"), ("BC", "D"), ("C", "E")])
    assert play.to_the_end({"submit B": 1}) == 1
    assert play.standings() == "done failed done futile done"
    assert (play.last.done, play.last.failed) == (("A", "C", "E"), ("B",))
    play.seen.clear()
    assert play.flow.retry(None) == 2
    assert play.to_the_end() == 0 and play.seen == ["submit B", "submit D", "end"]
    assert play.flow.retry(None) == 0


def test_the_macros_of_a_post_script():
    play = Play(node("A"), node("B", retries=4, **BOTH), links=[("A", "B")])
    play.submit("A")
    play.finish("A")
    assert "RETURN" not in play.answer("pre B").facts
    assert play.submit("B").parents == ("A",)
    play.flow.finish(1, Ending(3, 5, 1, ((0, 2), (3, 1), (0, 1))))
    assert play.steps()["post B"].facts == {
        "NODE": "B",
        "JOB": "B",
        "RETRY": "0",
        "MAX_RETRIES": "4",
        "DAGID": "7",
        "DAG_STATUS": "0",
        "NODE_COUNT": "2",
        "QUEUED_COUNT": "0",
        "DONE_COUNT": "1",
        "FAILED_COUNT": "0",
        "FUTILE_COUNT": "0",
        "JOBID": "50.4",
        "CLUSTERID": "50",
        "JOB_COUNT": "5",
        "RETURN": "3",
        "SUCCESS": "False",
        "PRE_SCRIPT_RETURN": "0",
        "JOB_ABORT_COUNT": "1",
        "EXIT_CODES": "0,3",
        "EXIT_CODE_COUNTS": "0:3,3:1",
        "EXIT_CODE_LIST": "0,0,3,0",
    }


@pytest.mark.parametrize(("how", "status"), [("fail", "2"), ("abort", "3"), ("cancel", "4")])
def test_final_runs_last_whatever_has_happened(how, status):
    play = Play(node("A", abort_on=9), node("B"), node("F", role="final"))
    play.submit("A")
    play.submit("B")
    if how == "cancel":
        play.flow.cancel()
    play.finish("A", 9 if how == "abort" else 1)
    assert not play.steps()
    assert (play.flow.board.rows[1].stop is None) == (how == "fail")
    play.finish("B")
    assert play.steps()["submit F"].facts["DAG_STATUS"] == status
    assert bool(play.to_the_end()) == (how == "cancel")


def test_a_failed_final_fails_the_workflow():
    assert Play(node("A"), node("F", role="final")).to_the_end({"submit F": 5}) == 1


def test_a_deferred_script_frees_its_place_until_its_date():
    play = Play(node("A", pre=Hook(("s",), (4, 60))), node("B", pre=SCRIPT), max_pre=1)
    first = play.answer("pre A", 4)
    play.answer("pre B")
    play.now_s += 59
    assert list(play.steps()) == ["submit B"] and play.flow.wake_at_s == 160
    play.now_s += 1
    assert play.steps()["pre A"].ticket != first.ticket


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_deferred_script_does_not_wait_for_a_date_that_was_set_back(is_restarted):
    play = Play(node("A", pre=Hook(("s",), (4, 60))))
    play.now_s = 100_000
    play.answer("pre A", 4)
    if is_restarted:
        play.flow = Flow(7, play.flow.graph, play.flow.course, play.flow.board.rows)
    play.now_s = 100
    assert not play.steps()
    play.now_s = 160
    assert list(play.steps()) == ["pre A"]


def test_a_status_file_does_not_wait_for_a_date_that_was_set_back():
    play = Play(node("A"), status_file="status", status_every_s=60, status_always=True)
    play.answer("status")
    play.now_s = 0
    assert "status" not in play.steps()
    play.now_s = 60
    assert "status" in play.steps()


def test_priority_and_categories_choose_who_is_next():
    nodes = [node(name, category="c", priority=n) for n, name in enumerate("ABC")]
    play = Play(
        *nodes, node("D", priority=-1), node("E", priority=-2), categories={"c": 1}, max_jobs=2
    )
    assert list(play.steps()) == ["submit C", "submit D"]
    play.submit("C")
    play.finish("C")
    assert list(play.steps()) == ["submit D", "submit B"]


def test_a_wide_workflow_does_not_flood_the_queue():
    play, queued = Play(*(node(f"n{n}") for n in range(3_000))), 0
    while steps := play.steps():
        assert len(steps) <= MAX_OPEN_SUBMITS
        for step in steps.values():
            play.flow.attach(play.flow.submitting(int(step.ticket)), 50, 1)
        queued += len(steps)
    assert queued == USUAL_MAX_IDLE
    play.flow.observe(0, Activity(running=1))
    assert len(play.steps()) == 1


def test_a_service_starts_first_is_stopped_last_and_counts_for_nothing():
    play = Play(node("A"), node("S", role="service"), max_jobs=1)
    assert list(play.steps()) == ["submit S", "submit A"]
    play.submit("S")
    play.submit("A")
    play.finish("A")
    assert not play.steps() and play.flow.board.rows[1].stop is not None
    play.finish("S", -1002)
    assert play.to_the_end() == 0 and play.flow.course.counts == {"done": 1}


def test_nothing_starts_before_the_provisioner_says_so():
    play = Play(node("A"), node("P", role="provisioner"))
    play.submit("P")
    assert not play.steps()
    play.flow.note_provisioned()
    assert list(play.steps()) == ["submit A"]
    play = Play(node("A"), node("P", role="provisioner"))
    assert play.to_the_end({"submit P": 1}) == 1 and play.seen == ["submit P", "end"]


def test_a_hold_script_runs_once_for_each_hold_and_decides_nothing():
    play = Play(node("A", hold=SCRIPT))
    play.submit("A")
    for _ in range(2):
        play.flow.observe(0, Activity(held=1))
        play.answer("hold A", 1)
        play.flow.observe(0, Activity(held=1))
        assert not play.steps()
        play.flow.observe(0, Activity(idle=1))
    play.finish("A")
    assert play.to_the_end() == 0


def test_a_retried_node_waits_until_all_below_it_has_stopped():
    play = Play(node("A"), node("B", pre=SCRIPT), links=[("A", "B")])
    play.submit("A")
    play.finish("A")
    ticket = int(play.steps()["pre B"].ticket)
    assert play.flow.retry([0]) == 2
    assert list(play.steps()) == ["pre B"] and briefing.open_tickets(play.flow) == {ticket: True}
    play.answer("pre B", 0)
    assert play.to_the_end() == 0 and play.seen == ["submit A", "pre B", "submit B", "end"]
