"""One screen of qs top, as lines of text."""

import time
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from qyard.cli.listing_jobs import job_row
from qyard.cli.program import counted
from qyard.cli.tables import visible
from qyard.client.connection import Json

BAR_CELLS, SPARK_CELLS, WIDEST_CELL = 20, 30, 32
_SPARKS = "▁▂▃▄▅▆▇█"
_BAR = (  # Each kind has a sign of its own, so that it can be read without colours.
    (("done",), "█", "green"),
    (("failed", "futile", "cancelled"), "x", "red"),
    (("running", "suspended", "pre", "post"), "▒", "cyan"),
    (("held",), "h", "yellow"),
)

Row = Sequence[str | Text]


def lines(seen: Json, height: int) -> list[Text]:
    """Each pane gets an equal share of the height, and what the shorter ones leave."""
    shown = _heading(seen)
    panes = [(name, *table(seen[name])) for name, table in _PANES.items() if name in seen]
    room, shares = height - len(shown) - 2 * len(panes), {}
    for done, (name, _, rows) in enumerate(sorted(panes, key=lambda pane: len(pane[2]))):
        shares[name] = min(max(1, len(rows)), max(1, room // (len(panes) - done)))
        room -= shares[name]
    for name, header, rows in panes:
        cut = rows[: shares[name] - (len(rows) > shares[name] > 1)]
        shown += [Text(), *_aligned([header, *cut])]
        if not rows or len(cut) < min(len(rows), shares[name]):
            shown.append(Text("…" if rows else "none", "dim"))
    return shown


def _heading(seen: Json) -> list[Text]:
    history, states = seen["history"], seen["node_states"]
    now, whose = history["now"], "everybody's" if seen["admin"] else "yours"
    nodes = ", ".join(f"{count:,} {state}" for state, count in sorted(states.items())) or "none"
    used = _bar({"running": now["used_cpus"], "free": max(0, now["cpus"] - now["used_cpus"])})
    rates = zip(history["succeeded"], history["failed"], history["seconds"], strict=True)
    steps = [((good or 0) * s, (bad or 0) * s) for good, bad, s in rates]
    good, bad = (round(sum(counts)) for counts in zip(*steps, strict=True))
    ended = f" {counted(good + bad, 'run')} ended in 5 minutes" + f", {bad:,} failed" * bool(bad)
    jobs = ", ".join(f"{now[state]:,} {state}" for state in ("running", "waiting", "held"))
    return [
        Text(visible(f"{time.strftime('%T')}  {seen['user']} at {seen['pool']}"), "bold"),
        Text.assemble("CPUs   ", used, f" {now['used_cpus']:,} of {now['cpus']:,} in use"),
        Text(f"Nodes  {nodes}"),
        Text(f"Jobs   {jobs} ({whose})"),
        Text.assemble("Runs   ", (_sparkline([*map(sum, steps)]), "green"), ended),
    ]


def _sparkline(values: Sequence[float]) -> str:
    edges = [len(values) * n // SPARK_CELLS for n in range(SPARK_CELLS + 1)]
    sums = [sum(values[edges[n] : edges[n + 1]]) for n in range(SPARK_CELLS)]
    return "".join(_SPARKS[round(one / max(sums) * 7)] if one else "·" for one in sums)


def _bar(counts: dict[str, int]) -> Text:
    """Whatever there is of a kind gets a cell, so that one failure in a million shows."""
    total = sum(counts.values()) or 1
    parts = [sum(counts.get(state, 0) for state in states) for states, _, _ in _BAR]
    parts.append(total - sum(parts))
    cells = [max(bool(part), part * BAR_CELLS // total) for part in parts]
    cells[cells.index(max(cells))] += BAR_CELLS - sum(cells)
    looks = (*((sign, style) for _, sign, style in _BAR), ("·", "dim"))
    return Text.assemble(
        *((sign * n, style) for n, (sign, style) in zip(cells, looks, strict=True))
    )


def _aligned(rows: list[Row]) -> list[Text]:
    """The first is the header. The last column takes what room is left."""
    cells = [[c if isinstance(c, Text) else Text(visible(c)) for c in row] for row in rows]
    for column in [*zip(*cells, strict=True)][:-1]:
        width = min(WIDEST_CELL, max(cell_len(one.plain) for one in column))
        for one in column:
            one.truncate(width, overflow="ellipsis", pad=True)
    joined = [Text("  ").join(row) for row in cells]
    joined[0].stylize("reverse")
    return joined


def _submissions(found: list[Json]) -> tuple[Row, list[Row]]:
    def row(one: Json) -> Row:
        counts = one["counts"]
        figures = (f"{counts.get(state, 0):,}" for state in ("running", "failed", "held"))
        done = f"{counts.get('done', 0):,}/{sum(counts.values()):,}"
        name = one["name"] or one["command"]
        return [str(one["cluster"]), one["owner"], _bar(counts), done, *figures, name]

    return ["ID", "OWNER", "PROGRESS", "DONE", "RUN", "FAIL", "HELD", "NAME"], [*map(row, found)]


def _jobs(ads: list[Json]) -> tuple[Row, list[Row]]:
    rows = ([*row[:1], *row[2:6], row[7]] for row in map(job_row, ads))
    return ["RUNNING", "NODE", "TIME", "CPU", "MEMORY", "COMMAND"], [*rows]


def _nodes(tiles: list[Json]) -> tuple[Row, list[Row]]:
    def row(tile: Json) -> Row:
        states, used, cpus = tile["states"], tile["used_cpus"], tile["cpus"]
        name, state = tile["first"], next(iter(states))
        if tile["last"] != name:
            name = f"{name} to {tile['last']}"
            state = ", ".join(f"{count:,} {one}" for one, count in states.items())
        return [name, _bar({"running": used, "free": cpus - used}), f"{used:,}/{cpus:,}", state]

    troubled_first = sorted(tiles, key=lambda tile: tile["states"].keys() <= {"idle", "busy"})
    return ["NODE", "USE", "CPUS", "STATE"], [*map(row, troubled_first)]


def _users(users: list[Json]) -> tuple[Row, list[Row]]:
    def row(one: Json) -> Row:
        hours = f"{one['usage_cpu_s'] / 3600:,.1f}"
        return [one["user"], f"{one['running']:,}", f"{one['waiting']:,}", hours]

    active = (one for one in users if one["running"] or one["waiting"])
    return ["USER", "RUNNING", "WAITING", "RECENT CPU HOURS"], [*map(row, active)]


_PANES = {"submissions": _submissions, "jobs": _jobs, "nodes": _nodes, "users": _users}
