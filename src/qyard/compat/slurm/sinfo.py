"""sinfo."""

from typing import NamedTuple

from qyard.client.connection import Json
from qyard.client.queue import open_queue
from qyard.compat.slurm import calling, columns
from qyard.compat.slurm.columns import Column
from qyard.formats.scripts.getopt import Grammar
from qyard.formats.scripts.placing import ANYWHERE
from qyard.model.errors import InputError

_GRAMMAR = Grammar(
    "sinfo",
    [
        *calling.COMMON,
        *(
            "a,all",
            "o,format=",
            "O,Format=",
            "N,Node",
            "h,noheader",
            "p,partition=",
            "l,long",
            "s,summarize",
        ),
    ],
)
_SHORT_STATES = {"allocated": "alloc", "mixed": "mix", "drained": "drain", "draining": "drng"}


class _Group(NamedTuple):
    partition: str
    nodes: list[Json]

    def first(self, attribute: str, otherwise: object = 0) -> object:
        return self.nodes[0].get(attribute, otherwise) if self.nodes else otherwise

    @property
    def state(self) -> str:
        if (state := self.first("State", "n/a")) == "busy":
            return "mixed" if self.first("FreeCpus") else "allocated"
        return str(state) if state in ("idle", "drained", "draining", "n/a") else "down"

    @property
    def cpus(self) -> str:
        total, free = (sum(node.get(n, 0) for node in self.nodes) for n in ("Cpus", "FreeCpus"))
        return f"{total - free}/{free}/0/{total}"

    @property
    def census(self) -> str:
        states = [_Group(self.partition, [node]).state for node in self.nodes]
        busy, idle = states.count("mixed") + states.count("allocated"), states.count("idle")
        return f"{busy}/{idle}/{len(states) - busy - idle}/{len(states)}"


_COLUMNS: dict[str, Column[_Group]] = {
    "P": Column("partition", "PARTITION", lambda g: g.partition + "*" * (g.partition == ANYWHERE)),
    "R": Column("partitionname", "PARTITION", lambda g: g.partition),
    "a": Column("available", "AVAIL", lambda g: "up"),
    "l": Column("time", "TIMELIMIT", lambda g: "infinite"),
    "D": Column("nodes", "NODES", lambda g: len(g.nodes)),
    "t": Column("statecompact", "STATE", lambda g: _SHORT_STATES.get(g.state, g.state)),
    "T": Column("statelong", "STATE", lambda g: g.state),
    "N": Column("nodelist", "NODELIST", lambda g: ",".join(node["Name"] for node in g.nodes)),
    "n": Column("nodehost", "HOSTNAMES", lambda g: g.first("Machine", "")),
    "c": Column("cpus", "CPUS", lambda g: g.first("Cpus")),
    "C": Column("cpusstate", "CPUS(A/I/O/T)", lambda g: g.cpus),
    "F": Column("nodeaiot", "NODES(A/I/O/T)", lambda g: g.census),
    "m": Column("memory", "MEMORY", lambda g: g.first("Memory")),
    "f": Column("features", "AVAIL_FEATURES", lambda g: g.first("Features", "(null)")),
    "G": Column("gres", "GRES", lambda g: f"gpu:{n}" if (n := g.first("GPUs")) else "(null)"),
}
_SUMMED = "DNCF"  # Nodes share a line if they differ in nothing else.


def partitions(nodes: list[Json]) -> dict[str, list[Json]]:
    found = {ANYWHERE: nodes}
    for node in nodes:
        for name in str(node.get("Partition", "")).replace(",", " ").split():
            if name != ANYWHERE:
                found.setdefault(name, []).append(node)
    return found


def sinfo(words: list[str]) -> int:
    options, rest = calling.read(_GRAMMAR, words, "sinfo [OPTIONS]")
    if rest:
        raise InputError(f"{rest[0]!r} is not an option")
    last, wanted = {one.name: one.value for one in options}, calling.listed(options, "partition")
    usual = "%N %.6D %.9P %6t" if "Node" in last else "%9P %.5a %.10l %.6D %.6t %N"
    usual += " %.4c %.8m %f" * ("long" in last)
    usual = "%9P %.5a %.10l %.16F %N" if "summarize" in last else usual
    usual = columns.as_letters(last["Format"], _COLUMNS) if "Format" in last else usual
    text = last.get("format", usual)
    alike = _COLUMNS | dict.fromkeys(_SUMMED, _COLUMNS["a"])  # That one never differs.
    groups: dict[object, _Group] = {}
    for name, nodes in partitions(open_queue().nodes()).items():
        singles = [_Group(name, [node]) for node in nodes] or [_Group(name, [])]
        for single in singles if not wanted or name in wanted else ():
            (key,) = columns.lines(text, alike, [single], header=False)
            whose = single.first("Name") if "Node" in last else None
            group = groups.setdefault((key, whose), _Group(name, []))
            group.nodes.extend(single.nodes if name == group.partition else ())
    for line in columns.lines(text, _COLUMNS, groups.values(), header="noheader" not in last):
        print(line)
    return 0
