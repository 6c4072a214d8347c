"""How hostile a run is, and what its users ask for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from qyard.model import messages


@dataclass(frozen=True)
class Ambush:
    """A fault timed by a datagram: chance alone seldom hits a window of a few milliseconds."""

    when: Callable[[object], bool]
    chance: float
    fault: str = ""
    late_ms: tuple[int, int] = (0, 0)  # Holds the datagram back.
    once: bool = False


@dataclass(frozen=True)
class Weather:
    storm_ms: int = 40_000
    lease_ms: int = 8_000
    set_aside_ms: int = 600_000
    nodes: int = 3
    leaseless: float = 0.0  # The chance that a node is.
    # The chance of each for a datagram. A straggler may take more than two leases.
    loss: float = 0.0
    repeats: float = 0.0
    stragglers: float = 0.0
    delay_ms: int = 2
    commit_ms: int = 2
    pipe_ms: int = 1
    thaw_ms: tuple[int, int] = (0, 0)  # When datagrams reach a paused node after it has resumed.
    faults: tuple[str, ...] = ()  # Methods of `Faults`, drawn at random.
    fault_every_ms: int = 4_000
    ambushes: tuple[Ambush, ...] = ()
    gentle: bool = False  # One outage at a time, under half the lease: nothing may be lost.
    workloads: tuple[str, ...] = ("short", "mixed", "medium", "long", "failing", "parts", "single")
    submissions: int = 7
    shared: bool = False  # With licences, GPUs, limits for users, and preemptible jobs.
    gangs: float = 0.0  # The chance that a part's jobs are parallel.
    large_outputs: float = 0.0  # The chance that a result must wait for an upload.
    overrides: dict = field(default_factory=dict)  # Of every job's spec.
    commands: tuple[str, ...] = ("cancel", "hold", "hold_briefly", "release", "retry", "retry")
    command_every_ms: int = 4_000


CALM = Weather()

HARMLESS = ("jump_wall_clock", "restrict_policy", "resize", "drain", "admin_drain")
OUTAGES = ("crash_qm", "crash_qd", "cut_both_ways", "cut_upstream", "cut_downstream", "pause")
HARMFUL = ("crash_qe", "power_off", "stop_qe", "evict", "change_lease", "pause_past_lease")
HARMFUL += ("evacuate", "break_node", "suspend_by_policy", "evict_by_policy")


def is_a(kind):
    return lambda message: isinstance(message, kind)


def opens_session(message):
    return isinstance(message, messages.Heartbeat) and message.holdings is not None


def sends_ahead(message):
    return isinstance(message, messages.Assign) and message.attempts[-1].ahead


_MOMENTS = (
    opens_session,
    sends_ahead,
    *map(is_a, (messages.Assign, messages.Report, messages.Ack, messages.Stop, messages.Goodbye)),
)


def stormy(rng):
    """Each run has only some kinds of fault: all at once, they would hide one another."""
    kinds = HARMLESS + OUTAGES + HARMFUL
    faults = tuple(rng.sample(kinds, rng.randint(2, len(kinds))))
    late_ms = rng.choice(((0, 0), (0, 3_000), (8_000, 20_000)))
    return Weather(
        nodes=rng.randint(1, 4),
        leaseless=0.15,
        set_aside_ms=4_000,
        large_outputs=rng.choice((0, 0.2)),
        loss=rng.choice((0, 0.05, 0.2, 0.4)),
        repeats=rng.choice((0, 0.1, 0.4)),
        stragglers=rng.choice((0, 0.02, 0.1)),
        delay_ms=rng.choice((2, 30, 200)),
        commit_ms=rng.choice((2, 20, 150)),
        pipe_ms=rng.choice((1, 10, 100)),
        thaw_ms=rng.choice(((0, 0), (0, 500))),
        faults=faults,
        fault_every_ms=rng.choice((1_500, 4_000, 10_000)),
        ambushes=tuple(
            Ambush(moment, 0.03, rng.choice(faults), late_ms) for moment in rng.sample(_MOMENTS, 2)
        ),
        shared=rng.random() < 0.6,
        commands=(*CALM.commands, "suspend", "suspend", "resume", "edit", "edit", "boost"),
        command_every_ms=rng.choice((1_000, 4_000, 20_000)),
    )


def with_gangs(weather, rng):
    nodes, gangs = rng.choice((2, 3, 4, 5, 10)), rng.choice((0.3, 0.6, 1))
    workloads = rng.choice((weather.workloads, ("long", "medium")))  # Faults seldom hit short ones.
    return replace(weather, nodes=nodes, gangs=gangs, workloads=workloads)


def gentle(rng):
    return replace(
        stormy(rng),
        gentle=True,
        storm_ms=70_000,
        lease_ms=20_000,
        loss=rng.choice((0, 0.03)),
        delay_ms=rng.choice((2, 30)),
        stragglers=rng.choice((0, 0.01)),
        commit_ms=rng.choice((2, 20)),
        faults=HARMLESS + OUTAGES + ("crash_qm", "crash_qd") * 2,
        ambushes=(Ambush(rng.choice(_MOMENTS), 0.1, rng.choice(("crash_qm", "crash_qd"))),),
    )
