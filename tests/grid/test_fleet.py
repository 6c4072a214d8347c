"""One source's pilots, against a batch system that fails and a manager and courier that crash."""

from random import Random

import pytest

from qyard.grid import fleet as rules
from qyard.grid.fleet import Fleet, Reap, Revoke
from qyard.model.batch_system import BatchSystem
from qyard.model.pilots import Account, Row, Source, SourceState


class Site:
    def __init__(self, seed=0, most=4, **terms):
        self.rng, self.now, self.wanted, self.faults = Random(seed), 1e9, 0, 0.0
        self.source = Source("abcdef", "s", "s", BatchSystem(), most=most, **terms)
        self.first_state = SourceState("abcdef", "ann", "", 0)
        self.stored, self.revoked, self.reaped = {}, set(), set()
        self.queue, self.receipts, self.calls = {}, {}, []
        self.refusal = ""
        self.restart()

    def restart(self):
        records = self.stored.values()
        state = next((one.state for one in records if one.state), self.first_state)
        pilots = [one.pilot for one in records if one.pilot]
        self.fleet = Fleet(self.source, state, pilots, self._perform, self.rng)

    def _perform(self, effect):
        if isinstance(effect, Revoke | Reap):
            (self.revoked if isinstance(effect, Revoke) else self.reaped).add(effect.pilot.mark)
        elif effect.state or effect.pilot:
            self.stored[effect.key] = effect
        else:
            self.stored.pop(effect.key, None)

    def unlucky(self):
        return self.rng.random() < self.faults

    def run(self, seconds):
        for _ in range(seconds):
            self.now += 1
            coming = len(self.fleet.coming)
            more = max(0, min(self.wanted - coming, self.fleet.room(self.now)))
            self.fleet.steer(min(coming, self.wanted), more, self.now, has_work=self.wanted > 0)
            while not self.fleet.is_gone and (errand := self.fleet.errand(self.now)):
                if self.unlucky():
                    break  # The courier died before it.
                account = self._visit(errand)
                assert len(self.alive()) <= self.source.most
                assert self.alive() <= self.fleet.live.keys(), "a pilot has leaked"
                if self.unlucky():
                    self.restart()
                    break
                self.fleet.hear(account, self.now)
            self.fleet.tidy(())

    def alive(self):
        return {mark for mark, state in self.queue.items() if state not in ("ended", "reaped")}

    def _visit(self, errand):
        self.calls.append(errand.kind)
        if errand.kind == "submit":
            (mark,) = errand.marks
            assert mark in self.stored, "it was not recorded first"
            if mark not in self.receipts:
                refusal = self.refusal or "no" * self.unlucky()
                if not refusal:
                    self.queue[mark] = "queued"
                problem = refusal or "timed out" * self.unlucky()
                self.receipts[mark] = Account(errand, problem, "" if problem else f"id-{mark}")
            return self.receipts[mark]
        if self.unlucky():
            return Account(errand, "unreachable")
        for batch_id in errand.ids if errand.kind == "cancel" else ():
            self.queue.pop(batch_id.removeprefix("id-"), None)
        rows = (Row(f"id-{mark}", mark, state, state) for mark, state in self.queue.items())
        return Account(errand, rows=tuple(rows))

    def end_all(self, state="ended"):
        self.queue = dict.fromkeys(self.queue, state)


@pytest.mark.parametrize("seed", range(60))
def test_no_fault_leaks_or_doubles_a_pilot_and_nothing_is_left_in_the_end(seed):
    site = Site(seed)
    rng, site.faults = site.rng, 0.15
    for _ in range(150):
        site.wanted = rng.choice([site.wanted, site.wanted, 0, 2, 9])
        for mark in sorted(site.alive()):
            site.queue[mark] = rng.choice([site.queue[mark]] * 5 + ["running", "stuck", "ended"])
            if site.queue[mark] == "running" and mark not in site.revoked and rng.random() < 0.7:
                site.fleet.see(mark, has_worked=rng.random() < 0.8, now=site.now)
        site.run(rng.randrange(1, 20))
    assert len(site.receipts) > 5

    site.faults, site.wanted = 0, 9
    site.end_all()
    site.run(rules.LONGEST_BACKOFF_S + 200)
    assert site.alive(), "it never tried again"
    assert len(site.stored) <= 1 + rules.ENDED_KEPT + site.source.most

    site.fleet.remove(site.now, force=False)
    site.run(200)
    assert (site.alive(), site.stored, site.reaped) == (set(), {}, set())
    assert site.revoked >= site.receipts.keys()


