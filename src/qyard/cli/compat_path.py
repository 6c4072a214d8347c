"""qs compat-path."""

from qyard.cli.program import Parser
from qyard.compat.commands import COMMANDS
from qyard.compat.directory import compat_directory


def compat_path(words: list[str]) -> int:
    Parser(
        "qs compat-path",
        f"Print a directory of commands that other tools know:\n{', '.join(COMMANDS)}.",
        example='export PATH="$(qs compat-path):$PATH"',
    ).read(words)
    print(compat_directory())
    return 0
