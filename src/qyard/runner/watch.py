"""A runner's watch over a job that has started: its orders, its limits and its visitors."""

import math
import os
import select
import signal
import time
from typing import TYPE_CHECKING

from qyard.model.messages import Visit
from qyard.model.orders import Terms
from qyard.model.signals import ending_terms
from qyard.model.spec import JobSpec
from qyard.model.states import Outcome, State
from qyard.model.units import format_seconds, format_size
from qyard.runner import control, kept_output
from qyard.runner.job import Job
from qyard.runner.meter import Meter
from qyard.runner.streams import Streams
from qyard.runner.tether import Tether

if TYPE_CHECKING:
    from qyard.runner.gang.membership import Membership
    from qyard.runner.script import Stage
    from qyard.runner.visits import Visits

CALLER_GONE = Outcome.OUTPUT_FAILED, "the qs run that submitted it is gone"


def too_much_output(limit: int) -> tuple[Outcome, str]:
    cause = f"its output reached the node's max_output of {format_size(limit)}"
    return Outcome.OUTPUT_FAILED, f"{cause}; send it to a file with --stdout"


class Watch:
    def __init__(
        self,
        job: Job,
        meter: Meter,
        spec: JobSpec,
        streams: Streams,
        stage: "Stage | None",
        tether: Tether,
        terms: Terms,
        gang: "Membership | None",
    ) -> None:
        self._gang = gang
        self._job, self._meter, self._spec, self._streams = job, meter, spec, streams
        self._stage, self._tether, self._terms = stage, tether, terms
        self._visits: Visits | None = None

    def keep(self, poller: select.poll, woken: int) -> None:
        """Until no process of the job is left. `poller` has the tether, and `woken` for signals."""
        job, meter, streams = self._job, self._meter, self._streams
        limit_s = self._spec.time_limit_s
        if streams.foreground:
            streams.foreground.follow(job.signal_group)
        while True:
            for order in self._tether.orders():
                self._obey(order)
            due_at = job.kill_at if job.verdict else min(job.deadline(limit_s), job.stop_at)
            if self._stage and not job.verdict:
                due_at = min(due_at, self._stage.warn_if_due(job))
            if self._gang:
                due_at = min(due_at, self._heed(self._gang, poller))
            wait_s = min(due_at, meter.due_at) - time.monotonic()
            for descriptor, _ in poller.poll(1000 * max(0, wait_s)):
                if descriptor == woken:
                    os.read(descriptor, 4096)
                elif descriptor == self._tether.descriptor:
                    self._tether.receive()
            is_alive, is_over = job.reap(), job.status is not None
            if self._gang:
                if not job.is_frozen:
                    self._gang.serve(job)
                is_over = not self._gang.holds(job)
            elif not is_alive:
                self._end_visits()
                return
            if is_over or self._tether.is_cut or time.monotonic() >= job.kill_at:
                self._end_visits()
                if not job.kill_all():
                    self._tether.send(control.Stuck())
                return
            if time.monotonic() >= job.stop_at:
                job.stop_stragglers()
            if time.monotonic() >= meter.due_at:
                meter.look()
                if use := meter.news(job.result()):
                    self._tether.send(control.Using(use))
            self._enforce()

    def _heed(self, gang: "Membership", poller: select.poll) -> float:
        """When it is due. While the job is suspended nothing may start in it, so it waits."""
        poller.register(gang.descriptor, 0 if self._job.is_frozen else select.POLLIN)
        return math.inf if self._job.is_frozen else gang.due_at

    def _enforce(self) -> None:
        job, meter, spec, streams = self._job, self._meter, self._spec, self._streams
        limit_s = spec.time_limit_s
        grace_s, most_bytes = self._terms.kill_grace_s, self._terms.max_output_bytes
        if meter.excess:
            job.terminate(Outcome.OUT_OF_MEMORY, meter.excess, 0, signal.SIGKILL)
        elif limit_s and time.monotonic() >= job.deadline(limit_s):
            reason = f"it ran past its time limit of {format_seconds(limit_s)}"
            fate = State.HELD if spec.holds_at_time_limit else None
            job.terminate(
                Outcome.TIMED_OUT, reason, *ending_terms(spec.attrs, fate, grace_s, signal.SIGTERM)
            )
        elif streams.foreground and streams.foreground.is_gone:
            job.terminate(*CALLER_GONE, grace_s)
        elif any(kept_output.size_of(path) > most_bytes for path in streams.kept.values()):
            job.terminate(*too_much_output(most_bytes), 0)

    def _obey(self, order: control.ToRunner) -> None:
        job, meter, spec = self._job, self._meter, self._spec
        match order:
            case control.End(fate):
                own = self._terms.kill_grace_s, self._terms.warning_signal
                job.terminate(Outcome.STOPPED, "", *ending_terms(spec.attrs, fate, *own))
            case control.Freeze(frozen=True):
                job.freeze()
            case control.Freeze():
                job.thaw()
            case Visit():
                from qyard.runner.visits import Visits

                self._visits = self._visits or Visits(job, meter, self._terms)
                self._visits.receive(order)
                meter.ask_for_visitors = self._visits.recent

    def _end_visits(self) -> None:
        if self._visits:
            self._job.signal_group(signal.SIGKILL)
            self._visits.end()
