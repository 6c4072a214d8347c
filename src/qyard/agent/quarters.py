"""The directories that an attempt on a shared node is lent.

Root makes them and removes them when empty. Only their owner ever opens or removes what is inside.
"""

import contextlib
import errno
import glob
import os
import stat
import tempfile
from collections.abc import Collection, Iterable

from qyard.host import daemon
from qyard.host.removal import remove_tree
from qyard.model.attempts import STDERR, STDOUT, Result, Template, output_file_name
from qyard.model.charter import Charter
from qyard.model.states import Outcome

_NO_GROUP = 65_534


class Quarters:
    def __init__(self, output_dir: str, charter: Charter) -> None:
        self.charter = charter
        self.janitors: dict[int, tuple[int, list[bytes]]] = {}  # By pid: as whom, and where.
        self._output_dir = output_dir
        self._lent: dict[int, list[bytes]] = {}
        self._dirty: dict[int, list[bytes]] = {}  # By uid.
        os.chmod(output_dir, 0o711)

    def lend(self, serial: int, uid: int, template: Template, disk: bool) -> tuple[str, bytes]:
        """The directories for its output and for its scratch, as far as it needs them."""
        job, output, room = template.job, f"{self._output_dir}/{serial}", b""
        if job.transfer or None in (job.stdout, job.stderr):
            os.mkdir(output, 0o700)
            self._hand_over(serial, os.fsencode(output), uid)
        if job.transfer or job.script or job.parallel or disk:
            parent, prefix = os.path.split(self.charter.scratch_prefix + b"%d-" % serial)
            self._hand_over(serial, room := tempfile.mkdtemp(prefix=prefix, dir=parent), uid)
        return output, room

    def sizes(self, serial: int, limit: int) -> tuple[bytes | int, bytes | int]:
        """The `kept` of an attempt whose runner died."""
        sizes: list[bytes | int] = [b"", b""]
        for stream in (STDOUT, STDERR):
            with contextlib.suppress(OSError):
                status = os.lstat(f"{self._output_dir}/{serial}/{output_file_name(serial, stream)}")
                sizes[stream] = min(status.st_size * stat.S_ISREG(status.st_mode), limit) or b""
        return sizes[STDOUT], sizes[STDERR]

    def salvage(self, known: Collection[int], limit: int) -> list[Result]:
        """Takes over what an earlier qe lent. Attempts that it left no result of are lost."""
        for name in filter(str.isdecimal, os.listdir(self._output_dir)):
            self._lent[int(name)] = [os.fsencode(f"{self._output_dir}/{name}")]
        lost = [
            Result(n, Outcome.LOST, message="its node was restarted", kept=self.sizes(n, limit))
            for n in sorted(self._lent.keys() - known)
        ]
        prefix = self.charter.scratch_prefix
        for room in glob.glob(glob.escape(prefix) + b"[0-9]*-*"):
            number = room.removeprefix(prefix).partition(b"-")[0]
            if number.isdigit() and int(number) in known:
                self._lent.setdefault(int(number), []).append(room)
            else:
                self._remove(room)
        self._send_janitors()
        return lost

    def take_back(self, serials: Iterable[int]) -> None:
        for serial in serials:
            for path in self._lent.pop(serial, ()):
                self._remove(path)
        self._send_janitors()

    def note_exit(self, pid: int) -> None:
        for path in self.janitors.pop(pid, (0, []))[1]:
            with contextlib.suppress(OSError):  # The next qe tries again.
                os.rmdir(path)
        self._send_janitors()

    def _hand_over(self, serial: int, path: bytes, uid: int) -> None:
        self._lent.setdefault(serial, []).append(path)
        os.chmod(path, 0o710)  # qd may open what is inside, and other users may not.
        os.chown(path, uid, self.charter.qd_gid, follow_symlinks=False)

    def _remove(self, path: bytes) -> None:
        try:
            os.rmdir(path)
        except OSError as error:
            with contextlib.suppress(OSError):
                if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                    self._dirty.setdefault(os.lstat(path).st_uid, []).append(path)

    def _send_janitors(self) -> None:
        for uid in self._dirty.keys() - {uid for uid, _ in self.janitors.values()}:
            try:
                pid = os.fork()
            except OSError:
                return
            if pid == 0:
                _clean(uid, self._dirty[uid])
            self.janitors[pid] = uid, self._dirty.pop(uid)


def _clean(uid: int, paths: list[bytes]) -> None:
    try:
        os.closerange(0, os.sysconf("SC_OPEN_MAX"))
        os.setgroups([])
        os.setresgid(_NO_GROUP, _NO_GROUP, _NO_GROUP)
        os.setresuid(uid, uid, uid)
        daemon.hide_memory()
        for path in paths:
            remove_tree(path)
    finally:
        os._exit(0)
