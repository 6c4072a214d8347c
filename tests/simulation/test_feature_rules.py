"""The same as `test_rules.py`, for the rules that each further feature cannot do without."""

from dataclasses import replace

import pytest

from qyard.grid.fleet import Fleet
from qyard.host import clock
from qyard.hosting.guests import Guests
from qyard.manager.pilots.desk import PilotDesk
from qyard.manager.site.upstream import Upstream
from qyard.manager.workflows import node_jobs
from qyard.model import messages
from qyard.model.history import History
from qyard.model.spec import Parallel
from qyard.model.transfer import Transfer
from qyard.scheduling import endings, prey, succession
from qyard.scheduling.assignments import Assignments
from qyard.scheduling.dependencies import Dependencies
from qyard.scheduling.jobs import Jobs
from qyard.scheduling.members import Members
from qyard.scheduling.roster import Roster
from qyard.volunteering.ledger import Ledger
from qyard.volunteering.stint import Stint
from qyard.workflow.board import Board
from qyard.workflow.flow import Flow
from tests.simulation import judge
from tests.simulation.batch_system import PILOTS
from tests.simulation.mutation import Rule, require_that_it_matters
from tests.simulation.pilot_judge import FREE_OF_CHARGE
from tests.simulation.standby import ONE_MANAGER
from tests.simulation.terms_judge import IN_TURN
from tests.simulation.weather import Ambush, Weather
from tests.simulation.workflow_judge import IN_ORDER

PLAIN = {"memory": 1, "rerun": True, "retries": 0, "hold": False, "requirements": "true"}
SMALL = Weather(
    has_shell=True,
    storm_ms=4_000,
    fault_every_ms=1_000,
    nodes=1,
    commands=(),
    submissions=2,
    workloads=("lasting",),
    longest_ms=4_000,
    overrides=PLAIN,
    owners=("ann",),
)
RIVALS = replace(SMALL, features=("preemption",), submissions=4, storm_ms=2_000)
GANGS = replace(SMALL, nodes=3, overrides=PLAIN | {"parallel": Parallel(2)})
WORKFLOW = replace(SMALL, features=("workflows",), submissions=0)
STEERED = replace(WORKFLOW, faults=("steer_workflow",), fault_every_ms=200)
PILOTED = replace(SMALL, features=("pilots",), nodes=0, storm_ms=6_000)
SITE = replace(SMALL, features=("site",), nodes=0, overrides=PLAIN | {"transfer": Transfer()})
LONG_VISIT = replace(SITE, longest_ms=40_000, submissions=1)
STANDBY = replace(SMALL, features=("standby",), storm_ms=8_000)
JUMPS = {"faults": ("jump_any_clock",), "fault_every_ms": 300}


def has_started(message):
    return isinstance(message, messages.Report) and message.started


def at_first_start(*faults):
    return tuple(Ambush(has_started, 1, fault, once=True) for fault in faults)


