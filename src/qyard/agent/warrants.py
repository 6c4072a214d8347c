"""On a shared node qe runs only what the manager has signed, and runs it once."""

import logging
import os

import msgspec

from qyard.model import foreign, messages
from qyard.model.attempts import Attempt, Template
from qyard.model.charter import Charter
from qyard.model.errors import RefusedError
from qyard.model.orders import Start
from qyard.wire.warrants import Checker

_decode = foreign.reader(messages.Downstream)
log = logging.getLogger(__name__)


class Warrants:
    def __init__(self, charter: Charter, incarnation: str) -> None:
        self._incarnation = incarnation
        self._past_sessions: set[int] = set()
        self._begin(0)
        self.trust(charter)

    def trust(self, charter: Charter) -> None:
        self._checker = Checker(charter.signer, charter.node_key, self._incarnation)

    def open(self, signed: messages.Signed) -> messages.Downstream | None:
        """The message, if it is the manager's. An assignment is kept for `honour`."""
        if signed.session in self._past_sessions or not self._checker.is_genuine(signed):
            log.error("ignored an order that the manager has not signed for this qe")
            return None
        if signed.session != self._session:
            self._past_sessions.add(self._session)
            self._begin(signed.session)
        message: messages.Downstream | None = _decode(signed.body)
        if isinstance(message, messages.Assign):
            self._keep(message)
        return message

    def honour(self, start: Start) -> tuple[Start, tuple[int, ...]]:
        """The attempts as they were signed, whatever qd says of them; and those that were not."""
        taken, refused = list[Attempt](), list[int]()
        for serial in (attempt.serial for attempt in start.attempts):
            attempt = self._assigned.get(serial)
            is_new = serial >= self._floor and serial not in self._used
            if attempt and is_new and attempt.template in self._templates:
                self._used.add(serial)
                taken.append(attempt)
            else:
                refused.append(serial)
        templates = (self._templates[number] for number in {one.template for one in taken})
        return Start(tuple(taken), tuple(templates)), tuple(refused)

    def _begin(self, session: int) -> None:
        self._session, self._floor = session, 0
        self._used: set[int] = set()
        self._assigned: dict[int, Attempt] = {}
        self._templates: dict[int, Template] = {}

    def _keep(self, assign: messages.Assign) -> None:
        if assign.floor > self._floor:
            self._floor = assign.floor
            self._used = {serial for serial in self._used if serial >= assign.floor}
        self._assigned = {attempt.serial: attempt for attempt in assign.attempts}
        for template in assign.templates:
            self._templates.pop(template.id, None)
            self._templates[template.id] = template
        # More than qd keeps, so all that it can still name are here.
        while len(self._templates) > 3 * messages.MAX_TEMPLATES:
            del self._templates[next(iter(self._templates))]


def read_charter(path: str) -> Charter:
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid or status.st_mode & 0o022 or os.geteuid():
            raise RefusedError(f"{path} is not root's alone, or qe is not root")
        return msgspec.json.decode(file.read(), type=Charter)
