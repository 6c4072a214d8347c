"""Whose jobs a site takes, which of them, and as whom they run."""

from fnmatch import fnmatchcase

from msgspec import Struct

from qyard.classad import Ad, Memo, is_true, parse_expr
from qyard.model.guest_leases import MAX_LINKS
from qyard.model.matching import UPSTREAM_OWNER, UPSTREAM_POOLS
from qyard.volunteering.policy import MAX_QUOTED_CHARS, reads_withheld

SAME_NAME = "*"


class Answer(Struct, frozen=True):
    """To an offer."""

    count: int = 0  # How many such jobs could run at once.
    rank: float = 0
    reason: str = ""  # Why none.
    may_change: bool = False  # With time, and though the site stays as it is.
    wants_detail: bool = False


class Hospitality(Struct, frozen=True):
    name: str = ""
    mark: str = ""  # What tells this pool from all others.
    upstream_mark: str = ""
    policy: str = "true"
    users: dict[str, str] = {}  # From a name or a pattern to an account.
    barred: frozenset[str] = frozenset()  # Accounts that no guest gets.
    closed: str = ""  # Why it takes no guests at all.

    def account_of(self, user: str) -> str | None:
        matching = (to for pattern, to in self.users.items() if fnmatchcase(user, pattern))
        account = self.users.get(user) or next(matching, None)
        account = user if account == SAME_NAME else account
        return None if account == "root" or account in self.barred else account

    def path_of(self, job: Ad) -> str:
        """The pools that the job will have been through when it is here."""
        return f"{job.get(UPSTREAM_POOLS, '')} {self.upstream_mark}".strip()

    def refusal(self, job: Ad, memo: Memo, wall_s: float) -> Answer | None:
        owner = str(job.get("Owner"))
        if self.closed:
            return Answer(reason=self.closed)
        if self.mark in (path := self.path_of(job).split()):
            return Answer(reason="the job has come from there")
        if len(path) > MAX_LINKS:
            return Answer(reason=f"a job crosses {MAX_LINKS} links at most")
        if not self.account_of(owner):
            return Answer(reason=f"it maps {owner} to no account")
        trace = memo.trace(parse_expr(self.policy), job, job, now=wall_s)
        if reads_withheld(job, {"requirements", *trace.mine, *trace.theirs}):
            return Answer(wants_detail=True)
        if not is_true(trace.value):
            reason = f"its policy is {self.policy[:MAX_QUOTED_CHARS]}"
            return Answer(reason=reason, may_change=trace.reads_clock)
        return None

    def as_guest(self, job: Ad) -> Ad:
        owner = str(job.get("Owner"))
        known = {UPSTREAM_OWNER: owner, UPSTREAM_POOLS: self.path_of(job)}
        return job.overlay({"Owner": self.account_of(owner), **known})
