"""Random workflows, with the manager rebuilt from its stored rows at any point."""

import shutil
import subprocess
from collections import Counter
from itertools import product
from random import Random

import msgspec
import pytest

from qyard.model.errors import InputError
from qyard.model.progress import Course, Ending, NodeProgress, Phase, Stage, Standing
from qyard.model.workflow import Hook, Link, Node, Settings, Workflow
from qyard.model.workflow_checks import WorkflowSubmission, checked
from qyard.workflow import briefing
from qyard.workflow.board import Activity
from qyard.workflow.cycles import find_cycle
from qyard.workflow.dot import dot
from qyard.workflow.flow import Flow
from qyard.workflow.graph import Graph
from tests.data import need


def random_workflow(rng):
    def hook():
        return rng.choice([None, None, Hook(("s",)), Hook(("s",), (4, 2))])

    count, links = rng.randint(1, 9), []
    nodes = [
        Node(
            f"n{n}",
            file="f",
            noop=rng.random() < 0.15,
            done=rng.random() < 0.1,
            pre=hook(),
            post=hook(),
            hold=hook(),
            retries=rng.randrange(3),
            abort_on=rng.choice([None] * 9 + [2]),
            category=rng.choice("ab"),
            priority=rng.randrange(3),
        )
        for n in range(count)
    ]
    for cut in (rng.randrange(1, count) for _ in range(rng.randrange(count))):
        sides = (range(cut), range(cut, count))
        links.append(Link(*(tuple(rng.choices(side, k=rng.randint(1, 3))) for side in sides)))
    roles = (role for role in ("final", "service", "provisioner") if rng.random() < 0.3)
    nodes += [Node(role, role, "f", pre=hook(), post=hook()) for role in roles]
    limits = {name: rng.randrange(3) for name in ("max_jobs", "max_idle", "max_pre", "max_post")}
    settings = Settings("/", categories={"a": 1}, always_run_post=rng.random() < 0.5, **limits)
    return Workflow(settings, tuple(nodes), tuple(links))


class World:
    """A store, a courier and a pool. Scripts and jobs outlive the manager."""

    def __init__(self, seed):
        self.rng = Random(seed)
        self.graph = Graph(random_workflow(self.rng))
        self.course, self.rows, self.now_s = Course(), {}, 1
        self.scripts, self.jobs, self.tickets = {}, {}, {}
        self.finished, self.is_kind = set(), False
        self.recover()

    def recover(self):
        self.flow = Flow(1, self.graph, self.course, self.rows)
        for place, activity in self.jobs.items():
            self.flow.observe(place, activity)

    def commit(self):
        while self.flow.advance(self.now_s):
            pass
        stored = msgspec.msgpack.encode((self.flow.course, self.flow.board.changed))
        self.course, rows = msgspec.msgpack.decode(
            stored, type=tuple[Course, dict[int, NodeProgress]]
        )
        self.rows |= rows
        self.flow.board.changed = {}
        self.check()

    def check(self):
        board, settings = self.flow.board, self.graph.settings
        done = {place for place in range(len(self.graph.nodes)) if board.phase(place) is Phase.DONE}
        assert self.finished <= done, "a finished node has been undone"
        self.finished = done
        queued, kinds = list(self.jobs), Counter()
        for ticket in briefing.open_tickets(self.flow):
            step = briefing.step(self.flow, ticket)
            what = (step.kind, step.node and self.graph.places[step.node.name])
            if ticket not in self.tickets:
                self.check_new(*what)
                self.scripts |= {ticket: what} if step.kind in ("pre", "post", "hold") else {}
            assert self.tickets.setdefault(ticket, what) == what
            queued += [what[1]] * (step.kind == "submit")
            kinds[step.kind] += 1
        counted = [self.graph.nodes[place] for place in queued if place not in self.graph.services]
        assert len(counted) <= (settings.max_jobs or 99)
        assert sum(node.category == "a" for node in counted) <= 1
        assert kinds["pre"] <= (settings.max_pre or 99) and kinds["post"] <= (
            settings.max_post or 99
        )
        assert self.scripts.keys() <= board.tickets.keys(), "a running script has been forgotten"
        assert all(board.phase(place) is Phase.QUEUED for place in self.jobs)
        anew = Flow(1, self.graph, self.course, board.rows)
        for place, activity in self.jobs.items():
            anew.observe(place, activity)
        assert (anew.board.standings, anew.course) == (board.standings, self.flow.course)

    def check_new(self, kind, place):
        assert (kind, place) not in self.scripts.values(), "one script runs twice at once"
        if kind == "end":
            assert not (self.jobs or self.scripts)
        if kind in ("pre", "submit", "post"):
            assert place not in self.finished and place not in self.jobs
            assert not {("pre", place), ("post", place)} & {*self.scripts.values()}
            assert self.finished.issuperset(self.graph.parents(place))
            assert place != self.graph.final or self.jobs.keys() <= self.graph.services

    def work(self):
        rng, flow = self.rng, self.flow
        code = 0 if self.is_kind else rng.choice([0, 0, 0, 0, 1, 2, 4])
        tickets = [("step", ticket) for ticket in briefing.open_tickets(flow)]
        kind, which = rng.choice([*tickets, *(("job", place) for place in self.jobs), ("time", 0)])
        if kind == "time":
            self.now_s += 1
        elif kind == "job" and rng.random() < 0.4:
            self.jobs[which] = rng.choice([Activity(held=1), Activity(running=1)])
            flow.observe(which, self.jobs[which])
        elif kind == "job":
            del self.jobs[which]
            flow.finish(which, Ending(code, 1))
        elif (row := flow.submitting(which)) and code != 4:
            self.jobs[row.place] = Activity(idle=1)
            flow.attach(row, 9, 1)
        else:
            self.scripts.pop(which, None)
            for _ in range(rng.randint(1, 2)):
                flow.settle(which, code, "", self.now_s)

    def meddle(self):
        place = self.rng.randrange(len(self.graph.nodes))
        match self.rng.randrange(4):
            case 0:
                self.flow.cancel()
            case 1:
                self.flow.cancel_node(place)
            case chosen:
                self.retry([place] if chosen == 2 else None)

    def retry(self, places):
        self.flow.retry(places)
        self.finished -= self.graph.below(places or ()) | self.graph.services | {self.graph.final}

    def run_out(self):
        for _ in range(5_000):
            self.commit()
            if self.course.stage is Stage.OVER:
                return
            self.work()
        raise AssertionError("the workflow does not end")


