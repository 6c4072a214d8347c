"""One member of a gang, from the meeting until all have parted."""

import socket
import time
from collections import deque

from msgspec.structs import replace

from qyard.host.daemon import lift_open_files, restore_open_files
from qyard.model.attempts import Member, Template
from qyard.model.gangs import waits_for_all
from qyard.model.orders import Terms
from qyard.model.spec import DISCARD, JobSpec
from qyard.model.states import Outcome
from qyard.runner.gang import messages
from qyard.runner.gang.calls import Calls
from qyard.runner.gang.commands import Commands
from qyard.runner.gang.link import Link
from qyard.runner.gang.loop import Loop
from qyard.runner.gang.meeting import Meeting, NotMetError
from qyard.runner.gang.surroundings import Surroundings
from qyard.runner.job import Job
from qyard.runner.launch import CannotStartError, Launch
from qyard.runner.tether import Wait

MEET_WITHIN_S, MEET_WITH_INPUTS_WITHIN_S = 600, 6 * 3_600
PART_WITHIN_S = 10
# Where all run the command, the others have this long after the first has succeeded.
CATCH_UP_WITHIN_S = 5
# A job that is being stopped hears so on every node, and should end on its own terms.
HEAR_OWN_ORDER_WITHIN_S = 1
FEW_CPUS = 8  # So many need no more than the usual 1,024 open files.

_Verdict = tuple[Outcome, str]


def template_for(member: Member, template: Template) -> Template:
    """The job's streams are the first member's, unless all run the command."""
    job = template.job
    if member.rank == 0:
        return template
    if not (job.parallel and job.parallel.on_every):
        job = replace(job, stdin=DISCARD, stdout=DISCARD, stderr=DISCARD)
    return replace(template, job=job, callback=None)


class Membership:
    def __init__(self, member: Member, spec: JobSpec, terms: Terms, directory: bytes) -> None:
        self._member, self._spec, self._terms, self._directory = member, spec, terms, directory
        self._on_every = bool(spec.parallel and spec.parallel.on_every)
        self.runs_command = member.rank == 0 or self._on_every
        self._loop = Loop()
        self.descriptor = self._loop.descriptor
        self._links: dict[int, Link] = {}
        self._inbox: deque[tuple[Link | None, messages.Message | None]] = deque()
        self._calls: Calls | None = None
        self._commands: Commands | None = None
        self._busy = set(range(1, len(member.hosts)) if self._on_every else ())
        self._trouble: _Verdict | None = None  # Another member's.
        self._give_up_at = self._leave_at = float("inf")
        self._parted: set[int] = set()  # Those at the end of a link that have said their last.
        self._has_finished = self._has_complained = False

    def meet(self, cpus: int, wait: Wait) -> str:
        """Returns when all members are there, or why they are not."""
        member, seat = self._member, messages.Seat(socket.gethostname(), cpus)
        if cpus * len(member.hosts) > FEW_CPUS:
            lift_open_files()
        meeting = Meeting(member, seat, self._terms.relay, self._loop, wait)
        self._links = meeting.links
        try:
            go = meeting.hold(MEET_WITH_INPUTS_WITHIN_S if self._spec.transfer else MEET_WITHIN_S)
        except NotMetError as error:
            return str(error)
        self.around = Surroundings(self._directory, member, go, self._spec)
        self._inbox += meeting.early
        for link in self._links.values():
            link.hear = lambda link, message: self._inbox.append((link, message))
        return ""

    def dress(self, launch: Launch, sandbox: bytes) -> Launch:
        try:
            self._calls = Calls(self._loop, self.around, self._route)
            return self.around.dress(launch, sandbox)
        except OSError as error:
            raise CannotStartError("the node cannot write its launcher down", error) from None

    def follow(self, job: Job) -> None:
        self._commands = Commands(self._loop, self.around, self._route)
        self._commands.entrance = job.entrance._replace(terminal=None)
        job.on_exit = self._commands.note_exit

    @property
    def due_at(self) -> float:
        return 0 if self._inbox else min(self._give_up_at, self._leave_at)

    def serve(self, job: Job) -> None:
        self._turn(0)
        if time.monotonic() >= self._give_up_at and self._trouble:
            self._give_up_at = float("inf")
            job.terminate(*self._trouble, self._terms.kill_grace_s)

    def holds(self, job: Job) -> bool:
        """Whether the member must stay, though its own command has ended or it has none."""
        if self._member.rank:
            if job.verdict:
                self._complain()
            elif job.status is not None and not self._has_finished:
                self._has_finished = True
                self._links[0].send(messages.Finished())
            return not self._parted
        if job.status is None:
            return True
        if not (is_patient := waits_for_all(self._spec)):
            self._leave_at = min(self._leave_at, time.monotonic() + CATCH_UP_WITHIN_S)
            is_patient = job.status == 0 and time.monotonic() < self._leave_at
        return is_patient and bool(self._busy) and not job.verdict

    def part(self, verdict: _Verdict | None, *, has_failed: bool) -> _Verdict | None:
        """Call when its processes are gone. Returns the verdict, with what befell the others."""
        if self._commands:
            self._commands.entrance = None
        if self._member.rank and verdict:
            self._complain()
        for link in self._links.values():
            link.send(messages.Over())
        # Each waits for the other's last word: a failure may be due to a member that is gone.
        deadline = time.monotonic() + PART_WITHIN_S
        while len(self._parted) < len(self._links) and time.monotonic() < deadline:
            self._turn(0 if self._inbox else max(0, deadline - time.monotonic()))
        for link in self._links.values():
            self._hear(link, None)
        return verdict or (self._trouble if has_failed or self._member.rank else None)

    def close(self) -> None:
        for one in (self._calls, self._commands, *self._links.values(), self._loop):
            if one:
                one.close()
        restore_open_files()

    def _turn(self, timeout_s: float) -> None:
        self._loop.turn(timeout_s)
        for _ in range(len(self._inbox)):
            link, message = self._inbox.popleft()
            if isinstance(message, messages.Routed):
                self._deliver(message)
            elif link:
                self._hear(link, message)

    def _hear(self, link: Link, message: messages.Message | None) -> None:
        match message:
            case messages.Finished():
                self._busy.discard(link.rank)
            case messages.Trouble():  # Its own result tells the manager which.
                self._note(f"{self._title(link)} has ended early")
            case messages.Over() | None if link.rank not in self._parted:
                self._parted.add(link.rank)
                if message is None:
                    self._note(f"{self._title(link)} was lost")

    def _title(self, link: Link) -> str:
        return f"its member {link.rank} on {self._member.hosts[link.rank]}"

    def _note(self, reason: str) -> None:
        if self._trouble is None:
            self._trouble = Outcome.LOST, reason
            self._give_up_at = time.monotonic() + HEAR_OWN_ORDER_WITHIN_S

    def _complain(self) -> None:
        if not self._has_complained:
            self._has_complained = True
            self._links[0].send(messages.Trouble())

    def _route(self, to: int, call: int, message: messages.OfCall) -> None:
        routed = messages.Routed(to, self._member.rank, call, message)
        if to == self._member.rank:
            self._inbox.append((None, routed))
        else:
            self._deliver(routed)

    def _deliver(self, routed: messages.Routed) -> None:
        if routed.to != self._member.rank:
            self._links[0 if self._member.rank else routed.to].send(routed)
        elif routed.call < 0 and self._calls:
            self._calls.hear(-routed.call, routed.message)
        elif self._commands:
            self._commands.hear(routed.sender, routed.call, routed.message)
