"""What qm's own shell takes from its host, and gets from the simulation instead."""

import asyncio
import contextlib
from functools import lru_cache
from types import SimpleNamespace

from qyard.classad import parse_ad
from qyard.host import clock
from qyard.host.collector import without_collection
from qyard.manager import engine, pacing
from qyard.manager.files import undelivered
from qyard.manager.pilots import desk, yard
from qyard.manager.queue import commands
from qyard.manager.site import upstream
from qyard.manager.workflows import conductor, steps
from qyard.scheduling import node_view
from qyard.volunteering import policy
from tests.simulation.loop import Time


def _world():
    return asyncio.get_running_loop().world


def _crash(error):
    raise error


async def _nothing(*_):
    return None


class _Watch(engine.Watch):
    """They are kept in sets, whose order must not follow addresses."""

    def __init__(self):
        super().__init__()
        self._number = next(_world().numbers)

    def __hash__(self):
        return self._number


def _draft(spool, owner, submission):
    return SimpleNamespace(submission=submission, commit=id)


INTAKE = SimpleNamespace(
    gather=_nothing, spool=SimpleNamespace(run=_nothing, hold_of=lambda _: "/")
)

_parsed = lru_cache(4096)(parse_ad)  # Ads are immutable, and the worlds have the same few.
_TIMED = (clock, commands, engine, pacing, undelivered, upstream, desk, yard, conductor, steps)
_DRAWING = ((engine, "Random"), (engine, "SystemRandom"), (upstream, "Random"))
_STAND_INS = (
    *((module, "time", Time) for module in _TIMED),
    *((module, "crash", _crash) for module in (engine, upstream, conductor)),
    *((*place, lambda: _world().rng) for place in (*_DRAWING, (yard, "SystemRandom"))),
    *((module, "parse_ad", _parsed) for module in (node_view, policy)),
    (engine, "Watch", _Watch),
    (commands, "Draft", _draft),
    (commands, "warnings", _nothing),
    (upstream, "boot", lambda: _world().boot),
    (upstream, "read_token", lambda path, kind: _world().token),
    (upstream, "Carrier", lambda token, _, deliver: _world().connect(deliver)),
)


@contextlib.contextmanager
def stand_ins():
    """Without collections, since what the catalog's weak references find must replay too."""
    real = [(module, name, getattr(module, name)) for module, name, _ in _STAND_INS]
    try:
        for change in _STAND_INS:
            setattr(*change)
        with without_collection():
            yield
    finally:
        for change in real:
            setattr(*change)
