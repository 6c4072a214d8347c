"""qd's and qe's cores, wired together, with the test in the manager's place."""

from collections import deque
from random import Random

import pytest

from qyard.model import messages, orders
from qyard.model.attempts import Attempt, Result, Template
from qyard.model.matching import CLOCK_RECHECK_MS, WITHHELD
from qyard.model.messages import Decline, Heartbeat, Pause, Profile, Report, Volunteer
from qyard.model.spec import JobSpec
from qyard.model.states import Outcome
from qyard.volunteering import ledger, node
from qyard.volunteering.ledger import Freeze, Spawn, Terminate
from qyard.volunteering.policy import Policy

LECTURE = """
    Friend = Owner == "tannenba"; ResearchGroup = (Owner == "jbasney" || Owner == "raman");
    Trusted = Owner != "rival"; Rank = Friend + ResearchGroup*10;
    Requirements = Trusted && (ResearchGroup || LoadAvg < 0.3 && KeyboardIdle > 15*60)
"""
AWAY, TYPING = "[LoadAvg = 0.0; KeyboardIdle = 1000]", "[LoadAvg = 0.0; KeyboardIdle = 0]"
POLITE = "Suspend = KeyboardIdle < 60; Continue = KeyboardIdle > 300"


def shape(attributes=""):
    return f"[Requirements = true; {attributes}]"


class Bench:
    def __init__(self, policy="", readings=AWAY, **resources):
        self.now_ms, self.answers_heartbeats, self.heard = 0, True, []
        self._readings, self._resources = readings, {"cpus": 2, **resources}
        self._profile = Profile(shape(policy), self._resources)
        self._ledger = ledger.Ledger("one", [])
        self._ledger.step(orders.Terms(self._resources), 0)
        self.restart_qd()

    def restart_qd(self):
        (inventory,) = self._ledger.step(ledger.Attached(), self.now_ms)
        self._node = node.Node(self._profile, inventory, Random(0), self._readings)
        return self.tell(node.Welcomed())

    def tell(self, event):
        """Returns all that follows for the manager and for the jobs' processes."""
        start, events = len(self.heard), deque([event, node.Ticked(self.now_ms / 1000)])
        self.now_ms += 1
        while events:
            event = events.popleft()
            core = self._ledger if isinstance(event, orders.Order | ledger.Finished) else self._node
            for effect in core.step(event, self.now_ms):
                if isinstance(effect, orders.Order | orders.Progress):
                    events.append(effect)
                else:
                    self.heard.append(effect)
                if isinstance(effect, Heartbeat) and self.answers_heartbeats:
                    events.append(messages.Renewal(effect.sent_ms, effect.version, None, 30_000))
            if not events and not isinstance(event, node.Ticked):
                events.append(node.Ticked(self.now_ms / 1000))
        return self.heard[start:]

    def wait(self, duration_ms):
        start, end_ms = len(self.heard), self.now_ms + duration_ms
        while (due_ms := self._node.wake_at_ms()) < end_ms:
            self.now_ms = max(self.now_ms, due_ms)
            self.tell(node.Ticked(self.now_ms / 1000))
        self.now_ms = end_ms
        return self.heard[start:]

    def measure(self, readings):
        self._readings = readings
        return self.tell(node.Measured(readings))

    def reconfigure(self, policy):
        self._profile = Profile(shape(policy), self._resources)
        return self.tell(node.Reconfigured(self._profile))

    def offer(self, attributes="", requests=None, displacing=False):
        offer = messages.Offer(1, shape(attributes), requests or {"cpus": 1}, 1, displacing)
        (answer,) = only(Volunteer | Decline, self.tell(offer))
        return answer

    def assign(self, serial, attributes="", requests=None, claim=None):
        job = JobSpec(("true",), "/", requests=requests or {"cpus": 1})
        template = Template(serial, 1, "ann", job, {}, 0, None, shape(attributes))
        attempt = Attempt(serial, serial, 0, False, claim=claim)
        return self.tell(messages.Assign((attempt,), 0, (template,)))

    def finish(self, serial, outcome=Outcome.EXITED):
        return self.tell(ledger.Finished(Result(serial, outcome)))

    def pauses(self):
        return only(Heartbeat, self.heard)[-1].pauses


def only(kind, effects):
    return [effect for effect in effects if isinstance(effect, kind)]


def outcomes(effects):
    return [result.outcome for report in only(Report, effects) for result in report.results]


