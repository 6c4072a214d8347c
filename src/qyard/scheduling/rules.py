"""What the admin has decided for the whole pool."""

from msgspec import Struct

LONGEST_HEARTBEAT_MS = 10_000
SITE_REJOINS_WITHIN_MS = 2_000
EVERYONE = "*"  # Among the users: the terms of those who have none of their own.


class Terms(Struct, frozen=True):
    """A user's or a group's weight in fair share, and the most that it may run at once."""

    weight: float = 1
    max_running: int | None = None
    max_cpus: int | None = None
    max_gpus: float | None = None


class Rules(Struct, frozen=True):
    lease_ms: int = 600_000
    shared_files: bool = False
    half_life_ms: int = 86_400_000
    gpu_weight: float = 8  # How many CPUs a GPU is charged as.
    set_aside_ms: int = 600_000  # 0: no node is ever set aside.
    users: dict[str, Terms] = {}
    groups: dict[str, Terms] = {}
    group_of: dict[str, str] = {}
    resources: dict[str, int] = {}  # Those that belong to the pool and to no node.
    other_groups_of: dict[str, tuple[str, ...]] = {}  # Those that a user's jobs must ask for.
    site_lease_ms: int = 86_400_000
    site_patience_ms: int = 30_000  # How long a job may wait at a site, at first.
    guests: Terms = Terms()  # The limits on all jobs from the upstream, and on each user's.
    each_guest: Terms = Terms()
    pilot_lease_ms: int = 120_000

    @property
    def heartbeat_ms(self) -> int:
        return min(LONGEST_HEARTBEAT_MS, self.lease_ms // 8)

    def terms_of_lease(self, *, is_pilot: bool, is_site: bool = False) -> tuple[int, int]:
        """Its length, and the time between heartbeats."""
        if is_site:
            interval_ms = min(self.heartbeat_ms, self.site_lease_ms // 8)
            # A cut begins between two heartbeats, and its end takes a while to notice.
            return self.site_lease_ms + 2 * interval_ms + SITE_REJOINS_WITHIN_MS, interval_ms
        lease_ms = min(self.lease_ms, self.pilot_lease_ms) if is_pilot else self.lease_ms
        return lease_ms, min(self.heartbeat_ms, lease_ms // 8)

    def group_named(self, label: object) -> str | None:
        """The group that an AccountingGroup such as "group_physics.higgs.ada" falls under."""
        if not isinstance(label, str):
            return None
        dotted = label.lower().removeprefix("group_") + "."
        fitting = (
            g for g in self.groups if dotted.startswith(f"{g.lower().removeprefix('group_')}.")
        )
        return max(fitting, key=len, default=None)

    def group_charged(self, user: str, wanted: str | None) -> str | None:
        return wanted if wanted in self.other_groups_of.get(user, ()) else self.group_of.get(user)

    def limit_of(self, name: str) -> int | None:
        """Of a concurrency limit: its own, or the default for its set, or the default for all."""
        keys = (name, name.partition(".")[0] + ".*" * ("." in name), EVERYONE)
        return next((self.resources[key] for key in keys if key in self.resources), None)

    def terms_of(self, user: str) -> Terms:
        return self.users.get(user) or self.users.get(EVERYONE) or Terms()


class Present:
    """The rules and the time of the step in progress, which all parts of the core share."""

    def __init__(self, rules: Rules, now_ms: int) -> None:
        self.rules, self.now_ms = rules, now_ms
        self.sites: tuple[str, ...] = ()  # As in a `Renewal`.
        self.guests_until_ms: tuple[int, ...] = ()  # See `GuestLeases`.
        self.lag_ms = 0  # How much longer than usual a busy pool's answers may take just now.
        self.wall_s = 0.0  # For dates in ads and policies that read the clock.
