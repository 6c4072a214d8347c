"""Pilots that a test starts by itself, from the script that a batch system would be given."""

import os
import uuid

from msgspec.structs import replace

from qyard.grid.pilot_script import PilotPlan, pilot_script, this_submit_host


def write_script(user, token, directory=None, host=None, **terms):
    """`host` is the name that the user's commands see, if not this machine's."""
    ours = this_submit_host(str(user.home))
    owner = user.home.stat()
    for path in (hosts := user.home / "hosts", *hosts.iterdir()):
        os.chown(path, owner.st_uid, owner.st_gid)
    terms = {"pilot_id": f"p{uuid.uuid4().hex[:6]}", "cpus": 2, **terms}
    plan = PilotPlan(token=token, submit_host=replace(ours, name=host or ours.name), **terms)
    path = (directory or user.cwd) / f"pilot-{uuid.uuid4().hex[:6]}.sh"
    path.write_text(pilot_script(plan))
    path.chmod(0o755)
    return path
