"""The [upstream] table of qm.toml."""

import re

from msgspec import Struct

from qyard.hosting.terms import SAME_NAME
from qyard.model.errors import InputError
from qyard.model.limits import MAX_REQUEST
from qyard.model.validation import checked_expression
from qyard.scheduling.rules import Terms
from qyard.wire.packets import NAME_PATTERN


class UpstreamSettings(Struct, frozen=True):
    token: str = ""  # A file, which may be relative to the pool's directory.
    policy: str | bool = True
    users: dict[str, str] = {}
    max_running: int | None = None
    max_cpus: int | None = None
    max_running_per_user: int | None = None
    max_cpus_per_user: int | None = None

    def __post_init__(self) -> None:
        checked_expression(str(self.policy), "it")
        for account in self.users.values():
            if account == "root":
                raise InputError("guests never run as root", fix="name an ordinary account")
            if account != SAME_NAME and not re.fullmatch(NAME_PATTERN, account):
                fix = f'name one, or write "{SAME_NAME}" for the one of the same name'
                raise InputError(f"{account[:100]!r} cannot name an account", fix=fix)
        for terms in (self.limits, self.limits_per_user):
            for limit in (terms.max_running, terms.max_cpus):
                if not 0 <= (limit or 0) <= MAX_REQUEST:
                    raise InputError(f"it must be from 0 to {MAX_REQUEST:g}, not {limit}")

    @property
    def limits(self) -> Terms:
        return Terms(max_running=self.max_running, max_cpus=self.max_cpus)

    @property
    def limits_per_user(self) -> Terms:
        return Terms(max_running=self.max_running_per_user, max_cpus=self.max_cpus_per_user)
