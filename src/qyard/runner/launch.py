"""From a command, in a job's surroundings, to a process."""

import contextlib
import errno
import fcntl
import os
import resource
import termios
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from qyard.formats.program import find_program, why_cannot_start
from qyard.host.daemon import fork_to_exec
from qyard.model.text import portable

if TYPE_CHECKING:
    from qyard.runner.container import Container

CANNOT_START = 127  # As a shell says it.


class Launch(NamedTuple):
    """What to run. The caller is in `cwd` already."""

    argv: list[bytes]
    cwd: bytes
    environment: dict[bytes, bytes]
    # The rest is for a container.
    image: bytes = b""
    firm_variables: Collection[bytes] = ()  # Set for this job, and not just inherited.
    directories: Sequence[bytes] = ()  # The job's own, beside `cwd`.
    private: bytes = b""
    has_gpus: bool = False


class Entrance(NamedTuple):
    """What a new process does before it becomes the job."""

    doors: Sequence[int] = ()  # To write 0 to each is to enter the job's cgroups.
    lifts_rlimit_as: bool = False
    terminal: int | None = None  # It becomes the controlling one, in a new session.
    ways_back: Sequence[int] = ()  # The doors of the runner's own cgroups.


class CannotStartError(Exception):
    def __init__(self, cause: str, error: OSError | None = None) -> None:
        super().__init__(portable(cause + (f": {error.strerror}" if error else "")))


class NoProcessError(CannotStartError):
    """A limit on processes is reached just now, perhaps by another job."""


def start(
    launch: Launch, streams: dict[int, int], entrance: Entrance
) -> tuple[int, "Container | None"]:
    """Starts it in a process group of its own. The caller closes the container after its end."""
    if not launch.image:
        return _start(launch.argv, launch.cwd, launch.environment, streams, entrance), None
    from qyard.runner.container import Container

    container = Container(launch, streams.get(2))
    try:
        argv, environment = container.command()
        return _start(argv, launch.cwd, environment, streams, entrance), container
    except BaseException:
        container.close()
        raise


def shell_status(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return 128 - code if code < 0 else code


def _start(
    argv: list[bytes],
    cwd: bytes,
    environment: dict[bytes, bytes],
    streams: dict[int, int],
    entrance: Entrance,
) -> int:
    program: bytes | str = argv[0]
    where = (os.fsdecode(program), os.fsdecode(cwd), os.fsdecode(environment[b"PATH"]))
    actions = [(os.POSIX_SPAWN_DUP2, opened, number) for number, opened in streams.items()]
    try:
        if b"/" not in argv[0] and not (program := find_program(*where) or ""):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        if _needs_fork(entrance):
            return _fork_into(entrance, program, argv, environment, streams)
        with _inside(entrance):
            return os.posix_spawn(program, argv, environment, file_actions=actions, setpgroup=0)
    except BlockingIOError as error:
        raise NoProcessError("the node cannot make a process", error) from None
    except (OSError, ValueError) as error:
        if known := why_cannot_start(*where):
            raise CannotStartError(str(known)) from None
        reason = error.strerror if isinstance(error, OSError) else error
        raise CannotStartError(f"cannot start {where[0]}: {reason}") from None


def _needs_fork(entrance: Entrance) -> bool:
    if entrance.lifts_rlimit_as and len(set(resource.getrlimit(resource.RLIMIT_AS))) > 1:
        return True
    return entrance.terminal is not None or bool(entrance.doors and not entrance.ways_back)


@contextlib.contextmanager
def _inside(entrance: Entrance) -> Iterator[None]:
    """A child is born in its parent's cgroups, and on v1 a visit there costs less than a fork."""
    try:
        try:
            for door in entrance.doors:
                os.write(door, b"0")
        except OSError as error:
            raise CannotStartError("the job cannot enter its cgroup", error) from None
        yield
    finally:
        try:
            for door in entrance.ways_back:
                os.write(door, b"0")
        except OSError:
            os._exit(1)  # It must not stay in there. qe ends the job, which runs again.


def _fork_into(
    entrance: Entrance,
    program: bytes | str,
    argv: list[bytes],
    environment: dict[bytes, bytes],
    streams: dict[int, int],
) -> int:
    """Slower than posix_spawn, which can neither enter a cgroup nor take a terminal."""
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as complaints:
        try:
            if (pid := fork_to_exec()) == 0:
                sign = -1
                try:
                    if entrance.terminal is None:
                        os.setpgid(0, 0)
                    else:
                        os.setsid()
                        fcntl.ioctl(entrance.terminal, termios.TIOCSCTTY, 0)
                    for number, opened in streams.items():
                        os.dup2(opened, number)
                    if entrance.lifts_rlimit_as:
                        most = resource.getrlimit(resource.RLIMIT_AS)[1]
                        resource.setrlimit(resource.RLIMIT_AS, (most, most))
                    for door in entrance.doors:
                        os.write(door, b"0")
                    sign = 1
                    os.execve(program, argv, environment)
                except BaseException as error:
                    os.write(writing, b"%d" % (sign * (getattr(error, "errno", 0) or errno.EINVAL)))
                finally:
                    os._exit(CANNOT_START)
        finally:
            os.close(writing)
        if not (code := int(complaints.read(16) or 0)):
            return pid
    os.waitpid(pid, 0)
    failure = OSError(abs(code), os.strerror(abs(code)))
    raise failure if code > 0 else CannotStartError("the job cannot enter its cgroup", failure)
