"""The pool that a user gets without asking: one qm and one qd, started when first needed."""

import contextlib
import fcntl
import os
import signal
import sys
import time
import zlib
from collections.abc import Callable
from io import BufferedWriter
from typing import TYPE_CHECKING

from qyard.host import layout
from qyard.host.files import read_if_present, remove_if_present, write_durably
from qyard.host.state_dir import Post
from qyard.model.errors import InputError, RefusedError

if TYPE_CHECKING:
    from qyard.host.launch import Launch
    from qyard.host.units import Units

START_WITHIN_S = 120
POLL_S = 0.005


def home_directory() -> str:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.abspath(os.environ.get("QYARD_HOME") or os.path.join(state, "qyard"))


def make_in_home(directory: str) -> None:
    """`makedirs` would leave the home itself open to others."""
    os.makedirs(home_directory(), 0o700, exist_ok=True)
    os.makedirs(directory, 0o700, exist_ok=True)


def how_to_revive(host: str | None) -> str:
    return (
        f"if {host} has rebooted, run qs pool start there; "
        "if it is down, qs pool start --take-over moves the pool to this host"
    )


class PersonalPool:
    def __init__(self, home: str) -> None:
        self.home = home
        node = os.path.join(home, layout.NODE_DIR)
        self.qm, self.qd, self.qe = Post(home, "qm"), Post(node, "qd"), Post(node, "qe")
        self._lacks_node = False

    def pids(self) -> dict[str, int | None]:
        self.qm.refuse_other_host()
        return {post.program: post.pid() for post in (self.qm, self.qd, self.qe)}

    def revive(self, *, even_if_stopped: bool) -> None:
        """Starts what is down. One who merely waits does not undo a `qs pool stop`."""
        if self.qm.is_ready() and self.qd.pid():
            return
        if self._lacks_node and self.qm.is_ready():
            return
        with self._lock():
            try:
                started = self._start() if even_if_stopped or self.qm.host() else []
            except RefusedError as error:
                if not self.qm.is_ready():
                    raise
                self._lacks_node = True  # The queue can still be seen and changed.
                print(f"qs: warning: {error}", file=sys.stderr)
                return
        if started:
            what = "a personal pool" if len(started) == 2 else f"the personal pool's {started[0]}"
            print(f"qs: started {what} in {self.home}; qs pool stop ends it", file=sys.stderr)

    def start(self, cpus: int | None = None, listen: str | None = None) -> list[str]:
        """Starts what is down, and returns its names. The settings stay for later starts."""
        with self._lock():
            self.qm.refuse_other_host()
            before = self._setting_file(layout.MANAGER_CONFIG)
            if listen and self._set(layout.MANAGER_CONFIG, "listen", f'"{listen}"'):
                self._end(self.qm, signal.SIGTERM)  # Running jobs do not mind.
            if cpus is not None and self._set(layout.NODE_CONFIG, "cpus", str(cpus)):
                self._signal(self.qd, signal.SIGHUP)
            try:
                return self._start()
            except RefusedError:
                if listen and not self.qm.pid():  # Or no later command could start it either.
                    restored = before or 'listen = "127.0.0.1:0"\n'
                    write_durably(os.path.join(self.home, layout.MANAGER_CONFIG), restored.encode())
                raise

    def take_over(self) -> None:
        """For a pool whose host is down. The caller has found that it does not answer."""
        with self._lock():
            posts = [post for post in (self.qm, self.qd, self.qe) if post.other_host()]
            if holder := next((post for post in posts if post.pid() is not None), None):
                cause = f"{holder.program} on {holder.host()} still holds its lock"
                raise RefusedError(
                    cause, fix="run qs pool stop there, or wait for the lock to lapse"
                )
            for post in posts:
                post.evict()

    def stop(self, *, now: bool, before_qm: Callable[[], None] = lambda: None) -> bool:
        """Returns once every process is gone, and says whether there were any."""
        if not any(self.pids().values()):
            return False
        leave = signal.SIGTERM if now else signal.SIGUSR1
        if now:  # Before the lock, which a patient stop may be holding.
            self._signal(self.qd, leave)
        with self._lock():
            if self.qe.pid() and not (now and self.qm.pid()):
                with contextlib.suppress(RefusedError):
                    self._start()  # The jobs' results need both of the others.
            self._end(self.qd, leave)
            if units := self.units():  # Or systemd would start the next.
                units.control("stop", "qe")
            self._end(self.qe, signal.SIGTERM)
            before_qm()
            self._end(self.qm, signal.SIGTERM)
        return True

    def units(self) -> "Units | None":
        """Those through which it is started, if it is enabled on this host."""
        stem, _, host = self._setting_file(layout.UNITS).partition(" ")
        return _units(stem) if stem and host == os.uname().nodename else None

    def enable(self, before_handover: Callable[[], object]) -> None:
        self.qm.refuse_other_host()
        stem = "qyard"
        if os.environ.get("QYARD_HOME"):  # One user can have several.
            stem += f"-{zlib.crc32(os.fsencode(self.home)):08x}"
        commands = self._commands()
        commands["qd"].append("--wait-for-qe")
        (self.units() or _units(stem)).enable(self.home, commands)
        if not self.units():
            before_handover()  # A running qe cannot be moved into a unit.
            with self._lock():
                mark = f"{stem} {os.uname().nodename}"
                write_durably(os.path.join(self.home, layout.UNITS), os.fsencode(mark))
        self.start()

    def disable(self, before: Callable[[], object]) -> bool:
        if units := self.units():
            before()
            units.control("stop", *self._commands())
            units.disable(*self._commands())
            remove_if_present(os.path.join(self.home, layout.UNITS))
        return units is not None

    def _commands(self) -> dict[str, list[str]]:
        token, node = os.path.join(self.home, layout.NODE_TOKEN), self.qd.directory
        return {
            "qm": ["serve", self.home, "--personal"],
            "qe": ["serve", node],
            "qd": ["--join", token, "--dir", node, "--personal", self.home],
        }

    def _lock(self) -> BufferedWriter:
        try:
            os.makedirs(self.home, 0o700, exist_ok=True)
            file = open(os.path.join(self.home, "start.lock"), "ab")  # noqa: SIM115
        except OSError as error:
            fix = "set QYARD_HOME to a directory of your own"
            raise InputError(f"cannot use {self.home}: {error.strerror}", fix=fix) from None
        fcntl.flock(file, fcntl.LOCK_EX)
        return file

    def _start(self) -> list[str]:
        self.qm.refuse_other_host()
        down = [post for post in (self.qm, self.qd) if not post.pid()]
        if units := self.units():
            for post in down:
                units.start(post)
        elif down[1:]:
            self._launch_both()
        elif down:
            self._await_ready(down[0], self._launch(down[0]))
        return [post.program for post in down]

    def _launch_both(self) -> None:
        """qd needs qm's token, but can load its code meanwhile."""
        qm, qd, is_up = self._launch(self.qm), self._launch(self.qd, is_held=True), False
        try:
            self._await_ready(self.qm, qm)
            is_up = True
        finally:
            qd.tell(go=is_up)
        self._await_ready(self.qd, qd)

    def _launch(self, post: Post, *, is_held: bool = False) -> "Launch":
        from qyard.host.launch import Launch

        arguments = self._commands()[post.program]
        return Launch(post, f"qyard.cli.{post.program}", *arguments, is_held=is_held)

    def _await_ready(self, post: Post, launch: "Launch") -> None:
        deadline = time.monotonic() + START_WITHIN_S
        while not post.is_ready():
            if words := launch.last_words():
                raise RefusedError(f"the personal pool could not start: {words}")
            if time.monotonic() > deadline:
                raise RefusedError(f"{post.program} is not ready", fix=f"see {post.log_path}")
            time.sleep(POLL_S)
        launch.let_go()

    def _signal(self, post: Post, number: int) -> int | None:
        try:
            if pid := post.pid():
                os.kill(pid, number)
        except ProcessLookupError:
            return None
        return pid

    def _end(self, post: Post, number: int) -> None:
        if pid := self._signal(post, number):
            while post.pid() == pid:
                time.sleep(POLL_S)

    def _setting_file(self, name: str) -> str:
        return os.fsdecode(read_if_present(os.path.join(self.home, name)) or b"")

    def _set(self, name: str, key: str, value: str) -> bool:
        """Sets a top-level key and leaves the rest of the file alone. Says whether it changed."""
        lines = self._setting_file(name).removeprefix("\ufeff").splitlines()
        tables = next((n for n, line in enumerate(lines) if line.lstrip().startswith("[")), None)
        places = [n for n, line in enumerate(lines[:tables]) if line.split("=")[0].strip() == key]
        if places and lines[places[0]] == f"{key} = {value}":
            return False
        place = places[0] if places else 0
        lines[place : place + len(places)] = [f"{key} = {value}"]
        write_durably(os.path.join(self.home, name), os.fsencode("\n".join(lines) + "\n"))
        return True


def _units(stem: str) -> "Units":
    from qyard.host.units import Units

    return Units(stem, of_user=True)
