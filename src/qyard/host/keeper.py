"""Runs one script of a workflow and writes down how it ended, whatever becomes of the courier.

Its stdin brings the order. Its arguments are a limit on open files, and the descriptor of the
script's *slip*, which comes locked and stays so until the end is on the disk. The slip's first line
names the script's process, the second gives its exit code and a length, and that many bytes of its
stderr follow.

Python starts it by its path and without site packages, so it imports nothing of ours.
"""

import contextlib
import marshal
import os
import resource
import select
import signal
import sys
import time

MAX_STDERR_BYTES = 2_000
MAX_DEBUG_BYTES = 1 << 20  # Of each stream, its end.
LOOK_UP_EVERY_S = 2
CANNOT_START = 1  # As in DAGMan.
_PIPEFUL_BYTES = 1 << 20

Debug = tuple[str, str, str, str]  # A path, which streams, the node, and the kind of script.
Order = tuple[list[bytes], bytes, dict[bytes, bytes], int, Debug | None]


def status_of(pid: int) -> list[bytes]:
    """The fields of its /proc/PID/stat from the state on, or none if it has gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def boot() -> bytes:
    with open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return file.read().strip()


def birth(status: list[bytes]) -> bytes:
    return status[19]


def _keep(slip: int, order: Order) -> None:
    argv, directory, _, umask, debug = order
    os.umask(umask)
    os.set_inheritable(slip, False)
    woken, waking = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waking, warn_on_full_buffer=False)
    (out, out_end), (err, err_end) = os.pipe(), os.pipe()
    if not (pid := os.fork()):
        _become(slip, order, out_end if debug else os.open(os.devnull, os.O_WRONLY), err_end)
    os.close(out_end)
    os.close(err_end)
    heard, pipes = {out: b"", err: b""}, {out, err}

    def listen(timeout_s: float | None) -> None:
        for ready in select.select([*pipes, woken], [], [], timeout_s)[0]:
            if not (data := os.read(ready, _PIPEFUL_BYTES)):
                pipes.remove(ready)
            elif ready in heard:
                heard[ready] = (heard[ready] + data)[-MAX_DEBUG_BYTES:]

    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        listen(LOOK_UP_EVERY_S)
        if _is_removed(slip):  # With the user's whole state, so nobody will ask for it again.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
    listen(0)
    code, complaint = os.waitstatus_to_exitcode(ended[1]), heard[err][-MAX_STDERR_BYTES:]
    if debug:
        complaint += _append_debug(debug, directory, argv, code, heard[out], heard[err])
    complaint *= bool(code)
    _write_end(slip, b"%d %d\n%b" % (code, len(complaint), complaint))
    os.close(slip)
    heard.clear()
    while pipes:  # A daemon that the script has left would die of writing to a closed pipe.
        listen(None)


def _become(slip: int, order: Order, out: int, err: int) -> None:
    """This fork shares the lock until the exec, and so no script runs that the slip lacks."""
    argv, directory, environment, *_ = order
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(out, 1)
        os.dup2(err, 2)
        os.setsid()
        os.pwrite(slip, b"%b %d %b\n" % (boot(), os.getpid(), birth(status_of(os.getpid()))), 0)
        for number in signal.valid_signals():
            if signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.chdir(directory)
        os.execve(argv[0], argv, environment)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        os.write(2, b"cannot run %b: %b" % (argv[0], str(cause).encode()))
    finally:
        os._exit(CANNOT_START)


def _append_debug(
    debug: Debug, directory: bytes, argv: list[bytes], code: int, out: bytes, err: bytes
) -> bytes:
    """In one write, since many nodes may share the file. Returns what went wrong."""
    name, streams, node, kind = debug
    ending = f"Signal={-code}" if code < 0 else f"ExitCode={code}"
    head = f"*** Node={node} Type={kind} {ending} Completion={int(time.time())}"
    text = b"%b Cmd='%b'\n" % (os.fsencode(head), b" ".join(argv))
    text += out * (streams != "stderr") + err * (streams != "stdout")
    path = os.path.join(directory, os.fsencode(name))
    try:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY
        with open(os.open(path, flags, 0o666), "wb", buffering=0) as file:
            file.write(text)
    except (OSError, ValueError):
        return b"\n(cannot write the DEBUG file %b)" % path
    return b""


def _write_end(slip: int, end: bytes) -> None:
    """On a full disk it goes on trying, or the script would run again."""
    while not _is_removed(slip):
        with contextlib.suppress(OSError):
            first_line = os.pread(slip, 200, 0).partition(b"\n")[0] + b"\n"
            if os.pwrite(slip, first_line + end, 0) == len(first_line + end):
                return os.fsync(slip)
        time.sleep(LOOK_UP_EVERY_S)
    return None


def _is_removed(slip: int) -> bool:
    try:
        return not os.fstat(slip).st_nlink
    except OSError:
        return False


if __name__ == "__main__":
    try:
        given = marshal.loads(sys.stdin.buffer.read())
    except EOFError:  # The courier was killed as it wrote.
        sys.exit(1)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(int(sys.argv[1]), hard), hard))
    _keep(int(sys.argv[2]), given)
