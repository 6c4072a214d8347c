"""The members of one gang, as their runners would find each other."""

from qyard.model.states import Outcome

MEET_WITHIN_MS = 30_000


class Meeting:
    def __init__(self, world, size, on_every):
        self._world, self._size, self._on_every = world, size, on_every
        self.members, self.has_met = {}, False
        self.is_spoilt = False  # The first member's failure only follows from another's end.

    def arrive(self, process, rank):
        self.members[rank], process.meeting = process, self
        process.host.after(MEET_WITHIN_MS, self._give_up, process)
        if len(self.members) == self._size and all(one.alive for one in self.members.values()):
            self.has_met = True
            for one in self.members.values() if self._on_every else [self.members[0]]:
                one.host.after(one.duration_ms, one.qe.exit_when_done, one)

    def leave(self, process):
        if not self.has_met:
            return
        first, rng = self.members[0], self._world.rng
        outcome = process.result.outcome if process.result else Outcome.LOST
        if process is first and not self._on_every:
            ending = Outcome.LOST if outcome is Outcome.LOST else Outcome.EXITED
            for one in self.members.values():
                one.host.after(rng.randrange(50), self._end, one, ending)
        elif process is not first and outcome is not Outcome.EXITED and rng.random() < 0.5:
            first.host.after(rng.randrange(50), self._spoil, first)  # As mpirun would.

    def _spoil(self, first):
        self.is_spoilt |= first.alive
        self._end(first, Outcome.EXITED, 1)

    def _give_up(self, process):
        if not self.has_met:
            self._end(process, Outcome.LOST)

    def _end(self, process, outcome, code=0):
        if process.host.qe is process.qe:
            process.qe.end(process, outcome, code)
