"""The caller's side: what the job's launchers ask for, and where their streams go."""

import contextlib
import os
import re
import select
import signal
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from qyard.host.files import read_if_present
from qyard.host.removal import remove_tree
from qyard.model.errors import InputError
from qyard.runner.gang import messages
from qyard.runner.gang.loop import Loop
from qyard.runner.gang.programs import LAUNCHER_FAILED
from qyard.runner.gang.streams import Pipes
from qyard.runner.gang.surroundings import Surroundings

MAX_REQUEST_BYTES = 8 << 20  # More than Linux lets a program have.
_USAGE = "write LAUNCHER [-n] HOST COMMAND..., or LAUNCHER --rank N|--all PROGRAM ARGUMENT..."
_SSH_OPTION = re.compile(rb"-(?=.)(?P<switches>[nxXqTaAtkCv46]*)([olpiF](?P<value>.*))?", re.DOTALL)

Send = Callable[[int, int, messages.OfCall], None]  # To which member, and for which call.


def read_words(words: list[bytes], around: Surroundings) -> tuple[Sequence[int], list[bytes], bool]:
    """On which members to run what, and whether it reads the launcher's stdin."""
    ranks = range(len(around.names))
    words, wants_input = _without_options(words)
    match words:
        case [b"--all", *argv]:
            chosen, wants_input = ranks, False
        case [b"--rank", number, *argv]:
            if not (number.isdigit() and len(number) < 9 and int(number) in ranks):
                raise InputError(f"--rank must be from 0 to {ranks[-1]}")
            chosen = range(int(number), int(number) + 1)
        case [b"--", host, *rest] | [host, *rest] if not host.startswith(b"-"):
            rank = around.rank_of(os.fsdecode(host))
            rest, also_wants_input = _without_options(rest)
            rest, wants_input = rest[rest[:1] == [b"--"] :], wants_input and also_wants_input
            chosen, argv = range(rank, rank + 1), rest and [b"/bin/sh", b"-c", b" ".join(rest)]
        case [option, _, *_]:
            raise InputError(f"there is no option {os.fsdecode(option)}", fix=_USAGE)
        case _:
            argv = []
    if not (argv := argv[argv[:1] == [b"--"] :]):
        raise InputError("there is no command", fix=_USAGE)
    return chosen, argv, wants_input


def _without_options(words: list[bytes]) -> tuple[list[bytes], bool]:
    """Of ssh's, which may also follow the host, only -n matters."""
    wants_input = True
    while words and (option := _SSH_OPTION.fullmatch(words[0])):
        wants_input &= b"n" not in option["switches"]
        words = words[1 + (option["value"] == b"") :]
    return words, wants_input


class Calls:
    def __init__(self, loop: Loop, around: Surroundings, send: Send) -> None:
        self.loop, self.around, self.send = loop, around, send
        self.open: dict[int, _Launcher] = {}  # By call.
        self.numbers = count(1)
        self._launchers: set[_Launcher] = set()
        self._rung = b""
        os.mkdir(f"{around.directory}/calls", 0o700)
        os.mkfifo(bell := f"{around.directory}/bell", 0o600)
        self._bell = os.open(bell, os.O_RDWR | os.O_NONBLOCK)
        loop.watch(self._bell, select.EPOLLIN, self._answer)

    def hear(self, call: int, message: messages.OfCall) -> None:
        if launcher := self.open.get(call):
            launcher.hear(call, message)

    def close(self) -> None:
        for launcher in list(self._launchers):
            launcher.close()
        self.loop.discard(self._bell)

    def _answer(self) -> None:
        with contextlib.suppress(BlockingIOError):
            *names, rest = (self._rung + os.read(self._bell, 1 << 12)).split(b"\n")
            self._rung = rest[-255:]
            for name in filter(re.compile(rb"[0-9]+\+*").fullmatch, names):
                path = f"{self.around.directory}/calls/{name.decode()}"
                self._launchers.add(launcher := _Launcher(self, self._launchers.discard))
                try:
                    launcher.begin(path)
                except OSError:  # It was killed meanwhile.
                    launcher.close()
                remove_tree(path)


