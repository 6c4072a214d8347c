"""Fair share: what each user has had of the pool lately, and so whose turn it is."""

import math
from collections.abc import Callable, Iterable

from qyard.model.records import Record, UsageRecord
from qyard.model.resources import Amounts, as_attributes
from qyard.scheduling.budget import Budget
from qyard.scheduling.rules import Present

SAVE_EVERY_MS = 10_000
_UNDER = "\n"  # Between owner and group in an account's name. No user's name has it.


class Group:
    """A user without a group is a group of one."""

    def __init__(self, weight: float) -> None:
        self.weight = weight
        self.members: list[Account] = []
        self.standing = 0.0
        self.summed_ms: int | None = None  # None once a member's usage has jumped.


class Account:
    """Usage is in CPU-milliseconds, and fades with the pool's half-life."""

    def __init__(self, name: str, present: Present) -> None:
        self.name, self._present = name, present
        self.owner, _, self.wanted_group = name.partition(_UNDER)
        self.group_name: str | None = None
        self.weight, self.group = 1.0, Group(1)
        self.open_attempts = 0
        self.runs_succeeded = self.runs_failed = 0  # Since the manager started.
        self.shaping, self.matching = Budget(), Budget()
        self.policing = Budget()
        self._usage, self._at_ms = 0.0, present.now_ms
        self._rate = 0.0
        # What its open attempts are expected to cost. Without this, one user would get every
        # slot that is free at one moment.
        self._pledged = 0.0
        self._promised = 0  # The same for the nodes that are being asked on its behalf.

    def usage(self) -> float:
        if elapsed_ms := self._present.now_ms - self._at_ms:
            mean_life_ms = self._present.rules.half_life_ms / math.log(2)
            faded = -math.expm1(-elapsed_ms / mean_life_ms)
            self._usage += (self._rate * mean_life_ms - self._usage) * faded
            self._at_ms += elapsed_ms
        return self._usage

    def standing(self) -> tuple[float, float]:
        """The lowest goes first: among groups, and then within one."""
        group, now_ms = self.group, self._present.now_ms
        if group.summed_ms != now_ms:
            total = 0.0
            for member in group.members:
                total += member.usage() + member._pledged + member._promised
            group.standing, group.summed_ms = total / group.weight, now_ms
        return group.standing, (self._usage + self._pledged + self._promised) / self.weight

    def open(self, pledge: float) -> None:
        self.open_attempts += 1
        self._pledged += pledge
        self.group.summed_ms = None

    def promise(self, pledge: int) -> None:
        self._promised += pledge
        self.group.summed_ms = None

    def start(self, rate: float) -> None:
        self.usage()
        self._rate += rate

    def close(self, pledge: float, rate: float, correction: float) -> None:
        self.add(correction)
        self.open_attempts -= 1
        self._pledged -= pledge
        self._rate -= rate
        if not self.open_attempts:
            self._pledged = self._rate = 0.0  # Rounding errors end here.

    def add(self, usage: float) -> None:
        self._usage = max(0.0, self.usage() + usage)
        self.group.summed_ms = None


class Accounts:
    def __init__(
        self, present: Present, save: Callable[[Record], None], stored: Iterable[UsageRecord]
    ) -> None:
        self.by_owner: dict[str, Account] = {}
        self.unsaved: dict[Account, None] = {}
        self._present, self._save = present, save
        self._stored = list(stored)
        self._groups: dict[str, Group] = {}
        self._saved_ms = present.now_ms

    def __getitem__(self, owner: str) -> Account:
        if owner not in self.by_owner:
            account = self.by_owner[owner] = Account(owner, self._present)
            if account.wanted_group:  # The manager's time goes by user, in however many groups.
                usual = self[account.owner]
                account.shaping, account.matching = usual.shaping, usual.matching
            self._enrol(account)
        return self.by_owner[owner]

    def charged(self, owner: str, label: object) -> Account:
        """For a job with this AccountingGroup. It is always one of its owner's own."""
        rules = self._present.rules
        if others := rules.other_groups_of.get(owner):
            group = rules.group_named(label)
            return self[f"{owner}{_UNDER}{group}" if group in others else owner]
        return self[owner]

    def configure(self) -> None:
        self._groups = {}
        for account in self.by_owner.values():
            self._enrol(account)

    def rate(self, claim: Amounts, of_node: Amounts) -> float:
        """What a claim costs, in CPUs. Memory counts where it is the larger share of the node."""
        memory_share = claim.get("memory", 0) / (of_node.get("memory") or math.inf)
        cpus = max(claim["cpus"], memory_share * of_node.get("cpus", 0))
        if "gpu" not in "".join(claim):
            return cpus
        return cpus + self._present.rules.gpu_weight * as_attributes(claim).get("GPUs", 0)

    def tick(self) -> None:
        present = self._present
        while self._stored:  # Only now is it known how long the manager was away.
            record = self._stored.pop()
            half_lives = max(0, present.wall_s - record.at_s) * 1000 / present.rules.half_life_ms
            self[record.owner].add(record.cpu_s * 1000 * 0.5**half_lives)
        if is_due := present.now_ms - self._saved_ms >= SAVE_EVERY_MS:
            self._saved_ms = present.now_ms
        for account in [one for one in self.unsaved if is_due or not one.open_attempts]:
            self._save(UsageRecord(account.name, account.usage() / 1000, present.wall_s))
            if not account.open_attempts:
                del self.unsaved[account]

    def _enrol(self, account: Account) -> None:
        rules = self._present.rules
        account.weight = rules.terms_of(account.owner).weight
        account.group = Group(account.weight)
        account.group_name = rules.group_charged(account.owner, account.wanted_group)
        if name := account.group_name:
            account.group = self._groups.setdefault(name, Group(rules.groups[name].weight))
        account.group.members.append(account)
        account.group.summed_ms = None
