"""condor_status."""

import time
from collections import Counter
from collections.abc import Sequence

from qyard.classad import evaluate, from_json, is_true
from qyard.cli.tables import visible
from qyard.client.connection import Json
from qyard.client.queue import open_queue
from qyard.compat.condor.printing import LISTING, print_as_asked
from qyard.compat.condor.queue import all_of
from qyard.compat.condor.words import Option, Words
from qyard.model.validation import checked_expression

_OPTIONS = {
    **LISTING,
    "available": Option(2),
    "claimed": Option(2),
    "run": Option(1),
    "total": Option(1),
    "compact": Option(3),
    "startd": Option(4),
}
_ONLY = {"available": "Unclaimed", "claimed": "Claimed", "run": "Claimed"}
_STATES = {
    "idle": ("Unclaimed", "Idle"),
    "busy": ("Claimed", "Busy"),
    "draining": ("Drained", "Retiring"),
    "drained": ("Drained", "Idle"),
    "leaving": ("Drained", "Retiring"),
}
_UNAVAILABLE = ("Owner", "Idle")
_COUNTED = ("Owner", "Claimed", "Unclaimed", "Matched", "Preempting", "Drained", "Backfill")


def condor_status(arguments: list[str]) -> int:
    words = Words("condor_status", arguments, _OPTIONS)
    conditions = words.values("constraint")
    conditions += [f'State == "{state}"' for name, state in _ONLY.items() if words.has(name)]
    condition = checked_expression(all_of(conditions) or "true", "-constraint")
    ads = [
        ad
        for ad in map(_as_slot, open_queue().nodes())
        if not words.plain or {ad["Name"], ad.get("Machine")} & set(words.plain)
        if is_true(evaluate(condition, my=from_json(ad), now=time.time()))
    ][: words.number("limit")]
    if not print_as_asked(words, ads) and ads:
        if not words.has("total"):
            _print_nodes(ads)
        _print_totals(ads)
    return 0


def _as_slot(ad: Json) -> Json:
    state, activity = _STATES.get(ad["State"], _UNAVAILABLE)
    return ad | {"State": state, "Activity": activity}


def _platform(ad: Json) -> tuple[str, str]:
    """A site without nodes has none."""
    return str(ad.get("OpSys", "[????]")), str(ad.get("Arch", "[????]"))


def _print_nodes(ads: Sequence[Json]) -> None:
    width = max(18, *(len(ad["Name"]) for ad in ads))
    print(f"{'Name':<{width}} OpSys      Arch     State     Activity LoadAv Mem   ActvtyTime\n")
    for ad in ads:
        system, arch = _platform(ad)
        kind = f"{ad['Name']:<{width}} {system:<10} {arch:<8}"
        load = f"{load:6.3f}" if isinstance(load := ad.get("LoadAvg"), int | float) else " [???]"
        state = f"{ad['State']:<9} {ad['Activity']:<8}"
        print(visible(f"{kind} {state} {load} {ad.get('Memory', 0):<5} [Unknown]"))
    print()


def _print_totals(ads: Sequence[Json]) -> None:
    platforms: dict[str, Counter[str]] = {}
    for ad in ads:
        platforms.setdefault("/".join(reversed(_platform(ad))), Counter())[ad["State"]] += 1
    headings = ["Total", *(state.replace("Drained", " Drain") for state in _COUNTED), "BkIdle"]
    print(" " * 14, *headings)
    for name, counts in (*sorted(platforms.items()), ("Total", sum(platforms.values(), Counter()))):
        figures = [counts.total(), *(counts[state] for state in _COUNTED), 0]
        cells = (f"{n:>{len(heading)}}" for n, heading in zip(figures, headings, strict=True))
        print(f"\n{visible(name):>14}", *cells)