class _Launcher:
    """One run of the program, which makes a call to each member that it names."""

    def __init__(self, calls: Calls, on_close: Callable[["_Launcher"], None]) -> None:
        self._calls, self._on_close = calls, on_close
        self._fifos: dict[str, int] = {}
        self._pipes: dict[int, Pipes] = {}  # By call.
        self._running: dict[int, int] = {}  # The member of each call that has not ended.
        self._status = 0

    def begin(self, path: str) -> None:
        calls, fifos = self._calls, self._fifos
        for name in ("reply", "1", "2", "0", "control"):
            mode = os.O_RDONLY if name in ("0", "control") else os.O_WRONLY
            fifos[name] = os.open(f"{path}/{name}", mode | os.O_NONBLOCK)
        words, environ = (
            (read_if_present(f"{path}/{name}", limit=MAX_REQUEST_BYTES) or b"").split(b"\0")[:-1]
            for name in ("words", "environ")
        )
        try:
            ranks, argv, wants_input = read_words(words[1:], calls.around)
            if len(calls.open) + len(ranks) > calls.around.most_commands:
                raise InputError(f"a member may run {calls.around.most_commands} commands at once")
        except InputError as error:
            os.write(fifos["2"], os.fsencode(f"launcher: {error}\n")[: select.PIPE_BUF])
            os.write(fifos["reply"], b"no\n%d\n" % LAUNCHER_FAILED)
            self.close()
            return
        os.write(fifos["reply"], b"yes\n" if wants_input else b"no\n")
        command = calls.around.describe(argv, words[0], environ)
        for rank in ranks:
            call = next(calls.numbers)
            calls.open[call], self._running[call] = self, rank
            send = partial(calls.send, rank, call)
            sources = {0: fifos.pop("0")} if wants_input else {}
            sinks = {stream: os.dup(fifos[str(stream)]) for stream in (1, 2)}
            self._pipes[call] = Pipes(calls.loop, sources, sinks, send, self._end_if_done)
            send(command)
            if not wants_input:
                send(messages.Data(0, b""))
        for name in fifos.keys() & {"0", "1", "2"}:
            os.close(fifos.pop(name))
        calls.loop.watch(fifos["control"], select.EPOLLIN, self._pass_signals)
        self._pass_signals()  # It may be gone already, of which a FIFO gives no notice.

    def hear(self, call: int, message: messages.OfCall) -> None:
        if isinstance(message, messages.Data | messages.Taken):
            self._pipes[call].hear(message)
        elif isinstance(message, messages.Exit):
            del self._running[call]
            self._status = max(self._status, message.status)
            self._end_if_done()

    def close(self) -> None:
        while self._running:
            call, rank = self._running.popitem()
            self._calls.send(rank, call, messages.HangUp())
            self._calls.open.pop(call, None)
        while self._pipes:
            call, pipes = self._pipes.popitem()
            self._calls.open.pop(call, None)
            pipes.close()
        while self._fifos:
            self._calls.loop.discard(self._fifos.popitem()[1])
        self._on_close(self)

    def _end_if_done(self) -> None:
        if not self._running and not any(pipes.sinks for pipes in self._pipes.values()):
            with contextlib.suppress(OSError):
                os.write(self._fifos["reply"], b"%d\n" % self._status)
            self.close()

    def _pass_signals(self) -> None:
        try:
            said = os.read(self._fifos["control"], 1 << 12)
        except BlockingIOError:
            return
        for name in said.decode(errors="replace").split():
            number = signal.Signals.__members__.get(f"SIG{name}", 0)
            for call, rank in self._running.items():
                self._calls.send(rank, call, messages.Signal(int(number)))
        if not said:
            self.close()
