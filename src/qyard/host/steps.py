"""The directory through which a script's runner, its srun and its scancel know of each other.

A *step* is one srun. Signals from Slurm go to steps unless they are meant for the script's shell.
"""

import contextlib
import os

from qyard.host.files import read_if_present

VARIABLE = "QYARD_SCRIPT_DIR"


class Steps:
    def __init__(self, directory: str) -> None:
        self.directory = directory

    def note_shell(self, pid: int) -> None:
        with contextlib.suppress(OSError), open(f"{self.directory}/shell", "w") as file:
            file.write(str(pid))

    def enter(self, *, is_task: bool) -> int:
        """Numbers this process as a step. Unless it `is_task`, only its children get signals."""
        steps = f"{self.directory}/steps"
        os.makedirs(steps, 0o700, exist_ok=True)
        number = len(os.listdir(steps))
        while True:
            try:
                os.symlink(f"{_identity(os.getpid())} {int(is_task)}", f"{steps}/{number}")
                return number
            except FileExistsError:
                number += 1

    def send(self, number: int, *, shell: bool, steps: bool, below_shell: bool = False) -> None:
        import psutil

        pids = []
        with contextlib.suppress(OSError, ValueError):
            pids += [int(read_if_present(f"{self.directory}/shell") or b"")] if shell else []
        running = self._running() if steps else []
        for pid, is_task in [(pid, True) for pid in pids if below_shell] + running:
            pids += [pid] * is_task
            with contextlib.suppress(psutil.Error):
                pids += [child.pid for child in psutil.Process(pid).children(recursive=True)]
        watchers = {pid for pid, is_task in running if not is_task}  # They would pass it on.
        for pid in dict.fromkeys(pid for pid in pids if pid not in watchers):
            with contextlib.suppress(OSError):
                os.kill(pid, number)

    def _running(self) -> list[tuple[int, bool]]:
        found = []
        with contextlib.suppress(OSError, ValueError):
            for entry in os.scandir(f"{self.directory}/steps"):
                identity, _, is_task = os.readlink(entry.path).rpartition(" ")
                if identity == _identity(pid := int(identity.partition(" ")[0])):
                    found.append((pid, is_task == "1"))
        return found


def _identity(pid: int) -> str:
    """With its start time, since the pid of a step that has ended may be another's by now."""
    try:
        status = read_if_present(f"/proc/{pid}/stat") or b""
    except OSError:
        status = b""
    return f"{pid} {b''.join(status.rpartition(b')')[2].split()[19:20]).decode()}"
