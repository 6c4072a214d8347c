"""A machine that runs jobs: its clock, its settings, and whichever qd and qe live on it now."""

from qyard.model.messages import Profile
from qyard.scheduling.roster import Hello
from tests.simulation.qd import Qd
from tests.simulation.qe import Qe
from tests.simulation.timeline import Clock

DOMAIN = "example.org"


def _ad_text(attributes):
    return "[" + "; ".join(f"{name} = {value}" for name, value in attributes.items()) + "]"


class Host:
    """`resources` are those beside CPUs and memory. Attributes and readings are ClassAd text."""

    qd_kind, is_pilot = Qd, False

    def __init__(
        self,
        world,
        name,
        cpus,
        memory,
        *,
        leaseless=False,
        distance_ms=0,
        resources=None,
        readings=None,
        **attributes,
    ):
        self.world, self.name = world, name
        self.known_as = name  # To the top pool, which knows a site and not its hosts.
        self.is_ending = False  # As a pilot, by its own or its batch system's will.
        self.leaseless, self.distance_ms = leaseless, distance_ms
        self.resources = self.built_with = {"cpus": cpus, "memory": memory, **(resources or {})}
        self._readings = readings or {}
        self.attributes = {"Requirements": "true", **attributes}
        self.clock = Clock(world.timeline, world.rng)
        self.qd = self.qe = None
        self.processes = {}  # By serial. Those of a dead qe stay until the next ends them.
        self.saved = ()
        self.is_broken = False  # Every job fails on it at once.
        self.paused_until = None
        self.resumed_ms = -1_000
        self._frozen = []

    @property
    def profile(self):
        attributes = {"Name": f'"{self.name}"', "FileSystemDomain": f'"{DOMAIN}"'}
        attributes |= {"Cpus": self.resources["cpus"], **self.attributes}
        return Profile(_ad_text(attributes), self.resources)

    @property
    def readings(self):
        return _ad_text(self._readings) if self._readings else ""

    def hello(self, session):
        return Hello(session, self.name, self.name.encode(), leaseless=self.leaseless)

    def is_admitted(self):
        return True

    def note(self, **readings):
        self._readings = self._readings | readings

    def measure(self, **readings):
        self.note(**readings)
        if self.qd:
            self.after(0, self.qd.measure)

    def reconfigure(self, resources=None, **attributes):
        self.resources = resources or self.resources
        self.attributes |= attributes
        if self.qd:
            self.after(0, self.qd.reconfigure)

    def start(self):
        """Starts whichever daemons are not running."""
        if self.qe is None:
            self.end_processes()
            self.qe, self.saved = Qe(self, self.saved), ()
        if self.qd is None:
            self.qd = self.qd_kind(self)

    def kill_qd(self):
        self.qd = None

    def kill_qe(self, *, clean=False):
        if self.qe:
            self.saved = tuple(self.qe.core.results.values()) if clean else ()
            self.world.judge.qe_died(self)
        self.qd = self.qe = None

    def end_processes(self):
        for process in self.processes.values():
            self.world.judge.ended(process, None)
        self.processes = {}

    def pause(self, duration_ms):
        if self.paused_until is None:
            self.paused_until = self.world.timeline.now + duration_ms
            self.world.timeline.after(duration_ms, self._resume)

    def after(self, delay_ms, action, *args):
        self.world.timeline.after(delay_ms, self._when_awake, action, args)

    def receive(self, kind, *args):
        world = self.world
        if self.paused_until is not None:
            wait_ms = self.paused_until - world.timeline.now
            wait_ms += world.rng.randint(*world.weather.thaw_ms)
            world.timeline.after(wait_ms, self.receive, kind, *args)
        elif self.qd and self.qd.core:
            getattr(self.qd, kind)(*args)

    def _when_awake(self, action, args):
        if self.paused_until is None:
            action(*args)
        else:
            self._frozen.append((action, args))

    def _resume(self):
        self.paused_until, self.resumed_ms = None, self.world.timeline.now
        frozen, self._frozen = self._frozen, []
        self.world.rng.shuffle(frozen)
        for action, args in frozen:
            self._when_awake(action, args)
        self.world.judge.resumed()
