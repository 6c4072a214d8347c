"""Each rule that the protocol cannot do without is removed in turn, and a promise must break."""

import inspect
import sys
import textwrap
from dataclasses import dataclass, replace

import pytest

from qyard.model import messages
from qyard.model.spec import Parallel
from qyard.scheduling.assignments import Assignments
from qyard.scheduling.jobs import Jobs
from qyard.scheduling.manager import Manager
from qyard.scheduling.members import Members
from qyard.scheduling.offers import Offers
from qyard.scheduling.roster import Roster
from qyard.volunteering.ledger import Ledger
from qyard.volunteering.link import Link
from qyard.volunteering.node import Node
from tests.simulation import judge
from tests.simulation.weather import Ambush, Weather, is_a, opens_session, sends_ahead
from tests.simulation.world import World

SEEDS = range(12)
MUST_BREAK = 4  # Of those seeds, so that no rule hangs on a lucky one.


@dataclass(frozen=True)
class Rule:
    edits: list  # Of (method, its text, the replacement).
    breaks: str
    weather: Weather


def carries_new_profile(message):
    return isinstance(message, messages.Heartbeat) and message.profile and message.version % 2 == 0


PLAIN = {"cpus": 1, "memory": 1, "rerun": True, "hold": False, "requirements": "true"}
QUIET = Weather(storm_ms=15_000, commands=(), submissions=3, workloads=("long",), overrides=PLAIN)
# A node falls asleep for more than its lease, just as an assignment is on its way.
SLEEPER = replace(
    QUIET, nodes=5, ambushes=(Ambush(is_a(messages.Assign), 1, "pause_past_lease", once=True),)
)
BUSY_NODE = replace(QUIET, nodes=1, storm_ms=6_000, submissions=8, workloads=("medium",))
SAME_INCARNATION = "opened.incarnation == holdings.incarnation"

RULES = {
    "an older decline is ignored": Rule(
        [(Offers.hear, "answer.version != node.version or ", "")],
        judge.PROGRESS,
        replace(
            BUSY_NODE,
            faults=("close_briefly",),
            fault_every_ms=1_000,
            ambushes=(Ambush(is_a(messages.Decline), 1, late_ms=(2_000, 4_000)),),
        ),
    ),
    "an older profile is ignored": Rule(
        [(Manager._hear, "profile and version > node.version", "profile")],
        judge.PROGRESS,
        replace(
            BUSY_NODE,
            faults=("shrink_briefly",),
            fault_every_ms=1_000,
            ambushes=(Ambush(carries_new_profile, 1, late_ms=(1_000, 3_000)),),
        ),
    ),
    "after a hold the next attempt waits for the confirmed end": Rule(
        [(Jobs.control, "procs - RangeSet.of(placements)", "procs")],
        judge.NO_OVERLAP,
        replace(QUIET, nodes=5, commands=("hold_briefly",), command_every_ms=1_000),
    ),
    "a failure that follows from the loss of a member is not the job's": Rule(
        [
            (
                Members.finish,
                "outcome_of(spec, gang, [*filter(None, gang.results)])",
                "gang.results[0]",
            )
        ],
        judge.ONE_RESULT,
        replace(
            QUIET,
            nodes=5,
            overrides=PLAIN | {"parallel": Parallel(3)},
            faults=("power_off",),
            fault_every_ms=1_500,
        ),
    ),
    "without a lease nothing starts": Rule(
        [(Ledger._accept, "self._lease_until_ms is None", "False")],
        judge.NO_OVERLAP,
        replace(SLEEPER, thaw_ms=(1, 1)),
    ),
    "without a lease what was sent ahead is dropped": Rule(
        [(Ledger.step, "self._return_waiting()\n        self._kill_running", "self._kill_running")],
        judge.NO_OVERLAP,
        replace(
            QUIET,
            workloads=("deceptive",),
            ambushes=(Ambush(sends_ahead, 1, "cut_past_lease", once=True),),
            nodes=6,
            submissions=1,
            storm_ms=3_000,
        ),
    ),
    "what the lease ended is reported as lost": Rule(
        [
            (
                Ledger._finish,
                "result = replace(result, outcome=Outcome.LOST, message=reason)",
                "return",
            )
        ],
        judge.PROGRESS,
        replace(
            QUIET, ambushes=(Ambush(is_a(messages.Report), 1, "deafen_for_a_lease", once=True),)
        ),
    ),
    "expiry closes the session": Rule(
        [(Manager._expire, "self.roster.hang_up(node)", "pass")],
        judge.NO_OVERLAP,
        replace(SLEEPER, thaw_ms=(100, 500)),
    ),
    # The manager's notice that it does not know a session does the same, when it gets through.
    "a node registers again after unanswered heartbeats": Rule(
        [
            (Link.take_turn, "self._repeat.tries >= MAX_UNANSWERED_HEARTBEATS", "False"),
            (Node.step, "if self.link.answered:", "if False:"),
        ],
        judge.PROGRESS,
        replace(QUIET, faults=("crash_qm",)),
    ),
    "a newer registration voids older pending ones": Rule(
        [(Roster.confirm, "self._void(hello.name, older)", "self._void(hello.name, 0)")],
        judge.NO_REPEAT,
        replace(QUIET, ambushes=(Ambush(opens_session, 0.5, "restart_qe", (8_000, 15_000)),)),
    ),
    "goodbye is said only after reaping": Rule(
        [(Node._say_goodbye, " or self.phases", "")],
        judge.NO_REPEAT,
        replace(QUIET, faults=("drain",)),
    ),
    "an unlisted attempt is lost under a new incarnation": Rule(
        [(Assignments.reconcile, SAME_INCARNATION, "True")],
        judge.ONE_RESULT,
        replace(QUIET, faults=("restart_qe",)),
    ),
    "an unlisted attempt is sent again to the same incarnation": Rule(
        [(Assignments.reconcile, SAME_INCARNATION, "False")],
        judge.NO_HARM,
        replace(
            QUIET,
            gentle=True,
            overrides=PLAIN | {"rerun": False},
            ambushes=(Ambush(is_a(messages.Assign), 1, "crash_qd"),),
        ),
    ),
}


def edit(monkeypatch, method, old, new):
    source = textwrap.dedent(inspect.getsource(method))
    assert source.count(old) == 1, f"{method.__qualname__} no longer says {old!r} once"
    module, made = vars(sys.modules[method.__module__]), {}
    exec(compile(source.replace(old, new), f"<{method.__qualname__}>", "exec"), module, made)
    owner, name = method.__qualname__.split(".")
    monkeypatch.setattr(module[owner], name, made[name])


def broken_promise(seed, weather):
    try:
        World(seed, weather).run()
    except judge.BrokenError as error:
        return error.promise
    except (LookupError, RuntimeError):
        return "a core crashed, which proves nothing"
    return None


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_promise_breaks_without_the_rule(rule, monkeypatch):
    for seed in SEEDS:
        World(seed, rule.weather).run()
    for change in rule.edits:
        edit(monkeypatch, *change)
    broken = [broken_promise(seed, rule.weather) for seed in SEEDS]
    assert broken.count(rule.breaks) >= MUST_BREAK, broken
