"""Each rule that the protocol cannot do without is removed in turn, and a promise must break."""

from dataclasses import replace

import pytest

from qyard.model import messages
from qyard.scheduling.assignments import Assignments
from qyard.scheduling.jobs import Jobs
from qyard.scheduling.manager import Manager
from qyard.scheduling.offers import Offers
from qyard.scheduling.roster import Roster
from qyard.volunteering.ledger import Ledger
from qyard.volunteering.link import Link
from qyard.volunteering.node import Node
from tests.simulation import judge
from tests.simulation.mutation import Rule, require_that_it_matters
from tests.simulation.weather import Ambush, Weather, is_a, opens_session, sends_ahead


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


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_promise_breaks_without_the_rule(rule, monkeypatch):
    require_that_it_matters(rule, monkeypatch)
