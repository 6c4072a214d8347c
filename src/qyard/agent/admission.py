"""A new runner on a shared node becomes a job's owner, if the host lets that user in."""

from qyard.agent import pam
from qyard.host import accounts, daemon
from qyard.model.charter import Charter
from qyard.model.errors import RefusedError


def admit(owner: str, charter: Charter) -> accounts.Account:
    if (account := accounts.find_account(owner)) is None:
        raise RefusedError(f"the node has no account named {owner}")
    if account.uid == 0 and not charter.allow_root:
        raise RefusedError(
            "the node runs no jobs as root, unless its qd.toml has allow_root = true"
        )
    if account.uid == charter.qd_uid or accounts.is_service(owner):
        raise RefusedError(f"the node runs no jobs as {owner}, which is qyard's own account")
    if reason := pam.check_account(owner):
        raise RefusedError(f"the node refuses the account {owner}: {reason}")
    accounts.become(account)
    daemon.hide_memory()  # As a fork of qe it holds other users' jobs.
    return account
