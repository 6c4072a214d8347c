"""qs why and shares."""

import json
import shlex
from collections.abc import Iterable

from qyard.cli import named_pools, options, tables
from qyard.cli.program import full_id, say, with_pool
from qyard.client.connection import Json

LONGEST_CLAUSE = 200


def why(words: list[str]) -> int:
    summary = "Say why a job waits, or why it failed, and what would help."
    parser = options.parser("why", summary, "ID... [--json]", "qs why last")
    parser.add_argument("ids", nargs="+", metavar="ID", help="12, 12.3, 12/NAME or last")
    parser.add_argument("--json", action="store_true")
    arguments = parser.read(words)
    pools = named_pools.each_pool(arguments, arguments.ids)
    explained = (
        told | {"id": full_id(told["id"])} for queue, ids in pools for told in queue.why(ids)
    )
    if arguments.json:
        tables.print_json(list(explained))
        return 0
    print_explanations(explained)
    return 0


def print_explanations(explained: Iterable[Json]) -> None:
    for number, told in enumerate(explained):
        print(end="\n" * bool(number))
        _show(told)


def shares(words: list[str]) -> int:
    summary = "List users in the order of their turns, and the pool's own resources."
    parser = options.parser("shares", summary, "[--json]", "qs shares")
    parser.add_argument("--json", action="store_true")
    arguments = parser.read(words)
    answer = options.open_queue(arguments).connection.call("shares", {})
    if arguments.json:
        print(json.dumps(answer))
        return 0
    if answer["users"]:
        header = ["USER", "GROUP", "WEIGHT", "CPU HOURS", "RUNNING", "WAITING"]
        tables.print_table(header, map(_user_row, answer["users"]))
    else:
        say("qs: nobody has submitted anything yet")
    if answer["resources"]:
        print()
        rows = ([one["name"], str(one["used"]), str(one["limit"])] for one in answer["resources"])
        tables.print_table(["RESOURCE", "USED", "LIMIT"], rows)
    return 0


def _user_row(user: Json) -> list[str]:
    figures = (f"{user['weight']:g}", f"{user['usage_cpu_s'] / 3600:.3f}")
    return [
        user["user"],
        user["group"] or "-",
        *figures,
        str(user["running"]),
        str(user["waiting"]),
    ]


def _show(told: Json) -> None:
    others = f" (the first of {told['alike']:,})" * (told["alike"] > 1)
    verb = "has" if told["state"] == "failed" else "is"
    _line(f"{told['id']}{others} {verb} {told['state']}: {told['reason']}")
    for note in told["notes"]:
        _line(f"  {note}")
    if nodes := (told.get("nodes") or 0) - (sites := told.get("sites", 0)):
        matching = told["matching"] - sites + told["refused_by"].get("site", 0)
        print()
        rows = [(one["passes"], one["side"], one["clause"]) for one in told["clauses"]]
        rows.append((matching, "both", "all clauses together"))
        cells = ([f"{n:,} of {nodes:,}", side, text[:LONGEST_CLAUSE]] for n, side, text in rows)
        tables.print_table(["NODES", "SIDE", "CLAUSE"], cells)
    if change := told.get("change"):
        print()
        _line(f"The smallest change, with which it would match {change['node']}:")
        for step in change["steps"]:
            _line(f"  {step}")
        if edits := [f"{name}={value}" for name, value in change["edit"].items()]:
            _line("  " + shlex.join(["qs", "edit", change["id"], *edits]))


def _line(text: str) -> None:
    print(with_pool(tables.paragraph(text, "    ")))
