"""A small file system that only the programs under test can see."""

import errno
import os
import shutil
import subprocess
from pathlib import Path

from tests.data import need
from tests.live.rig import PIPE


class SmallDisk:
    """Commands that begin with `prefix` find it at `path`, and the test finds it at `inside`."""

    def __init__(self, path, size):
        can = os.geteuid() == 0 and shutil.which("nsenter")
        need(can and subprocess.call(["unshare", "-m", "true"]) == 0, "root and util-linux")
        path.mkdir(exist_ok=True)
        script = 'mount -t tmpfs -o size="$1",mode=700 tmpfs "$0" && echo && exec cat'
        hold = ["unshare", "-m", "--propagation", "private", "sh", "-c", script, path, size]
        self._holder = subprocess.Popen(hold, stdin=PIPE, stdout=PIPE)
        assert self._holder.stdout.readline()
        enter = 'exec nsenter -m -t "$0" env -C "$PWD" "$@"'
        self.prefix = ["sh", "-c", enter, str(self._holder.pid)]
        self.inside = Path(f"/proc/{self._holder.pid}/root{path}")

    def fill(self):
        with (self.inside / "filler").open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC

    def free(self):
        (self.inside / "filler").unlink(missing_ok=True)

    def close(self):
        self._holder.communicate()
