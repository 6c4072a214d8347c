"""A pilot's machine, whose qd does with the real `Stint` what `node/pilot/tenure.py` does."""

import signal

from msgspec.structs import replace

from qyard.model import messages, pilot_terms
from qyard.model.states import Outcome
from qyard.volunteering import node
from qyard.volunteering.stint import Stint
from tests.simulation.host import Host
from tests.simulation.qd import Qd
from tests.simulation.timeline import Alarm

PATIENCE_S = 10
KILLED_AFTER_MS = 5_000


class PilotQd(Qd):
    def __init__(self, host):
        super().__init__(host)
        source, self._in_doubt = host.source, {}
        self._stint = Stint(host.clock.now_ms(), source.time_s, source.idle_s, PATIENCE_S)
        self._stint_alarm = Alarm(self._world.timeline, self.after, self._tick)
        self._described_ms = host.clock.now_ms()
        host.note(**self._stint.readings(self._described_ms))

    def hear(self, session, message):
        now_ms = self._host.clock.now_ms()
        if isinstance(message, messages.Offer | messages.Assign) and now_ms > self._described_ms:
            self._described_ms = now_ms + 1_000
            self._host.note(**self._stint.readings(now_ms))
            self.measure()
        super().hear(session, message)

    def refused(self):
        self._host.vanish()

    def note_signal(self):
        self._stint.note_signal()
        self._end() if self.core else self._host.vanish()

    def _end(self):
        if not self.leaving:
            self._host.is_ending = True
            self.leave(now=True)
            for serial in list(self._in_doubt):
                self._decide(serial)

    def _notice(self, notice):
        super()._notice(notice)
        self.core.is_in_doubt = self._is_in_doubt

    def _is_in_doubt(self, result):
        self._stint.note_result(result)
        return self._stint.doubt_ms(result) > 0

    def _upload(self, result):
        if not (doubt_ms := self._stint.doubt_ms(result)):
            return super()._upload(result)
        self._in_doubt[result.serial] = result
        return self.after(0 if self.leaving else doubt_ms, self._decide, result.serial)

    def _decide(self, serial):
        if result := self._in_doubt.pop(serial, None):
            self.step(node.Uploaded(self._stint.verdict(result)))

    def _tick(self):
        core, clock = self.core, self._host.clock
        if not self.leaving:
            state = {"is_answered": core.link.answered, "has_results": bool(core.phases)}
            if departure := self._stint.review(clock.now_ms(), is_running=core.busy, **state):
                if departure.is_failure:
                    return self._host.vanish()
                self._end()
            else:
                self._stint_alarm.set(clock.ms_until(self._stint.wake_at_ms()))
        return super()._tick()

    def _depart(self):
        self._host.vanish()


class PilotHost(Host):
    is_pilot, qd_kind = True, PilotQd

    def __init__(self, world, mark, source, owner):
        policy = {"Requirements": pilot_terms.FITS_IN_TIME, "Licensed": "true"}
        super().__init__(world, mark, source.cpus, source.memory, **policy)
        self.source, self.owner, self.is_gone = source, owner, False
        self.start()
        self.after(1000 * source.time_s, self.vanish)

    @property
    def profile(self):
        return replace(super().profile, is_pilot=True)

    def hello(self, session):
        return replace(super().hello(session), only_owner=self.owner)

    def is_admitted(self):
        return self.name in self.world.batch.tokens.valid.values()

    def signal(self):
        """A batch system signals the pilot and its jobs in no set order, and later kills them."""
        self.is_ending, rng = True, self.world.rng
        if qd := self.qd:
            qd.after(rng.randrange(100), qd.note_signal)
            for process in self.processes.values():
                ending = (process, Outcome.SIGNALLED, int(signal.SIGTERM))
                self.after(rng.randrange(100), self.qe.end, *ending)
            self.after(KILLED_AFTER_MS, self.vanish)

    def vanish(self):
        self.is_gone = True
        self.kill_qe()
        self.end_processes()