@pytest.mark.parametrize("seed", range(0, 400, 100))
def test_no_crash_cancel_or_retry_breaks_a_promise(seed):
    for each in range(seed, seed + 100):
        print("seed", each)
        world = World(each)
        for _ in range(world.rng.randrange(80)):
            world.commit()
            if world.rng.random() < 0.3:
                world.recover()
                world.commit()
            (world.meddle if world.rng.random() < 0.1 else world.work)()
        world.run_out()
        world.is_kind = True
        world.retry(None)
        world.run_out()
        assert world.course.exit_code == 0 and set(world.course.counts) == {Standing.DONE}


def test_a_cycle_is_found_exactly_where_there_is_one():
    rng, found = Random(1), 0
    for _ in range(1_000):
        sides = [tuple(rng.choices(range(12), k=rng.randint(1, 2))) for _ in range(10)]
        links = [Link(*pair) for pair in zip(sides[::2], sides[1::2], strict=True)]
        reach = {edge for link in links for edge in product(link.parents, link.children)}
        for _ in range(4):
            reach |= {(a, d) for (a, b), (c, d) in product(reach, reach) if b == c}
        cycle = find_cycle(12, links)
        assert bool(cycle) == any(a == b for a, b in reach)
        if cycle:
            found += 1
            following = cycle.nodes[1:] + cycle.nodes[:1]
            for parent, link, child in zip(cycle.nodes, cycle.links, following, strict=True):
                assert parent in links[link].parents and child in links[link].children
    assert 100 < found < 900


def test_a_wide_link_is_drawn_in_as_many_lines_as_it_has_ends():
    nodes = tuple(Node(f"n{n}", noop=True) for n in range(2_000))
    link = Link(tuple(range(1_000)), tuple(range(1_000, 2_000)))
    assert dot(Workflow(Settings("/"), nodes, (link,))).count("->") == 2_000


def test_names_stay_text_in_dot():
    names = ['a"];b[label="', "back\\", "<b>&lt;", "\\N", "node"]
    nodes = tuple(Node(name, noop=True) for name in names)
    text = dot(Workflow(Settings("/"), nodes, (Link((0,), (1,)),)))
    assert '  "a\\"];b[label=\\"" -> "back\\\\";' in text.splitlines()
    assert '  "<b>&lt;" [label="<b>&amp;lt;"];' in text.splitlines()
    need(shutil.which("dot"), "Graphviz")
    drawn = subprocess.run(
        ["dot", "-Tplain"], input=text, capture_output=True, text=True, check=True
    )
    assert drawn.stdout.count("\nnode ") == len(names)


A, B = Node("A", noop=True), Node("B", noop=True)


@pytest.mark.parametrize(
    ("nodes", "links", "cause"),
    [
        ([A, A], [], "two nodes are named A"),
        ([Node("a b", noop=True)], [], "cannot name a node"),
        ([Node("A")], [], "node A: it needs one of"),
        ([Node("A", description=0)], [], "place of its description"),
        ([Node("A", noop=True, retries=1 << 70)], [], "number of retries"),
        ([Node("A", noop=True, pre=Hook(()))], [], "script is empty"),
        ([Node("A", noop=True, pre=Hook(("s",), (1, -1)))], [], "seconds of DEFER"),
        ([A, B], [Link((0,), (2,))], "by their places"),
        ([A, B], [Link((-1,), (0,))], "by their places"),
        ([A, B], [Link((), (0,))], "needs parents"),
        ([A, Node("F", "final", "f")], [Link((0,), (1,))], "FINAL node F"),
        ([Node(name, "final", "f") for name in "FG"], [], "number of FINAL nodes"),
    ],
)
def test_a_workflow_that_cannot_be_right_is_refused(nodes, links, cause):
    with pytest.raises(InputError, match=cause):
        checked(WorkflowSubmission(Workflow(Settings("/"), tuple(nodes), tuple(links))))
