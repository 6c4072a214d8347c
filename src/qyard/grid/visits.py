"""How often one batch system is troubled, and what went wrong when it last was."""

from collections.abc import Collection

from qyard.model.pilots import Account

FIRST_STATUS_S, LONGEST_STATUS_S = 1, 60  # The pause doubles while nothing happens.
REPEAT_AFTER_S = 60  # A cancel that had no effect, or a sweep that failed.


class Visits:
    def __init__(self) -> None:
        self.status_at = self.sweep_at = 0.0
        self.status_problem = self.cancel_problem = ""
        self._pause_s, self._submitting_since = FIRST_STATUS_S, float("inf")
        self._cancelled_at: dict[str, float] = {}

    def expect_news(self, now: float) -> None:
        self._pause_s, self.status_at = FIRST_STATUS_S, min(self.status_at, now + FIRST_STATUS_S)

    def try_afresh(self, now: float) -> None:
        """What has failed is done again at once, so that any complaint is a new one."""
        if self.status_problem or self.cancel_problem:
            self._cancelled_at.clear()
        self.status_problem = self.cancel_problem = ""
        self.expect_news(now)

    def catch_up(self, now: float) -> None:
        """The date may have been set back, which must make no pause longer."""
        self.status_at = min(self.status_at, now + self._pause_s)
        self.sweep_at = min(self.sweep_at, now + REPEAT_AFTER_S)
        if now < self._submitting_since < float("inf"):
            self._submitting_since = now
        self._cancelled_at = {n: min(at, now) for n, at in self._cancelled_at.items()}

    def is_status_overdue(self, now: float) -> bool:
        """A long run of submissions makes way for it."""
        return now - self._submitting_since > LONGEST_STATUS_S

    def uncancelled(self, ids: Collection[str], now: float) -> tuple[str, ...]:
        recent = self._cancelled_at.items()
        self._cancelled_at = {n: at for n, at in recent if n in ids and now - at < REPEAT_AFTER_S}
        self.cancel_problem *= bool(ids)
        return tuple(one for one in ids if one not in self._cancelled_at)

    def note(self, account: Account, now: float) -> None:
        match account.errand.kind:
            case "status":
                self.status_problem, self._submitting_since = account.problem, float("inf")
                self._pause_s = min(2 * self._pause_s, LONGEST_STATUS_S)
                self.status_at = now + self._pause_s
            case "submit":
                self._submitting_since = min(self._submitting_since, now)
                self._pause_s, self.status_at = FIRST_STATUS_S, now + FIRST_STATUS_S
            case "cancel":
                self.cancel_problem = account.problem
                self._cancelled_at |= dict.fromkeys(account.errand.ids, now)
                self.expect_news(now)
            case "sweep":
                self.sweep_at = now + REPEAT_AFTER_S * bool(account.problem)
