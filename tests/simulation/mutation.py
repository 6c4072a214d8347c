"""Removes a rule from the product's source, to show that the simulation would miss it."""

import inspect
import textwrap
from dataclasses import dataclass

from tests.simulation.judge import BrokenError
from tests.simulation.weather import Weather
from tests.simulation.world import World

SEEDS = range(100)
MUST_BREAK = 3  # Of those seeds, so that no rule hangs on a lucky one.


@dataclass(frozen=True)
class Rule:
    edits: list  # Of (function, its text, the replacement).
    breaks: str
    weather: Weather


def require_that_it_matters(rule, monkeypatch):
    """The very seeds that break the promise without the rule must keep it with the rule."""
    breaking, others = [], set()
    with monkeypatch.context() as patch:
        for change in rule.edits:
            edit(patch, *change)
        for seed in SEEDS:
            if (promise := broken_promise(seed, rule.weather)) == rule.breaks:
                breaking.append(seed)
            else:
                others.add(promise)
            if len(breaking) == MUST_BREAK:
                break
    assert len(breaking) == MUST_BREAK, others
    for seed in breaking:
        World(seed, rule.weather).run()


def edit(monkeypatch, function, old, new):
    """Of its code, so that it also changes for those who have imported it by name."""
    source, made = textwrap.dedent(inspect.getsource(function)), {}
    assert source.count(old) == 1, f"{function.__qualname__} no longer says {old!r} once"
    code = compile(source.replace(old, new), f"<{function.__qualname__}>", "exec")
    exec(code, function.__globals__, made)
    monkeypatch.setattr(function, "__code__", made[function.__name__].__code__)


def broken_promise(seed, weather):
    try:
        World(seed, weather).run()
    except BrokenError as error:
        return error.promise
    except (LookupError, RuntimeError):
        return "a core crashed, which proves nothing"
    return None
