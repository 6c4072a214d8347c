"""This kernel's cgroups, for tests that run alike on v1 and on v2."""

import errno
import os
import stat
import subprocess
import sys
import uuid
from pathlib import Path

from qyard.cgroups.kernel.hierarchies import find_hierarchies
from qyard.cgroups.kernel.survey import survey
from qyard.cgroups.kernel.warden import Warden
from qyard.host.clock import boot_ms
from tests.cgroups.sites import resolved
from tests.data import need
from tests.live.rig import PIPE, until

CONTROLLERS = ("cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids")
PYTHON = (sys.executable, "-IS", "-c")
# With no driver behind a device, to be let through is to get ENXIO.
OPENABLE = f"""
import os, sys
for path in sys.argv[1:]:
    try:
        os.open(path, os.O_RDWR)
    except OSError as error:
        if error.errno == {errno.EPERM}:
            continue
        assert error.errno in ({errno.ENXIO}, {errno.ENODEV}), error
    print(os.path.basename(path))
"""


def need_cgroups():
    wanted = dict.fromkeys(CONTROLLERS, "")
    is_able = os.geteuid() == 0 and not survey(find_hierarchies(), wanted, "probe", None)[1]
    need(is_able, f"root, in a cgroup of its own with {', '.join(CONTROLLERS)}")


def hierarchy(controller):
    return next(h for h in find_hierarchies() if controller in h.controllers or h.version == 2)


def version():
    return hierarchy("memory").version


def groups_in(memberships):
    """From the text of a /proc/PID/cgroup, the directory for each controller."""
    rows = [line.split(":", 2) for line in memberships.splitlines()]
    paths = {name: path for _, names, path in rows for name in names.split(",")}
    return {
        name: Path(hierarchy(name).mount + paths.get(name, paths.get(""))) for name in CONTROLLERS
    }


def allocate(mib):
    return ("dd", "if=/dev/zero", "of=/dev/null", f"bs={mib}M", "count=1", "status=none")


def stand_in_gpus(directory, count):
    paths = [directory / f"nvidia{minor}" for minor in range(count)]
    for minor, path in enumerate(paths):
        os.mknod(path, stat.S_IFCHR | 0o666, os.makedev(195, minor))
        path.chmod(0o666)
    return paths


def site(sections, **top):
    """A cgroup file in which a job that asks for no memory still gets some."""
    if "memory" in sections:
        sections = sections | {"memory": {"default": "64MB", **sections["memory"]}}
    return {"cgroup": sections, **top}


class Yard:
    """A warden, and the processes that a test has put behind its fences."""

    def __init__(self, directory):
        self.directory, self.mark = str(directory), uuid.uuid4().hex[:12]
        self.warden = Warden(self.mark, self.directory)
        self._fences, self._processes = [], []

    def configure(self, sections=None, gpus=None, **top):
        settings = None if sections is None else resolved(site(sections, **top)).settings
        self.warden.configure(settings, gpus or {}, always=False)
        return self.warden.capacity

    def fence(self, *, exclusive=False, **claim):
        name, claim = f"job{len(self._fences)}", {"cpus": 1, **claim}
        fence = self.warden.fence(name, claim, exclusive=exclusive, now_ms=boot_ms())
        self._fences += [fence] * bool(fence)
        return fence

    def start(self, fence, *command):
        def enter():
            for door in fence.doors:
                os.write(door, b"0")

        process = subprocess.Popen(command, preexec_fn=enter, stdin=PIPE, stdout=PIPE, text=True)  # noqa: PLW1509
        self._processes.append(process)
        return process

    def run(self, fence, *command):
        """Returns its status and the words of its output."""
        words = (process := self.start(fence, *command)).communicate()[0].split()
        return process.returncode, words

    def release(self, fence):
        self.warden.release(fence, boot_ms())
        until(lambda: self.warden.tend(boot_ms()) or not any(map(os.path.exists, fence.groups)))

    def parents(self):
        return [path for h in find_hierarchies() for path in Path(h.home).glob(f"*{self.mark}")]

    def close(self):
        for fence in self._fences:
            self.release(fence)
        for process in self._processes:
            with process:
                process.kill()
        self.warden.close()
        assert not self.parents()
