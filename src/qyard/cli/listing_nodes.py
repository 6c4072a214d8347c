"""qs nodes."""

from qyard.cli import options, tables
from qyard.cli.listing import read_listing_options, show
from qyard.cli.program import counted
from qyard.client.connection import Json
from qyard.model.units import MIB, format_size

_NODE_COLUMNS = ["Name", "State", "RunningJobs", "Cpus", "FreeCpus", "Memory", "FreeMemory"]


def nodes(words: list[str]) -> int:
    parser = options.parser(
        "nodes",
        "List the pool's nodes.",
        "[--where EXPR] [--columns A,B] [--json | --long | --csv]",
        "qs nodes --where 'Cpus >= 16'",
    )
    arguments = read_listing_options(parser, words)
    ads = options.open_queue(arguments).nodes(arguments.where)
    header = ["NAME", "STATE", "JOBS", "FREE CPUS", "FREE MEMORY", "ARCH", "REASON"]
    return show(iter(ads), arguments, _NODE_COLUMNS, (header, _node_row), "no nodes match")


def _node_row(ad: Json) -> list[str]:
    cpus = f"{ad.get('FreeCpus', '?')}/{ad.get('Cpus', '?')}"
    sizes = (ad.get(name, 0) for name in ("FreeMemory", "Memory"))  # A node may say anything.
    memory = "/".join(format_size(n * MIB) if isinstance(n, int) else "?" for n in sizes)
    rest = (str(ad.get("Arch", "?")), tables.cell(ad.get("StateReason")))
    if ad.get("IsSite") and isinstance(ad.get("Nodes"), int):
        memory, size = "-", f"a site of {counted(ad['Nodes'], 'node')}"
        rest = (str(ad.get("Arch", "-")), str(ad.get("StateReason") or size))
    return [ad["Name"], ad["State"], str(ad["RunningJobs"]), cpus, memory, *rest]
