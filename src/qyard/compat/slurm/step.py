"""One srun inside a job: its tasks, which the job's launcher starts on its other nodes."""

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping

from qyard.cli.program import say
from qyard.client.surroundings import current_environment
from qyard.compat.slurm.layout import Layout
from qyard.formats.program import find_program, why_cannot_start
from qyard.formats.scripts.file_names import NO_INDEX, slurm_name
from qyard.formats.scripts.jobs import exported, named_variables, user_name
from qyard.formats.scripts.request import Request
from qyard.host import steps
from qyard.model.errors import InputError
from qyard.model.hostnames import as_runs
from qyard.model.text import DEFAULT_PATH, fill

KILL_GRACE_S = 5
LONGEST_WAIT_S = 3_600
MAX_LINE_BYTES = 1 << 16
_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_PASSED_ON |= {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def run_step(request: Request, command: list[str]) -> int:
    environment, directory = current_environment(), os.environ[steps.VARIABLE]
    layout = Layout(request, directory)
    os.chdir(request.cwd or ".")
    if request.exports != "all":
        own = {k: v for k, v in environment.items() if k.startswith(("SLURM", "QYARD_", "CUDA_"))}
        environment = exported(request, environment) | own
    environment |= named_variables(request, os.environ)
    argv = _executable(command, os.environ.get("PATH", DEFAULT_PATH))

    # One task needs nobody to watch over it, and then no Python stays in the job's memory.
    is_alone = len(layout.tasks) == 1 and layout.members == [layout.own]
    is_task = is_alone and not (request.time_s or "label" in request.switches)
    if not is_task:
        signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
    number = steps.Steps(directory).enter(is_task=is_task)
    environment |= _step_variables(request, number, layout)
    if is_task:
        _become(request, number, layout, argv, environment | _task_variables(layout, 0))
    return _Tasks(request, number, layout).run(argv, environment)


def _become(
    request: Request, number: int, layout: Layout, argv: list[str], environment: dict[str, str]
) -> None:
    for stream, descriptor in _open_files(request, number, layout, 0).items():
        os.dup2(descriptor, stream)
    for ignored in _IGNORED_BY_PYTHON:
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(argv[0], argv[1:], environment | {"SLURM_TASK_PID": str(os.getpid())})


def _executable(command: list[str], path: str) -> list[str]:
    """The program's file, and then its arguments. Slurm looks in the directory after PATH."""
    if program := find_program(command[0], ".", f"{path}:."):
        if not (problem := why_cannot_start(program, ".", path)):
            return [program, *command]
    else:
        problem = why_cannot_start(command[0], ".", path)
    raise problem or InputError(f"cannot start {command[0]}")


def _step_variables(request: Request, number: int, layout: Layout) -> dict[str, str]:
    found: dict[str, object] = {
        **dict.fromkeys(("NTASKS", "NPROCS", "STEP_NUM_TASKS"), len(layout.tasks)),
        **dict.fromkeys(("TASKS_PER_NODE", "STEP_TASKS_PER_NODE"), as_runs(layout.counts)),
        **dict.fromkeys(("STEP_ID", "STEPID"), number),
        **dict.fromkeys(("NNODES", "STEP_NUM_NODES"), len(layout.members)),
        **({"CPUS_PER_TASK": request.cpus_per_task} if request.cpus_per_task else {}),
        "STEP_NODELIST": ",".join(layout.hosts[member] for member in layout.members),
    }
    return {f"SLURM_{name}": str(value) for name, value in found.items()}


def _task_variables(layout: Layout, task: int) -> dict[str, str]:
    node, local = layout.tasks[task]
    neighbours = ",".join(map(str, range(task - local, task - local + layout.counts[node])))
    found = {"PROCID": task, "LOCALID": local, "NODEID": node, "GTIDS": neighbours}
    return {f"SLURM_{name}": str(value) for name, value in found.items()}


def _open_files(request: Request, step: int, layout: Layout, task: int) -> dict[int, int]:
    def of_job(name: str, otherwise: str = "") -> str:
        return os.environ.get(f"SLURM_{name}", otherwise)

    job, index = of_job("JOB_ID"), of_job("ARRAY_TASK_ID", NO_INDEX)
    meanings = {"j": job, "J": f"{job}.{step}", "A": of_job("ARRAY_JOB_ID", job), "a": index}
    meanings |= {
        "b": index[-1:],
        "s": str(step),
        "u": user_name(),
        "r": of_job("RESTART_COUNT", "0"),
    }
    meanings["x"] = request.name or of_job("JOB_NAME")

    def name(pattern: str, task: int) -> str:
        node = layout.tasks[task][0]
        host = layout.hosts[layout.members[node]] if layout.hosts[1:] else ""
        own = {"t": str(task), "n": str(node), "N": host or os.environ.get("SLURMD_NODENAME", "")}
        return fill(slurm_name(pattern, meanings | own), {})

    appends = of_job("OPEN_MODE") == "a" if request.appends is None else request.appends
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    opened = {}
    for stream, pattern in enumerate(
        (request.stdin, request.stdout, request.stderr or request.stdout)
    ):
        if pattern and pattern.lower() != "all":
            path = os.devnull if pattern.lower() == "none" else name(pattern, task)
            # Of a file that tasks share, only the first may empty it.
            is_own = task == 0 or path != name(pattern, task - 1)
            flags = writing | os.O_TRUNC * (is_own and not appends) if stream else os.O_RDONLY
            opened[stream] = os.open(path, flags, 0o666)
    return opened


class _Tasks:
    def __init__(self, request: Request, step: int, layout: Layout) -> None:
        self._request, self._step, self._layout = request, step, layout
        self._running: dict[int, int] = {}  # By pid.
        self._inputs: list[int] = []
        self._labellers: list[threading.Thread] = []

    def run(self, argv: list[str], environment: Mapping[str, str]) -> int:
        layout, count = self._layout, len(self._layout.tasks)
        shares_input = count > 1 and not os.path.samestat(os.fstat(0), os.stat(os.devnull))
        try:
            for task in range(count):
                program, *words = argv
                if (member := layout.members[layout.tasks[task][0]]) != layout.own:
                    program = os.environ["QYARD_LAUNCHER"]
                    words = [program, "--rank", str(member), "--", argv[0], *argv[2:]]
                streams = self._streams(task, len(str(count - 1)), shares_input)
                actions = [(os.POSIX_SPAWN_DUP2, opened, n) for n, opened in streams.items()]
                pid = os.posix_spawn(
                    program,
                    words,
                    {**environment, **_task_variables(layout, task)},
                    file_actions=actions,
                    setsigmask=(),
                    setsigdef=_IGNORED_BY_PYTHON,
                )
                self._running[pid] = task
                for descriptor in streams.values():
                    os.close(descriptor)
        except OSError:
            self._send(signal.SIGKILL)
            raise
        if self._inputs:
            _in_background(self._share_input)
        status = self._watch()
        for thread in self._labellers:
            thread.join(KILL_GRACE_S)  # Something that a task has left may keep the pipe open.
        return status

    def _streams(self, task: int, digits: int, shares_input: bool) -> dict[int, int]:
        streams = _open_files(self._request, self._step, self._layout, task)
        if shares_input and 0 not in streams:
            streams[0], writing = os.pipe()
            self._inputs.append(writing)
        for stream in (1, 2) if "label" in self._request.switches else ():
            target = streams.get(stream, stream)
            reading, streams[stream] = os.pipe()
            label = f"{task:>{digits}}: ".encode()
            self._labellers.append(_in_background(_label, reading, target, label))
        return streams

    def _watch(self) -> int:
        worst, ending = 0, signal.SIGTERM
        due_at = time.monotonic() + (self._request.time_s or math.inf)
        while self._running:
            wait_s = min(max(0, due_at - time.monotonic()), LONGEST_WAIT_S)
            news = signal.sigtimedwait({*_PASSED_ON, signal.SIGCHLD}, wait_s)
            # What comes from a terminal or from the runner has gone to the tasks as well.
            if news and news.si_signo in _PASSED_ON and news.si_pid not in (0, os.getsid(0)):
                self._send(news.si_signo)
            while self._running and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                task, code = self._running.pop(ended[0], None), os.waitstatus_to_exitcode(ended[1])
                if code and task is not None:
                    how = f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code)
                    say(f"srun: error: task {task}: {how}")
                    worst = max(worst, code if code > 0 else 128 - code)
                    if self._request.switches.get("kill-on-bad-exit", "0") != "0":
                        due_at = 0 if ending == signal.SIGTERM else due_at
            if time.monotonic() >= due_at:
                self._send(ending)
                due_at, ending = time.monotonic() + KILL_GRACE_S, signal.SIGKILL
        return worst

    def _send(self, number: int) -> None:
        import psutil

        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)

    def _share_input(self) -> None:
        with contextlib.suppress(OSError):
            while self._inputs and (data := os.read(0, 1 << 16)):
                for descriptor in self._inputs.copy():
                    try:
                        os.write(descriptor, data)
                    except BrokenPipeError:
                        self._inputs.remove(descriptor)
        for descriptor in self._inputs:
            os.close(descriptor)


def _label(source: int, target: int, label: bytes) -> None:
    with contextlib.suppress(OSError), open(source, "rb") as file:
        is_fresh = True
        while line := file.readline(MAX_LINE_BYTES):
            os.write(target, label * is_fresh + line)
            is_fresh = line.endswith(b"\n")


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
