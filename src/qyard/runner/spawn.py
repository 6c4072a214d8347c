"""Turning a template and an attempt into what is to be launched."""

import contextlib
import errno
import os
import signal
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from qyard.host.accounts import Account
from qyard.model.attempts import Attempt, Template, variables_of
from qyard.model.images import is_reference
from qyard.model.orders import Terms, claim_of
from qyard.model.resources import gpus_in
from qyard.model.spec import DISCARD
from qyard.model.text import DEFAULT_PATH, fill, native
from qyard.runner.launch import CannotStartError, Launch

# Appending, so that two streams or two jobs in one file do not overwrite each other.
WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND | os.O_NOCTTY
SCRATCH_VARIABLES = (b"QYARD_SCRATCH", b"TMPDIR", b"_CONDOR_SCRATCH_DIR")
# HTCondor's list. Without them a library starts a thread for each of the node's cores.
THREAD_VARIABLES = b"""CUBACORES GOMAXPROCS JULIA_NUM_THREADS MKL_NUM_THREADS NUMEXPR_NUM_THREADS
    OMP_NUM_THREADS OMP_THREAD_LIMIT OPENBLAS_NUM_THREADS PYTHON_CPU_COUNT ROOT_MAX_THREADS
    TF_LOOP_PARALLEL_ITERATIONS TF_NUM_THREADS""".split()
# These describe the submit host, and would mislead a job in a sandbox.
LEFT_AT_HOME = (
    b"OLDPWD",
    b"TMP",
    b"TEMP",
    b"DISPLAY",
    b"XAUTHORITY",
    b"XDG_RUNTIME_DIR",
    b"HOSTNAME",
)
LEFT_AT_HOME_PREFIXES = (b"SSH_", b"DBUS_")
OF_A_GANG = b"QYARD_PARALLEL_VARIABLES"  # It names those that a member or MPI was given.


class Place(NamedTuple):
    """What a job has on the node in place of what its spec names."""

    program: bytes | None = None
    cwd: bytes | None = None
    stdin: bytes | None = None
    private: bytes = b""  # A directory whose contents are no outputs.
    image: bytes | None = None
    top: bytes = b""  # Of all that it was brought.


class InputFailedError(Exception):
    def __init__(self, cause: str, digest: str = "") -> None:
        super().__init__(cause)
        self.digest = digest  # Of the blob at fault, if that is known.


