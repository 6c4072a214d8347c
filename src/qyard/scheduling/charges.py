"""What an attempt costs its owner in fair share and in quotas, from its opening to its close."""

from collections.abc import Callable, Iterable

from qyard.model.attempts import Result
from qyard.model.states import NEVER_STARTED, Outcome
from qyard.scheduling.accounts import Accounts
from qyard.scheduling.lineup import Lane
from qyard.scheduling.node_view import NodeView, OpenAttempt, one_copy
from qyard.scheduling.quotas import Draws, Quotas
from qyard.scheduling.rules import Present

UNKNOWN_RUN_MS = 60_000
# Short jobs are heard of in batches, so they are charged by their node's clock and not by ours.
SHORT_MS = 60_000
_NO_VERDICT = (*NEVER_STARTED, Outcome.STOPPED, Outcome.EVICTED, Outcome.CHECKPOINTED)


def pledge_of(lane: Lane, rate: float) -> float:
    """What one of its jobs is expected to cost."""
    return rate * (lane.cluster.pace.run_ms or UNKNOWN_RUN_MS)


class Charges:
    def __init__(self, present: Present, accounts: Accounts, quotas: Quotas) -> None:
        self.present, self._accounts, self._quotas = present, accounts, quotas
        self.on_close: Callable[[tuple[OpenAttempt, Result]], None] = lambda closed: None

    def open(self, opened: OpenAttempt, rate: float, draws: Draws) -> None:
        account = opened.lane.line.account
        opened.rate, opened.draws = rate, draws
        opened.pledge = one_copy(pledge_of(opened.lane, rate))
        account.open(opened.pledge)
        self._accounts.unsaved[account] = None
        self._quotas.take(draws)

    def reopen(self, opened: OpenAttempt) -> None:
        """After a restart, when nothing is known yet of its node."""
        self.open(opened, self._accounts.rate(opened.takes, {}), self._draws(opened))

    def reprice(self, node: NodeView) -> None:
        """The node has said how much memory it has, and so what share of it each claim is."""
        for opened in node.attempts.values():
            rate = self._accounts.rate(opened.takes, node.profile.resources)
            if opened.started_ms is not None and rate != opened.rate:
                opened.lane.line.account.start(rate - opened.rate)
            opened.rate = rate

    def start(self, opened: OpenAttempt) -> None:
        opened.started_ms = self.present.now_ms
        opened.lane.line.account.start(opened.rate)

    def close(self, opened: OpenAttempt, result: Result) -> None:
        has_started = opened.started_ms is not None
        charged_ms = self.present.now_ms - (opened.started_ms or 0) if has_started else 0
        owed_ms = 0
        if result.outcome not in NEVER_STARTED and max(charged_ms, result.wall_ms) < SHORT_MS:
            owed_ms = max(result.wall_ms, 1) - charged_ms
        rate = opened.rate
        opened.lane.line.account.close(opened.pledge, rate * has_started, rate * owed_ms)
        self._quotas.give_back(opened.draws)
        if result.outcome not in _NO_VERDICT and not (opened.member and opened.member.rank):
            opened.lane.line.account.runs_succeeded += result.succeeded
            opened.lane.line.account.runs_failed += not result.succeeded
        self.on_close((opened, result))

    def recount(self, attempts: Iterable[OpenAttempt]) -> None:
        """Under new rules."""
        self._quotas.all.clear()
        for opened in attempts:
            opened.draws = self._draws(opened)
            self._quotas.take(opened.draws)

    def _draws(self, opened: OpenAttempt) -> Draws:
        lane = opened.lane
        return self._quotas.draws(lane.line.account, opened.takes, lane.shape.extras.guest)
