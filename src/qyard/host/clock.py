"""The clock that leases are counted on."""

import time


def boot_ms() -> int:
    """Milliseconds since boot. It counts time spent suspended, and nobody can set it."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000