def test_status_calls_follow_the_source_and_stop_with_its_last_pilot():
    site = Site(most=500)
    site.run(600)
    assert site.calls == []
    site.wanted = 500
    site.run(600)
    assert (site.calls.count("submit"), site.calls.count("status")) == (500, 14)
    site.wanted = 0
    site.run(120)
    assert (site.alive(), site.calls.count("cancel")) == (set(), 3)
    site.calls.clear()
    site.run(600)
    assert site.calls == []


def test_refusals_back_off_across_restarts():
    site = Site()
    site.wanted, site.refusal = 4, "no such partition"
    for _ in range(36):
        site.run(100)
        site.restart()
    assert len(site.receipts) == 9  # After 10, 20, 40 ... seconds.
    assert site.fleet.state.problem == "no such partition"
    site.refusal = ""
    site.run(rules.LONGEST_BACKOFF_S)
    assert (len(site.alive()), site.fleet.state.problem) == (4, "")


@pytest.mark.parametrize("joins", [False, True])
def test_after_pilots_that_did_nothing_one_is_tried_until_it_works(joins):
    site = Site()
    site.wanted = 4
    site.run(1)
    for mark in site.alive() if joins else ():
        site.fleet.see(mark, has_worked=False, now=site.now)
    site.end_all()
    site.run(5)
    assert (site.alive(), site.fleet.state.failures) == (set(), 1)
    site.run(600)
    (scout,) = site.alive()
    site.fleet.see(scout, has_worked=True, now=site.now)
    site.run(1)
    assert (len(site.alive()), site.fleet.state.problem) == (4, "")


@pytest.mark.parametrize(
    ("state", "is_reaping", "is_proof"),
    [("reaped", True, True), ("reaped", False, False), ("ended", True, False)],
)
def test_only_proof_frees_jobs(state, is_reaping, is_proof):
    site = Site(most=1, is_reaping=is_reaping)
    site.wanted = 1
    site.run(1)
    site.end_all(state)
    site.run(3)
    assert site.revoked and bool(site.reaped) == is_proof


def test_a_pilot_is_replaced_before_its_token_expires_and_a_stray_is_cancelled():
    site = Site(most=1)
    site.wanted = 1
    site.run(5)
    (first,) = site.fleet.live.values()
    site.now = site.fleet.expires_at(first) - site.source.time_s - 60
    site.run(5)
    assert site.alive() == {site.source.mark(2)} and not site.fleet.state.failures

    late = Row("77", first.mark, "queued", "")
    own = Row(f"id-{site.source.mark(2)}", site.source.mark(2), "queued", "")
    site.fleet.hear(Account(site.fleet.errand(site.now + 60), rows=(late, own)), site.now)
    assert site.fleet.errand(site.now).ids == ("77",)


def test_another_removal_tries_at_once_what_had_failed():
    site = Site(most=1)
    site.wanted = 1
    site.run(5)
    site.fleet.remove(site.now, force=False)
    for _ in ("cancel", "status"):
        site.now += 10
        site.fleet.hear(Account(site.fleet.errand(site.now), "no route"), site.now)
    assert site.alive() and site.fleet.visits.status_problem == "no route"
    site.fleet.remove(site.now, force=False)
    assert not site.fleet.visits.status_problem
    site.run(2)
    assert site.fleet.is_gone and not site.alive()


@pytest.mark.parametrize("trouble", ["refused", "ended", "stuck", "surplus"])
def test_no_pause_outlasts_a_date_that_is_set_back(trouble):
    site = Site(most=1)
    site.wanted, site.refusal = 1, "no" * (trouble == "refused")
    site.run(1)
    site.wanted, site.refusal = int(trouble != "surplus"), ""
    if trouble in ("ended", "stuck"):
        site.end_all(trouble)
    site.run(1)
    site.now -= 86_400
    site.run(30)
    assert site.alive() == ({site.source.mark(2)} if site.wanted else set())