def test_a_claim_is_taken_and_given_back_in_place_of_the_requests():
    bench = Bench()
    (spawn,) = only(Spawn, bench.assign(1, requests={"cpus": 1, "matlab": 1}, claim={"cpus": 2}))
    assert spawn.claim == {"cpus": 2}
    bench.restart_qd()
    assert outcomes(bench.assign(2)) == [Outcome.REFUSED]
    bench.finish(1)
    assert only(Spawn, bench.assign(3, requests={"cpus": 2}))


@pytest.mark.parametrize("wanted", [{"gpu:A": 600}, {"gpu:B": 1}, {"gpu:C": 1}, {"gpus": 1}])
def test_a_claim_on_a_gpu_that_is_taken_unusable_unknown_or_unnamed_is_refused(wanted):
    bench = Bench(**{"gpu:A": 1000, "gpu:B": 0, "gpu:D": 1000})
    assert only(Spawn, bench.assign(1, claim={"cpus": 1, "gpu:A": 500}))
    assert outcomes(bench.assign(2, claim={"cpus": 1, **wanted})) == [Outcome.REFUSED]
    assert only(Spawn, bench.assign(3, claim={"cpus": 1, "gpu:A": 500}))


def test_a_displacing_offer_is_judged_by_policy_and_total_size_alone():
    bench = Bench('Requirements = Owner =!= "rival"')
    bench.assign(1, requests={"cpus": 2})
    assert bench.offer().retry_ms == node.BUSY_RETRY_MS
    assert bench.offer(displacing=True) == Volunteer(1, 1, 2)
    assert bench.offer(requests={"cpus": 3}, displacing=True) == Decline(1, 1, None)
    assert bench.offer('Owner = "rival"', displacing=True) == Decline(1, 1, None)


def test_the_lectures_policy_puts_off_only_those_whom_a_reading_kept_out():
    bench = Bench(LECTURE, TYPING)
    assert only(Heartbeat, bench.heard)[0].readings == TYPING
    assert bench.offer('Owner = "raman"') == Volunteer(1, 1, 2)
    assert bench.offer('Owner = "rival"') == Decline(1, 1, None)
    assert bench.offer('Owner = "tannenba"') == Decline(1, 1, CLOCK_RECHECK_MS)
    assert bench.measure(AWAY) == []
    assert bench.offer('Owner = "tannenba"') == Volunteer(1, 1, 2)
    assert {(h.version, h.readings) for h in only(Heartbeat, bench.wait(40_000))} == {(1, AWAY)}
    bench.measure(TYPING)
    assert outcomes(bench.assign(1, 'Owner = "tannenba"')) == [Outcome.REFUSED]


@pytest.mark.parametrize("wish", ["TARGET.KeyboardIdle > 5000", "time() > 5000"])
def test_a_jobs_own_wish_for_a_reading_or_a_time_is_asked_again(wish):
    assert Bench().offer(f"Requirements = {wish}").retry_ms == CLOCK_RECHECK_MS


def test_a_verdict_that_read_the_clock_is_not_remembered():
    bench = Bench("Requirements = time() >= 60")
    assert isinstance(bench.offer(), Decline)
    bench.wait(120_000)
    assert isinstance(bench.offer(), Volunteer)


def test_a_new_kind_of_reading_voids_the_declines():
    bench = Bench("Requirements = Temperature < 60")
    assert bench.offer() == Decline(1, 1, None)
    bench.measure("[Temperature = 40]")
    assert bench.offer() == Volunteer(1, 2, 2)


def test_a_verdict_that_read_a_withheld_attribute_is_void():
    bench = Bench('Requirements = Owner == "ann" || ProcId =!= 0')
    withheld = f'{WITHHELD} = {{"procid"}}'
    assert isinstance(bench.offer(f'Owner = "ann"; {withheld}'), Volunteer)
    assert isinstance(bench.offer(f'Owner = "bob"; {withheld}'), Decline)
    assert outcomes(bench.assign(1, f'Owner = "bob"; {withheld}')) == [Outcome.REFUSED]


def test_the_highest_turn_wins_and_outlives_qd():
    bench = Bench()
    bench.assign(1)
    assert only(Freeze, bench.tell(messages.Suspend(((1, 3),)))) == [Freeze(1, True)]
    assert bench.pauses() == (Pause(1, 3, True),)
    bench.restart_qd()
    assert only(Freeze, bench.tell(messages.Suspend(((1, 2),)))) == []
    assert bench.pauses() == (Pause(1, 3, True),)
    assert only(Freeze, bench.tell(messages.Suspend(((1, 4),)))) == [Freeze(1, False)]
    assert bench.pauses() == (Pause(1, 4, False),)


