"""What the members of a parallel job are called in host files, and how tasks are shared out."""

import re
from collections.abc import Sequence
from itertools import groupby


def member_names(nodes: Sequence[str]) -> list[str]:
    """Each has its node's name, as far as MPI can read that and no earlier member has it."""
    plain = [re.sub(r"[^A-Za-z0-9_.-]", "-", node) for node in nodes]
    names, taken = dict[str, None](), set(plain)
    for rank, node in enumerate(plain):
        name = node
        while name in names or (name != node and name in taken):
            first, dot, domain = name.partition(".")
            name = f"{first}-m{rank}{dot}{domain}"
        names[name] = None
    return list(names)


def shares(tasks: int, members: int) -> list[int]:
    """As evenly as can be. The first members take what is left over."""
    return [tasks // members + (rank < tasks % members) for rank in range(members)]


def as_runs(counts: Sequence[int]) -> str:
    """Slurm's 4(x2),3."""
    runs = ((count, len(list(run))) for count, run in groupby(counts))
    return ",".join(str(count) + f"(x{times})" * (times > 1) for count, times in runs)


def from_runs(text: str) -> list[int]:
    runs = re.findall(r"([0-9]{1,9})(?:\(x([0-9]{1,5})\))?", text)
    return [int(count) for count, times in runs for _ in range(int(times or 1))]
