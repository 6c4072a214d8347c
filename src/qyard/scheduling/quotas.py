"""Limits that span nodes: a user's, a group's, and the pool's own resources such as licences."""

from weakref import WeakValueDictionary

from qyard.model import concurrency
from qyard.model.limits import MAX_JOBS
from qyard.model.resources import WHOLE_GPU, Amounts, as_attributes
from qyard.scheduling.accounts import Account
from qyard.scheduling.lineup import Lane, Line
from qyard.scheduling.rules import Present, Terms

POOL = "the pool"


class Quota:
    def __init__(self, holder: str, what: str, limit: int, unit: int = 1) -> None:
        self.holder, self.what, self.limit, self.unit = holder, what, limit, unit
        self.used = 0
        self.waiting: set[Line] = set()
        self.kept_for: Lane | None = None  # Smaller jobs must leave `kept` for this one.
        self.kept = 0

    def free_for(self, lane: Lane | None) -> int:
        is_bound = lane and self.kept_for and not lane.may_pass(self.kept_for)
        return self.limit - self.used - (self.kept if is_bound else 0)


Draws = tuple[tuple[Quota, int], ...]  # What one job takes from each quota that concerns it.


class Quotas:
    def __init__(self, present: Present, stir: set[object]) -> None:
        self._present, self._stir = present, stir
        # Users choose the names under a default limit, so one lasts only while it is drawn on.
        self.all = WeakValueDictionary[tuple[str, str], Quota]()

    def draws(self, account: Account, amounts: Amounts, guest: str = "") -> Draws:
        rules, owner = self._present.rules, account.owner
        if not (rules.resources or rules.users or account.group_name or guest):
            return ()
        counted: dict[Quota, int] = {}
        for key, amount in amounts.items():
            name = key.removeprefix(concurrency.PREFIX)
            limit = rules.resources.get(name) if name == key else rules.limit_of(name)
            if amount and limit is not None:
                quota = self._quota(POOL, name, limit * concurrency.WHOLE, concurrency.WHOLE)
                thousandths = amount * concurrency.WHOLE if name == key else amount
                counted[quota] = counted.get(quota, 0) + thousandths
        found = list(counted.items())
        found += self._under(f"user {owner}", rules.terms_of(owner), amounts)
        if group := account.group_name:
            found += self._under(f"group {group}", rules.groups[group], amounts)
        if guest:
            found += self._under("the upstream", rules.guests, amounts)
            found += self._under(f"the upstream's user {guest}", rules.each_guest, amounts)
        return tuple(found)

    def room(self, lane: Lane, draws: Draws) -> int:
        """How many more of its jobs may start. If none, its line is stirred when that changes."""
        room = MAX_JOBS
        for quota, amount in draws:
            room = min(room, (free := quota.free_for(lane)) // amount)
            if free < amount:
                quota.waiting.add(lane.line)
        return max(0, room)

    def keep(self, lane: Lane | None, draws: Draws) -> None:
        for quota, amount in draws:
            quota.kept_for, quota.kept = lane, amount
            if lane is None:
                self._wake(quota)

    def take(self, draws: Draws) -> None:
        for quota, amount in draws:
            quota.used += amount

    def give_back(self, draws: Draws) -> None:
        for quota, amount in draws:
            quota.used -= amount
            self._wake(quota)

    def _wake(self, quota: Quota) -> None:
        self._stir |= quota.waiting
        quota.waiting.clear()

    def _under(self, holder: str, terms: Terms, amounts: Amounts) -> list[tuple[Quota, int]]:
        found = []
        if terms.max_running is not None:
            found.append((self._quota(holder, "jobs", terms.max_running), 1))
        if terms.max_cpus is not None and amounts["cpus"]:
            found.append((self._quota(holder, "CPUs", terms.max_cpus), amounts["cpus"]))
        if terms.max_gpus is not None and (gpus := as_attributes(amounts).get("GPUs")):
            quota = self._quota(holder, "GPUs", round(terms.max_gpus * WHOLE_GPU), WHOLE_GPU)
            found.append((quota, round(gpus * WHOLE_GPU)))
        return found

    def _quota(self, holder: str, what: str, limit: int, unit: int = 1) -> Quota:
        if (quota := self.all.get((holder, what))) is None:
            quota = self.all[holder, what] = Quota(holder, what, limit, unit)
        return quota