def test_a_change_of_pauses_is_repeated_until_it_is_answered():
    bench = Bench()
    bench.assign(1)
    (earlier,) = only(Heartbeat, bench.heard)
    bench.answers_heartbeats = False
    bench.tell(messages.Suspend(((1, 1),)))
    bench.tell(messages.Renewal(earlier.sent_ms, 1, None, 30_000))
    bench.answers_heartbeats = True
    assert [h.pauses for h in only(Heartbeat, bench.wait(5_000))] == [(Pause(1, 1, True),)]


def test_a_stop_ends_a_suspended_job_and_leaves_it_its_grace():
    bench = Bench()
    bench.assign(1)
    bench.tell(messages.Suspend(((1, 1),)))
    assert only(Terminate, bench.tell(messages.Stop((1,)))) == [Terminate(1)]
    later = bench.tell(messages.Suspend(((1, 2),))) + bench.tell(messages.Suspend(((1, 3),)))
    assert only(Freeze, later) == []
    assert outcomes(bench.finish(1, Outcome.STOPPED)) == [Outcome.STOPPED]


def test_a_policy_suspends_until_continue_holds_and_takes_nothing_meanwhile():
    bench = Bench(POLITE)
    bench.assign(1)
    assert only(Freeze, bench.measure(TYPING)) == [Freeze(1, True)]
    assert bench.pauses() == (Pause(1, 0, True),)
    assert bench.offer().retry_ms == CLOCK_RECHECK_MS
    assert only(Freeze, bench.measure("[KeyboardIdle = 100]") + bench.restart_qd()) == []
    assert only(Freeze, bench.measure("[KeyboardIdle = 301]")) == [Freeze(1, False)]


def test_a_job_runs_only_when_neither_its_owner_nor_the_policy_suspends_it():
    bench = Bench(POLITE)
    bench.assign(1)
    bench.tell(messages.Suspend(((1, 1),)))
    bench.measure(TYPING)
    bench.tell(messages.Suspend(((1, 2),)))
    assert only(Freeze, bench.heard) == [Freeze(1, True)]
    assert only(Freeze, bench.reconfigure("")) == [Freeze(1, False)]


def test_a_policy_evicts_the_jobs_that_it_names_after_a_long_suspension():
    bench = Bench(f'{POLITE}; Evict = TotalJobSuspendTime >= 600 && Owner != "boss"')
    bench.assign(1, 'Owner = "ann"')
    bench.assign(2, 'Owner = "boss"')
    bench.measure(TYPING)
    assert only(Terminate, bench.wait(300_000) + bench.restart_qd() + bench.wait(299_000)) == []
    assert only(Terminate, bench.wait(3_000)) == [Terminate(1)]
    (report,) = only(Report, bench.finish(1, Outcome.STOPPED))
    assert report.results[0].outcome is Outcome.EVICTED
    assert "TotalJobSuspendTime" in report.results[0].message


def test_a_job_that_ends_by_itself_as_it_is_evicted_keeps_its_result():
    bench = Bench("Evict = KeyboardIdle < 60")
    bench.assign(1)
    assert only(Terminate, bench.measure(TYPING))
    assert outcomes(bench.finish(1)) == [Outcome.EXITED]


@pytest.mark.parametrize(("policy", "rulings"), [("", 0), ('Evict = Owner == "rival"', 1)])
def test_a_policy_is_not_evaluated_while_its_inputs_stand(policy, rulings, monkeypatch):
    made, rule = [], Policy.rule
    monkeypatch.setattr(Policy, "rule", lambda *args: made.append(args) or rule(*args))
    bench = Bench(policy)
    bench.assign(1)
    bench.measure(TYPING)
    bench.wait(60_000)
    assert len(made) == rulings


def test_a_node_that_has_left_does_not_register_again():
    bench = Bench()
    assert messages.Goodbye() in bench.tell(node.Leave(now=True))
    assert bench.tell(messages.Farewell()) == [node.Left()]
    assert bench.tell(node.Disowned(names_session=True)) + bench.wait(60_000) == []


def test_a_late_offer_for_all_of_a_node_that_has_since_shrunk_is_not_declined_for_good():
    bench = Bench()
    late = messages.Offer(1, shape(), {"cpus": 2}, 1, version=1)
    assert Volunteer(1, 1, 1) in bench.tell(late)
    bench.tell(node.Reconfigured(Profile(shape(), {"cpus": 1})))
    assert not [said for said in bench.tell(late) if isinstance(said, Decline | Volunteer)]
    assert Volunteer(1, 2, 1) in bench.tell(messages.Offer(1, shape(), {"cpus": 1}, 1, version=2))
