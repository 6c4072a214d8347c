"""Asking PAM about accounts and passwords. Both need root, and both may block."""

import os
from typing import Any

OWN_SERVICE = "qyard"
COMMON_SERVICE = "login"  # "other" would refuse everybody on Red Hat's family.
_DISALLOW_NULL_AUTHTOK = 0x1  # Without it, any password opens an account that has none.


def service() -> str:
    return OWN_SERVICE if os.path.exists(f"/etc/pam.d/{OWN_SERVICE}") else COMMON_SERVICE


def check_account(name: str) -> str:
    """Why the account may not be used now, or "" if it may."""
    return _ask(name, None, "")


def check_password(name: str, password: str, remote_host: str = "") -> str:
    """Why this password does not open the account, or "" if it does."""
    return _ask(name, password, remote_host)


def _ask(name: str, password: str | None, remote_host: str) -> str:
    # C would read each only as far as the NUL.
    if not name or "\0" in name + (password or "") + remote_host:
        return "Not a valid name or password"
    try:
        import pamela
    except ImportError:
        return "PAM cannot be asked: the Python package pamela is not installed"
    except (OSError, AttributeError):
        return "PAM cannot be asked: this host has no libpam"
    answers = [] if password is None else [os.fsencode(password)]
    # PAM calls it until the end, so it needs a name. The default one would read the terminal.
    conversation = pamela.new_simple_password_conv(answers, "utf-8")
    try:
        handle = pamela.pam_start(service(), os.fsencode(name), conv_func=conversation)
        pamela.pam_end(handle, _status(pamela, handle, password is not None, remote_host))
    except pamela.PAMError as error:
        return str(error.message)
    return ""


def _status(pamela: Any, handle: Any, authenticates: bool, remote_host: str) -> int:
    status = 0
    if remote_host:
        status = pamela.PAM_SET_ITEM(handle, pamela.PAM_RHOST, remote_host.encode())
    if authenticates:
        status = status or pamela.PAM_AUTHENTICATE(handle, _DISALLOW_NULL_AUTHTOK)
    return int(status or pamela.PAM_ACCT_MGMT(handle, 0))
