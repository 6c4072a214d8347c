"""Users who add sources of pilots, and spies on the commands that their couriers run."""

import contextlib
import json
import os

from tests.live.accounts import UIDS
from tests.live.rig import lines, until


@contextlib.contextmanager
def beside(owner, accounts, *variables):
    """The same account at the same cluster, with a new personal pool that computes nothing."""
    with contextlib.closing(accounts.user("ada")) as ada:
        ada.prefix = owner.prefix.copy()
        ada.env |= {name: owner.env[name] for name in ("PATH", *variables)}
        ada.env["TMPDIR"] = str(ada.cwd.parent)  # For what a killed pilot leaves.
        ada.qs("pool", "start", "--cpus", "0")
        try:
            yield ada
        finally:
            ada.qs("pilots", "remove", status=None)


def sources(user):
    return json.loads(user.qs("pilots", "--json").out)


def source(user):
    (only,) = sources(user)
    return only


def pilot_states(user):
    return [pilot["state"] for pilot in source(user)["pilots"]]


def when(user, condition):
    """The one source, as soon as it meets the condition."""
    return until(lambda: condition(found := source(user)) and found, timeout_s=120)


def own_directory(user, name):
    (path := user.cwd / name).mkdir()
    os.chown(path, UIDS["ada"], UIDS["ada"])
    return path


class Spy:
    """Stands before a real command on PATH, and notes each call but a trial."""

    def __init__(self, user, name, *, before="", after=""):
        directory = own_directory(user, f"spy-{name}")
        self._calls = directory / "calls"
        script = f"""#!/bin/sh
            case $1 in --test-only) exec /usr/bin/{name} "$@";; esac
            echo "$*" >>{self._calls}
            {before}
            /usr/bin/{name} "$@" || exit
            {after}
        """
        (directory / name).write_text(script)
        (directory / name).chmod(0o755)
        user.env["PATH"] = f"{directory}:{user.env['PATH']}"

    @property
    def calls(self):
        return lines(self._calls)