RULES = {
    "dependencies: a job waits for all of them": Rule(
        [(Dependencies._decide, "RangeSet() if wait.unmet else ", "")],
        IN_TURN,
        replace(SMALL, features=("dependencies",), submissions=5, storm_ms=2_000),
    ),
    "dependencies: a manager that starts again judges them anew": Rule(
        [(Jobs.adopt, "if cluster.parents:", "if cluster.parents and self._present.wall_s:")],
        judge.PROGRESS,
        replace(SMALL, features=("dependencies",), submissions=4, faults=("crash_qm",)),
    ),
    "policies: a hold that one has made is not forgotten": Rule(
        [(History.moved, "self.holds + 1", "0")],
        judge.NO_REPEAT,
        replace(SMALL, features=("policies",)),
    ),
    "preemption: only a preemptible or outranked job gives way": Rule(
        [(prey._yields, "opened.lane.line.tier is Tier.PREEMPTIBLE and ", "")],
        judge.NO_REPEAT,
        replace(RIVALS, workloads=("lasting", "medium"), overrides=PLAIN | {"cpus": 1}),
    ),
    "preemption: it uses up no retry": Rule(
        [(endings.judge, "in _INTERRUPTIONS", "in _INTERRUPTIONS and not placement.preempted")],
        judge.ONE_RESULT,
        RIVALS,
    ),
    "preemption: the attempt stays open until its end is confirmed": Rule(
        [
            (
                Assignments.stop,
                "self._await_answer(node)",
                "[self.close(node, Result(serial, Outcome.RETURNED)) for serial in serials]",
            )
        ],
        judge.NO_OVERLAP,
        replace(RIVALS, nodes=3, faults=("evacuate",), fault_every_ms=500),
    ),
    "parallel jobs: one is over only when all of its members are": Rule(
        [(Members.finish, "None not in gang.results", "is_decisive")],
        judge.ONE_RESULT,
        GANGS,
    ),
    "parallel jobs: a failure that follows from the loss of a member is not the job's": Rule(
        [
            (
                Members.finish,
                "outcome_of(spec, gang, [*filter(None, gang.results)])",
                "gang.results[0]",
            )
        ],
        judge.ONE_RESULT,
        replace(GANGS, faults=("power_off",), storm_ms=6_000),
    ),
    "workflows: a node waits for its parents": Rule(
        [(Board.may_start, "not self.frontier.blockers[place] and ", "")], IN_ORDER, WORKFLOW
    ),
    "workflows: a withdrawn script is heard to have ended": Rule(
        [(Flow._stop, "is_at_script or ", "")], judge.NO_OVERLAP, STEERED
    ),
    "workflows: a node's job is gone before the node is over": Rule(
        [(node_jobs.is_at_home, "job.live", "any(activity(job))")], judge.NO_OVERLAP, STEERED
    ),
    "pilots: one is recorded before it is submitted": Rule(
        [(PilotDesk.errand, "await self._engine.journal.durable()", "")],
        PILOTS,
        replace(PILOTED, commit_ms=150),
    ),
    "pilots: one whose submission failed counts until it has been looked for": Rule(
        [
            (
                Fleet._submitted,
                'self._change(pilot, phase="doubtful", outcome=problem)',
                "return self._end(pilot, problem, now)",
            )
        ],
        PILOTS,
        replace(PILOTED, mishaps=0.7),
    ),
    "pilots: a batch system's word frees jobs only if their processes are gone": Rule(
        [(Fleet._follow, 'row.standing == "reaped" and ', "")],
        judge.NO_REPEAT,
        replace(PILOTED, longest_ms=12_000, ambushes=at_first_start("disown_pilot")),
    ),
    "pilots: a job that dies of the pilot's signal is not blamed": Rule(
        [(Stint.verdict, "elif self._is_signalled and", "elif False and")],
        FREE_OF_CHARGE,
        replace(PILOTED, ambushes=at_first_start("preempt_pilot")),
    ),
    "sites: one that starts again knows its guests": Rule(
        [(Upstream.__init__, "store.guests()", "[]")],
        judge.ONE_RESULT,
        replace(SITE, ambushes=at_first_start("crash_site")),
    ),
    "sites: the upstream leaves one the time to stop its guests": Rule(
        [(Roster._extend, "SITE_MARGIN_MS * node.is_site", "0")],
        judge.NO_OVERLAP,
        replace(LONG_VISIT, ambushes=at_first_start("cut_site_for_long", "add_node")),
    ),
    "sites: qe ends a guest when the lease of a site that is down runs out": Rule(
        [(Ledger.step, "self._end_overstaying_guests()", "pass")],
        judge.NO_OVERLAP,
        replace(LONG_VISIT, ambushes=at_first_start("crash_site_for_long", "add_node")),
    ),
    "failover: the seat is taken only after its holder's trust has run out": Rule(
        [(succession.silence_ms, "trust_ms + trust_ms // 10 + 250", "trust_ms // 2")],
        ONE_MANAGER,
        replace(STANDBY, faults=("pause_station",)),
    ),
    "failover: a successor gives every node a full lease": Rule(
        [(Roster.restore, "record.lease_ms, now_ms", "0, now_ms")],
        judge.NO_REPEAT,
        replace(STANDBY, longest_ms=12_000, faults=("crash_station", "crash_qm", "crash_qd")),
    ),
    "clocks: leases are not counted by the date": Rule(
        [
            (
                clock.boot_ms,
                "time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000",
                "int(time.time() * 1000)",
            )
        ],
        judge.NO_REPEAT,
        replace(SMALL, **JUMPS),
    ),
    "clocks: a site tells no node of a lease that it has only from the date": Rule(
        [(Guests._pass_down, "own_ms *= not self.is_lease_guessed", "")],
        judge.NO_OVERLAP,
        replace(
            LONG_VISIT,
            ambushes=at_first_start("cut_site_for_long", "add_node", "reboot_site_into_the_past"),
        ),
    ),
}


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_promise_breaks_without_the_rule(rule, monkeypatch):
    require_that_it_matters(rule, monkeypatch)
