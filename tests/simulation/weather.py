"""How hostile a run is, and what its users ask for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from qyard.model import messages
from qyard.model.transfer import Transfer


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
    longest_ms: int = 12_000  # Of the workload "lasting".
    submissions: int = 7
    shared: bool = False  # With licences, GPUs, limits for users, and preemptible jobs.
    gangs: float = 0.0  # The chance that a part's jobs are parallel.
    large_outputs: float = 0.0  # The chance that a result must wait for an upload.
    overrides: dict = field(default_factory=dict)  # Of every job's spec.
    commands: tuple[str, ...] = ("cancel", "hold", "hold_briefly", "release", "retry", "retry")
    command_every_ms: int = 4_000
    owners: tuple[str, ...] = ("ann", "bob")
    has_shell: bool = False  # qm's own runs too, which all `features` need.
    features: tuple[str, ...] = ()
    mishaps: float = 0.0  # The chance that a batch system fails an errand.


CALM = Weather()

HARMLESS = ("jump_wall_clock", "restrict_policy", "resize", "drain", "admin_drain")
OUTAGES = ("crash_qm", "crash_qd", "cut_both_ways", "cut_upstream", "cut_downstream", "pause")
HARMFUL = ("crash_qe", "power_off", "stop_qe", "evict", "change_lease", "pause_past_lease")
HARMFUL += ("evacuate", "break_node", "suspend_by_policy", "evict_by_policy")

_SITE_GOES = ("crash_site_for_long", "cut_site_for_long", "reboot_site_into_the_past")
# What else a world can have, each with its own outages and its own harmful faults.
FEATURES = {
    "preemption": (("crash_qm", "crash_qd", "cut_both_ways"), ("evacuate", "evict_by_policy")),
    "gangs": (("crash_qm", "crash_qd", "cut_both_ways"), ("power_off", "restart_qe")),
    "clocks": (("jump_any_clock",), ()),
    "workflows": (("crash_courier", "crash_qm"), ("steer_workflow",) * 2),
    "pilots": (("crash_courier", "cut_pilot"), ("preempt_pilot", "kill_pilot", "disown_pilot")),
    "site": (("crash_site", "cut_site"), ("reboot_site", "evacuate_site", *_SITE_GOES)),
    "standby": (("crash_station", "cut_database", "pause_station"), ("freeze_station",)),
}
# And what its users may do. These bring no faults of their own.
HABITS = {"dependencies": 0.15, "policies": 0.15, "loops": 0.05}  # With the chance of each.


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


def light(rng, *features):
    """A short storm over a few jobs and nodes, with these features or else a random few."""
    features = features or tuple(name for name in FEATURES if rng.random() < 0.22)
    is_gentle, base = rng.random() < 0.12, stormy(rng)
    faults = rng.sample(HARMLESS + OUTAGES + HARMFUL * (not is_gentle), 2)
    for outages, harmful in map(FEATURES.get, features):
        faults += rng.choices(outages + harmful * (not is_gentle), k=3)
    weather = replace(
        base,
        has_shell=True,
        features=features,
        faults=tuple(faults),
        storm_ms=rng.choice((2_000, 5_000)) + 3_000 * ("pilots" in features),
        fault_every_ms=rng.choice((500, 1_500)),
        command_every_ms=rng.choice((1_000, 3_000, 20_000)),
        ambushes=(Ambush(rng.choice(_MOMENTS), 0.2, rng.choice(faults), base.ambushes[0].late_ms),),
        nodes=rng.choice((1, 2)),
        shared=rng.random() < 0.3,
        workloads=("burst", "pair", "frail", "lasting", "lasting"),
        longest_ms=rng.choice((2_000, 4_000, 4_000, 24_000)),
        submissions=rng.randint(0, 1) if "workflows" in features else rng.randint(1, 2),
        mishaps=rng.choice((0, 0.2)),
    )
    if "pilots" in features or "site" in features:
        weather = replace(weather, nodes=1)
        if "gangs" not in features and rng.random() < 0.5:  # Then every job depends on them.
            travelling = {"transfer": Transfer()} if "site" in features else {}
            weather = replace(weather, nodes=0, shared=False, owners=("ann",), overrides=travelling)
        if not (weather.nodes or is_gentle):
            weather = replace(weather, faults=(*faults, "add_node"))
    if "preemption" in features:
        rivals = {
            "submissions": 3,
            "workloads": ("lasting", "lasting", "pair"),
            "longest_ms": 3_000,
        }
        weather = replace(weather, **rivals)
    if "gangs" in features:
        weather = replace(weather, nodes=rng.choice((2, 2, 3)), gangs=0.7)
    if is_gentle:
        calmer = {"loss": 0, "stragglers": 0, "delay_ms": 30, "commit_ms": 20, "ambushes": ()}
        weather = replace(weather, gentle=True, lease_ms=20_000, storm_ms=9_000, **calmer)
    habits = tuple(name for name, chance in HABITS.items() if rng.random() < chance)
    submissions = weather.submissions + 3 * ("dependencies" in habits)
    return replace(weather, features=features + habits, submissions=submissions)
