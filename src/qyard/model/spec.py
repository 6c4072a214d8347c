"""What a user submits. This is also the body of `POST /v1/submissions` and the stored form."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from qyard.model.script import Script
from qyard.model.text import Text
from qyard.model.transfer import Digest, Entry, Transfer

DISCARD = "/dev/null"

_Cells = Annotated[int, Meta(ge=0, le=0xFFFF)]


class Parallel(Struct, frozen=True, omit_defaults=True):
    """A job of several *members*, which start together. Its requests are those of each."""

    members: int
    # "spread": each on a node of its own. "pack": on as few nodes as will hold them.
    placement: Literal["spread", "pack"] = "spread"
    alike: tuple[str, ...] = ()  # Attributes in which all of its nodes must agree.
    on_every: bool = False  # Every member runs the command. Otherwise only the first does.


class JobSpec(Struct, frozen=True, omit_defaults=True):
    """What the jobs of one part have in common."""

    argv: tuple[Text, ...]  # The first is the program; without a slash it is looked up in PATH.
    cwd: Text  # Absolute. The other paths may be relative to it.
    stdin: Text = DISCARD
    stdout: Text | None = None  # None: the pool keeps it.
    stderr: Text | None = None
    inherit_env: bool = False  # Start from the submission's `environment`.
    env: dict[str, Text] = {}
    # By lower-case name. "memory" is in MiB and "disk" in KiB; the rest are counts.
    requests: dict[str, int] = field(default_factory=lambda: {"cpus": 1})
    time_limit_s: float | None = None
    requirements: Text = "true"
    rank: Text = "0"
    attrs: Mapping[str, Text] = {}  # The user's own attributes, as ClassAd expressions.
    retries: int = 0
    rerun: bool = True  # Whether it may start again after its node was lost.
    priority: int = 0
    hold: bool = False
    name: str = ""
    preemptible: bool = False  # It gives way to jobs that are not.
    exclusive: bool = False  # It takes all of its node's CPUs.
    transfer: Transfer | None = None
    retry_memory: tuple[int, ...] = ()  # Rising requests in MiB, for after it has run out.
    image: Text = ""  # A path, which may be relative to `cwd`, or a reference such as docker://...
    begin_at: int = 0  # It does not start before this date, in seconds since 1970.
    holds_at_time_limit: bool = False  # Otherwise it fails.
    # Requests that are expressions, by resource. They are worked out for each node and attempt.
    formulas: dict[str, str] = {}
    references: tuple[str, ...] = ()  # The variables of its texts that the matched node fills in.
    universe: Literal["", "local", "scheduler"] = ""  # These run on the submit host.
    log: Text = ""  # Its event log, in HTCondor's format.
    log_notes: Text = ""  # For its submit event, as is the next.
    log_user_notes: Text = ""
    script: Script | None = None
    counts_threads: bool = False  # OMP_NUM_THREADS and its like default to its CPUs.
    parallel: Parallel | None = None


class Part(Struct, frozen=True, omit_defaults=True):
    """Consecutive jobs made from one spec: `repeat` jobs for each item, or for no item at all."""

    job: JobSpec
    repeat: int = 1
    array: tuple[tuple[int, int, int], ...] = ()  # Numbers as items: arguments of `range`.
    items: tuple[str, ...] = ()
    columns: tuple[tuple[str, ...], ...] = ()  # Each holds one cell for each of `items`.
    own_inputs: tuple[tuple[Entry, ...], ...] = ()  # For each job, if they differ.

    @property
    def count(self) -> int:
        rows = len(self.items) or sum(len(range(*bounds)) for bounds in self.array) or 1
        return rows * self.repeat

    def inputs_of(self, index: int) -> tuple[Entry, ...]:
        shared = self.job.transfer.frozen if self.job.transfer else ()
        return shared + (self.own_inputs[index] if self.own_inputs else ())

    def row(self, index: int) -> tuple[int, str | None, tuple[str, ...]]:
        """The step, item and cells of this part's job number `index`."""
        row, step = divmod(index, self.repeat)
        if self.items:
            return step, self.items[row], tuple(column[row] for column in self.columns)
        for bounds in self.array:
            numbers = range(*bounds)
            if row < len(numbers):
                return step, str(numbers[row]), ()
            row -= len(numbers)
        return step, None, ()


class Callback(Struct, frozen=True, omit_defaults=True):
    """Where a waiting `qs run` listens, and the secret that both ends prove they know."""

    secret: str
    host: str
    socket_path: str = ""
    addresses: tuple[tuple[str, int], ...] = ()
    window: tuple[_Cells, _Cells] | None = (
        None  # The rows and columns, if it is to have a terminal.
    )
    # qd sees the secret. Only qs has the private half of this, so nobody else can type to the job.
    key: Digest | None = None


class Dependency(Struct, frozen=True, omit_defaults=True):
    job: str  # "12" or "12.3".
    on: Literal["success", "failure", "any", "start"] = "success"
    each: bool = False  # Each job waits only for the one with its item.
    # The manager's work: a run of our jobs, as start and stop, and the first of theirs.
    pairs: tuple[tuple[int, int, int], ...] = ()

    @property
    def cluster(self) -> int:
        return int(self.job.partition(".")[0])

    @property
    def proc(self) -> int | None:
        return int(self.job.partition(".")[2]) if "." in self.job else None

    def __str__(self) -> str:
        return self.job + ":each" * self.each + f":{self.on}" * (self.on != "success")


class Submission(Struct, frozen=True, omit_defaults=True):
    parts: tuple[Part, ...]
    host: str = ""  # Where it was submitted: the default FileSystemDomain.
    environment: Mapping[str, str] = {}
    umask: int = 0o022
    max_running: int | None = None
    key: str = ""
    callback: Callback | None = None
    directory: str = ""  # Where it was submitted, if any job has outputs.
    courier: str = ""  # Which of its owner's couriers delivers them, and writes the logs.
    after: tuple[Dependency, ...] = ()  # All must be met.
    step: tuple[int, str] | None = None  # The workflow and ticket, if this is one of its nodes.
    warnings: tuple[str, ...] = ()  # From reading that node's files, for the workflow to keep.
