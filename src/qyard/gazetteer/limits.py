"""What a site may cost the pools above it."""

from msgspec import Struct

MAX_ENTRY_BYTES = 64 << 10  # As JSON.
MAX_KEY_CHARS = 600
MAX_DEPTH = 8
MAX_SITES = 2_000  # Through one link.
MAX_TOMBSTONES = 1_000  # Of one section, beyond one for each of its entries.
ENTRY_OVERHEAD_BYTES = 200

BATCH_BYTES = 192 << 10
MAX_BULLETIN_BYTES = 512 << 10


class Limits(Struct, frozen=True):
    """For one site, with all that is beneath it."""

    max_entries: int = 250_000
    max_bytes: int = 512 << 20
    keep_silent_ms: int = 86_400_000


class Room(Struct, frozen=True):
    entries: int
    size: int

    def plus(self, other: "Room") -> "Room":
        return Room(self.entries + other.entries, self.size + other.size)

    def less(self, *others: "Room") -> "Room":
        entries, size = sum(one.entries for one in others), sum(one.size for one in others)
        return Room(self.entries - entries, self.size - size)


class UnfitError(ValueError):
    """An entry, or a site's whole section, cannot be held."""
