"""The called side: commands run as the runner's children, just as the job's own does."""

import contextlib
import os
import signal
from collections.abc import Callable
from functools import partial

from qyard.runner import processes
from qyard.runner.gang import messages
from qyard.runner.gang.calls import Send
from qyard.runner.gang.loop import Loop
from qyard.runner.gang.programs import LAUNCHER_FAILED
from qyard.runner.gang.streams import Pipes
from qyard.runner.gang.surroundings import Surroundings
from qyard.runner.launch import (
    CANNOT_START,
    CannotStartError,
    Entrance,
    Launch,
    shell_status,
    start,
)


class Commands:
    def __init__(self, loop: Loop, around: Surroundings, send: Send) -> None:
        self.entrance: Entrance | None = None  # While commands may start.
        self._loop, self._around, self._send = loop, around, send
        self._open: dict[tuple[int, int], _Command] = {}  # By caller and call.
        self._by_pid: dict[int, _Command] = {}

    def hear(self, caller: int, call: int, message: messages.OfCall) -> None:
        if isinstance(message, messages.Command):
            self._start(caller, call, message)
        elif command := self._open.get((caller, call)):
            command.hear(message)

    def note_exit(self, pid: int, status: int) -> None:
        if command := self._by_pid.pop(pid, None):
            command.note_exit(status)

    def close(self) -> None:
        """Call when their processes are gone."""
        for command in {*self._open.values(), *self._by_pid.values()}:
            command.close()
            command.close_container()

    def _start(self, caller: int, call: int, request: messages.Command) -> None:
        send = partial(self._send, caller, -call)
        command = _Command(send, lambda: self._open.pop((caller, call), None))
        if self.entrance is None:
            command.refuse("the job is ending", LAUNCHER_FAILED)
        elif len(self._open) >= (most := self._around.most_commands):
            command.refuse(f"a member may run {most} commands at once", LAUNCHER_FAILED)
        else:
            try:
                command.start(self._around.launch_of(request), self.entrance, self._loop)
            except (CannotStartError, OSError) as error:
                command.refuse(f"on {self._around.name}: {error}", CANNOT_START)
            else:
                self._open[caller, call] = self._by_pid[command.pid] = command


class _Command:
    def __init__(self, send: Callable[[messages.OfCall], None], on_close: Callable[[], object]):
        self._send, self._on_close = send, on_close
        self._status: int | None = None

    def start(self, launch: Launch, entrance: Entrance, loop: Loop) -> None:
        ours, theirs = dict[int, int](), dict[int, int]()
        with contextlib.ExitStack() as always, contextlib.ExitStack() as unless_started:
            for stream in range(3):
                theirs[stream], ours[stream] = os.pipe()[:: -1 if stream else 1]
                always.callback(os.close, theirs[stream])
                unless_started.callback(os.close, ours[stream])
            os.chdir(launch.cwd)
            self.pid, self._container = start(launch, theirs, entrance)
            unless_started.pop_all()
        stdin = {0: ours.pop(0)}
        self._pipes = Pipes(loop, ours, stdin, self._send, self._end_if_done)

    def refuse(self, cause: str, status: int) -> None:
        self._send(messages.Data(2, os.fsencode(f"launcher: {cause}\n")))
        for message in (messages.Data(1, b""), messages.Data(2, b""), messages.Exit(status)):
            self._send(message)

    def hear(self, message: messages.OfCall) -> None:
        if isinstance(message, messages.Data | messages.Taken):
            self._pipes.hear(message)
        elif isinstance(message, messages.Signal):
            (self._container or processes).signal_group(self.pid, message.number)
        elif isinstance(message, messages.HangUp):
            processes.signal_group(self.pid, signal.SIGKILL)
            self.close()

    def note_exit(self, status: int) -> None:
        self._status = shell_status(status)
        self.close_container()
        self._end_if_done()

    def close(self) -> None:
        self._pipes.close()
        self._on_close()

    def close_container(self) -> None:
        if container := self._container:
            self._container = None
            container.close()

    def _end_if_done(self) -> None:
        """As with ssh, what it has left in the background counts for as long as it can write."""
        if self._status is not None and not self._pipes.sources:
            self._send(messages.Exit(self._status))
            self.close()
