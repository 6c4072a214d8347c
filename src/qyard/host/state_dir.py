"""A daemon's directory: who serves it, and the socket on which it answers there."""

import fcntl
import os
import socket
import struct

from qyard.host.disk import Reserve, means_full
from qyard.host.files import read_if_present, remove_if_present, write_durably
from qyard.model.errors import RefusedError

_FLOCK = "hhqqi"  # Linux's struct flock: type, whence, start, length, pid.
_LONGEST_SOCKET_PATH = 100
RESERVE_BYTES = 256 << 10  # So that it can start and stop on a full disk.


class Post:
    """One program's place in a directory, as in `Post(directory, "qm")`."""

    def __init__(self, directory: str, program: str) -> None:
        self.directory, self.program = os.path.abspath(directory), program
        stem = os.path.join(self.directory, program)
        self.socket_path, self.log_path = f"{stem}.sock", f"{stem}.log"
        self._lock_path, self._host_path = f"{stem}.lock", f"{stem}.host"
        self._lock, self.reserve = -1, Reserve(f"{stem}.reserve", RESERVE_BYTES)

    def occupy(self) -> None:
        """Takes the post until this process ends. A forked child does not inherit it."""
        os.makedirs(self.directory, 0o700, exist_ok=True)
        self.refuse_other_host()
        descriptor = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            pid = self.pid()
            cause = f"another {self.program} (pid {pid}) already serves {self.directory}"
            raise RefusedError(cause, fix=f"use another directory, or: kill {pid}") from None
        os.ftruncate(descriptor, 0)
        self._lock = descriptor
        self.reserve.release()
        if self.host() is None:
            write_durably(self._host_path, socket.gethostname().encode())

    def announce_ready(self) -> None:
        try:
            os.pwrite(self._lock, b"%d\n" % os.getpid(), 0)
        except OSError as error:
            if not means_full(error):  # It serves all the same.
                raise
        self.reserve.take()

    def is_ready(self) -> bool:
        pid = self.pid()
        return pid is not None and read_if_present(self._lock_path) == b"%d\n" % pid

    def is_abolished(self) -> bool:
        """Whether the holder's directory was deleted, so that no command can find it any more."""
        try:
            return not os.path.samestat(os.stat(self._lock_path), os.fstat(self._lock))
        except OSError as error:
            return isinstance(error, FileNotFoundError)

    def vacate(self) -> None:
        """Marks a clean end, after which any host may serve the directory."""
        if self.is_abolished():
            return  # These may be a successor's.
        self.evict()
        self.reserve.take()

    def evict(self) -> None:
        """Forgets which host has served the directory."""
        remove_if_present(self.socket_path)
        remove_if_present(self._host_path)

    def usurp(self) -> None:
        """For one who knows that the holder has ended, though its host may not have said so."""
        self.evict()
        remove_if_present(self._lock_path)
        self.occupy()

    def release(self) -> None:
        """Lets another take the post while this process lives on."""
        self.vacate()
        os.close(self._lock)

    def pid(self) -> int | None:
        """The holder. The holder itself must not ask: closing the file would drop its lock."""
        try:
            descriptor = os.open(self._lock_path, os.O_RDONLY)
        except FileNotFoundError:
            return None
        try:
            query = struct.pack(_FLOCK, fcntl.F_WRLCK, 0, 0, 0, 0) + bytes(8)
            kind, *_, pid = struct.unpack_from(
                _FLOCK, fcntl.fcntl(descriptor, fcntl.F_GETLK, query)
            )
        finally:
            os.close(descriptor)
        return None if kind == fcntl.F_UNLCK else int(pid)

    def host(self) -> str | None:
        """The host that serves the directory, or that did until it crashed."""
        name = read_if_present(self._host_path)
        return name.decode() if name else None

    def other_host(self) -> str | None:
        host = self.host()
        return None if host == socket.gethostname() else host

    def refuse_other_host(self) -> None:
        if host := self.other_host():
            fix = f"work on {host}; if {self.program} no longer runs there: rm {self._host_path}"
            raise RefusedError(f"{self.directory} is served by the host {host}", fix=fix)

    def listen(self) -> socket.socket:
        remove_if_present(self.socket_path)
        return listen_unix(self.socket_path)

    def connect(self) -> socket.socket:
        return connect_unix(self.socket_path)


def listen_unix(path: str) -> socket.socket:
    listener = _open_unix(path, bind=True)
    os.chmod(path, 0o600)  # Nobody can connect before `listen`.
    listener.listen(1024)
    return listener


def connect_unix(path: str) -> socket.socket:
    return _open_unix(path, bind=False)


def _open_unix(path: str, *, bind: bool) -> socket.socket:
    sock, folder = socket.socket(socket.AF_UNIX), None
    try:
        if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
            folder = os.open(os.path.dirname(path), getattr(os, "O_PATH", os.O_RDONLY))
            path = f"/proc/self/fd/{folder}/{os.path.basename(path)}"
        (sock.bind if bind else sock.connect)(path)
    except OSError:
        sock.close()
        raise
    finally:
        if folder is not None:
            os.close(folder)
    return sock