class Spawner:
    """What can be prepared once for all the attempts of a template."""

    def __init__(self, template: Template, terms: Terms, account: Account | None) -> None:
        self.template, self._guards_gpus = template, terms.guards_gpus
        self._environment = {b"PATH": DEFAULT_PATH.encode()}
        if account:
            own = {b"USER": account.name, b"LOGNAME": account.name, b"HOME": account.home}
            self._environment |= {name: os.fsencode(value) for name, value in own.items()}
        for name, value in template.environment.items():
            self._environment[native(name)] = native(value)
        # These are of the job that submitted this one.
        for stale in (
            b"QYARD_ITEM",
            b"QYARD_SCRATCH",
            *self._environment.pop(OF_A_GANG, b"").split(),
        ):
            self._environment.pop(stale, None)
        self._environment |= {
            b"QYARD_NODE": terms.node.encode(),
            b"QYARD_CLUSTER_ID": b"%d" % template.cluster,
        }

    def prepare(
        self,
        attempt: Attempt,
        streams: dict[int, int],
        scratch: bytes | None,
        place: Place,
    ) -> Launch:
        """Enters the job's directory, and opens its files.

        `streams` gives the descriptors that the caller has opened, by their number in the job.
        Those opened here are added to it, for the caller to close.
        """
        job, cluster = self.template.job, self.template.cluster
        values = variables_of(attempt, self.template)
        flags = WRITE_FLAGS
        if job.script:
            node = self._environment[b"QYARD_NODE"].decode()
            values |= {"node": node, "starts": str(attempt.starts)}
            flags &= ~(os.O_TRUNC * job.script.appends)
        submitted_in = native(fill(job.cwd, values))
        cwd = place.cwd or submitted_in
        try:
            os.chdir(cwd)
        except OSError as error:
            raise CannotStartError(f"cannot enter {os.fsdecode(cwd)}", error) from None
        os.umask(self.template.umask)
        if place.stdin:
            streams[0] = _open_stream(place.stdin, None)
        for number, path in enumerate((job.stdin, job.stdout, job.stderr)):
            # The runner's own three are /dev/null already.
            if path is not None and path != DISCARD and number not in streams:
                with _within(job.time_limit_s):
                    streams[number] = _open_stream(
                        native(fill(path, values)), flags if number else None
                    )

        claim = claim_of(attempt, self.template)
        environment = self._environment | {
            b"QYARD_CPUS": b"%d" % (claim["cpus"] or 1),
            b"PWD": cwd,
            b"QYARD_JOB_ID": b"%d.%d" % (cluster, attempt.proc),
            b"QYARD_PROC_ID": b"%d" % attempt.proc,
        }
        if job.counts_threads:
            environment = dict.fromkeys(THREAD_VARIABLES, environment[b"QYARD_CPUS"]) | environment
        if attempt.item is not None:
            environment[b"QYARD_ITEM"] = native(attempt.item)
        if scratch:
            environment |= dict.fromkeys(SCRATCH_VARIABLES, scratch)
        if place.cwd:
            environment = _for_sandbox(environment, place.cwd, place.private)
        for name, text in job.env.items():
            environment[native(name)] = native(fill(text, values))
        # Last, so that the job's own settings cannot name another's GPU.
        if self._guards_gpus or (attempt.claim and gpus_in(claim)):
            environment[b"CUDA_VISIBLE_DEVICES"] = ",".join(gpus_in(claim)).encode()
        argv = [native(fill(word, values)) for word in job.argv]
        if place.program:
            argv[0] = b"./" + os.path.relpath(place.program, cwd) if place.cwd else place.program
        elif place.cwd and b"/" in argv[0] and not os.path.exists(argv[0]):
            argv[0] = os.path.join(submitted_in, argv[0])  # It was to be on the node already.
        if not job.image:
            return Launch(argv, cwd, environment)
        image = native(named := fill(job.image, values))
        image = place.image or (image if is_reference(named) else os.path.join(submitted_in, image))
        own = (*SCRATCH_VARIABLES, b"CUDA_VISIBLE_DEVICES", *map(native, job.env))
        firm = [name for name in environment if name in own or name.startswith(b"QYARD_")]
        directories = (place.top, place.private, scratch or b"")
        return Launch(
            argv, cwd, environment, image, firm, directories, place.private, bool(gpus_in(claim))
        )


def _for_sandbox(inherited: dict[bytes, bytes], cwd: bytes, private: bytes) -> dict[bytes, bytes]:
    environment = {
        name: value
        for name, value in inherited.items()
        if name not in LEFT_AT_HOME and not name.startswith(LEFT_AT_HOME_PREFIXES)
    }
    if not os.path.isdir(environment.get(b"HOME", b"")):
        environment[b"HOME"] = private
    directories = [*environment[b"PATH"].split(b":"), *DEFAULT_PATH.encode().split(b":")]
    environment[b"PATH"] = b":".join(dict.fromkeys(directories))
    return environment | dict.fromkeys(SCRATCH_VARIABLES, cwd) | {b"TMPDIR": private}


@contextlib.contextmanager
def _within(limit_s: float | None) -> Iterator[None]:
    """Opening a FIFO, or a file on a dead mount, can take for ever."""

    def give_up(number: int, frame: FrameType | None) -> None:
        raise TimeoutError(errno.ETIMEDOUT, "it was not open within the job's time limit")

    if limit_s:
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, max(limit_s, 1))
    try:
        yield
    finally:
        if limit_s:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _open_stream(path: bytes, write_flags: int | None) -> int:
    try:
        if write_flags is None:
            return os.open(path, os.O_RDONLY | os.O_NOCTTY)
        try:
            return os.open(path, write_flags, 0o666)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            return os.open(path, write_flags, 0o666)
    except OSError as error:
        verb = "write" if write_flags else "read"
        raise CannotStartError(f"cannot {verb} {os.fsdecode(path)}", error) from None
