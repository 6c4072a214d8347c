"""What all of these commands do first."""

import sys
from collections.abc import Sequence

from qyard import __version__
from qyard.cli.program import say
from qyard.formats.scripts.getopt import Given, Grammar, Word

# Tools choose their options by it. It is the release whose forms these commands follow.
SLURM_VERSION = "24.05.0"
# These say nothing that matters to one pool.
COMMON = ("help", "usage", "V,version", "v,verbose", "M,clusters=", "local")


def read(
    grammar: Grammar, words: Sequence[str], usage: str, *, mixed: bool = True
) -> tuple[list[Given], list[str]]:
    """The options and the other words. Answers --help and --version itself."""
    options, rest = grammar.read([Word(word) for word in words], mixed=mixed)
    for given in options:
        if given.name == "version":
            print(f"slurm {SLURM_VERSION}")
            say(f"This is the look-alike of qyard {__version__}.")
            sys.exit(0)
        if given.name in ("help", "usage"):
            import textwrap

            listed = textwrap.fill(" ".join(grammar.spellings), 96, break_on_hyphens=False)
            print(f"usage: {usage}\n\nqyard's look-alike of Slurm's command. It reads:\n{listed}")
            sys.exit(0)
    return options, [word.text for word in rest]


def listed(options: Sequence[Given], *names: str) -> list[str]:
    """All the values of an option that takes a list, and may be repeated."""
    given = (one.value for one in options if one.name in names)
    return [entry for text in given for entry in map(str.strip, text.split(",")) if entry]
