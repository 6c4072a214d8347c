"""sacctmgr, which tools ask for a user's accounts. A pool has none, and takes any name for one."""

from qyard.compat.slurm import calling
from qyard.formats.scripts.getopt import Grammar
from qyard.model.errors import InputError

_GRAMMAR = Grammar(
    "sacctmgr", [*calling.COMMON, "s,associations", "n,noheader", "p,parsable", "P,parsable2"]
)


def sacctmgr(words: list[str]) -> int:
    _, rest = calling.read(_GRAMMAR, words, "sacctmgr list|show ...")
    if [word.lower() for word in rest[:1]] not in (["list"], ["show"]):
        raise InputError("a pool has no accounts to manage", fix="qs shares lists users' shares")
    return 0
