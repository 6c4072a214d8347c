"""Machines that share the scratch accounts, their homes and one private loopback network."""

import shutil
import subprocess

from tests.data import need
from tests.live.rig import PIPE

_SET_UP = """set -e
hostname "$0"
mount --bind "$1" /etc
for place in /run /var/lib; do mount -t tmpfs -o mode=755 tmpfs $place; done
ip link set lo up
echo && exec cat"""


def need_systemd():
    tools = all(map(shutil.which, ("systemctl", "systemd-analyze", "ip", "hostname")))
    need(tools, "systemd and iproute2")


class Machine:
    """Its /etc, /run and /var/lib are its own. The first one makes the network."""

    def __init__(self, accounts, name, beside=None):
        self.etc = accounts.directory() / "etc"
        left_out = shutil.ignore_patterns("systemd", "qyard", "ssl", "alternatives", "fonts")
        shutil.copytree(accounts.etc, self.etc, symlinks=True, ignore=left_out)
        (self.etc / "alternatives").symlink_to(accounts.etc / "alternatives")
        (self.etc / "hosts").unlink(missing_ok=True)
        (self.etc / "hosts").write_text(f"127.0.0.1 localhost head {name}\n")
        network = ["nsenter", "-n", "-t", str(beside.pid)] if beside else ["unshare", "-n"]
        words = [*accounts.as_root, *network, "unshare", "-mu", "sh", "-c", _SET_UP, name, self.etc]
        self._holder = subprocess.Popen(words, cwd="/", stdin=PIPE, stdout=PIPE)
        assert self._holder.stdout.readline()
        self.pid = self._holder.pid
        enter = 'exec nsenter -m -u -n -t "$0" env -C "$PWD" "$@"'
        self.as_root = ["sh", "-c", enter, str(self.pid)]
        self._accounts = accounts

    def as_user(self, name):
        return [*self.as_root, *self._accounts.as_user(name)[len(self._accounts.as_root) :]]

    def close(self):
        self._holder.communicate()
