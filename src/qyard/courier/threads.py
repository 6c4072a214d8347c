"""The threads without which a courier is of no use."""

import logging
import os
import threading
from collections.abc import Callable

REST_S = 0.2  # After a failed poll. The main thread decides whether the pool is worth waiting for.

log = logging.getLogger(__name__)


def start_vital(task: str, work: Callable[[], None]) -> None:
    """A fault in it ends the courier. Its understudy takes over, or qs starts another."""

    def run() -> None:
        try:
            work()
        except Exception:
            log.exception("cannot %s", task)
            os._exit(1)

    threading.Thread(target=run, daemon=True).start()
