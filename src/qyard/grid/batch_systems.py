"""Finding the description of a batch system: the user's own, the host's, or one of ours."""

import os

from qyard.host.config_file import read_config
from qyard.host.layout import system_pool_path
from qyard.model.batch_system import BatchSystem
from qyard.model.errors import InputError, suggestion

_FOLDER, _SUFFIX = "systems", ".toml"


def find_system(kind: str, home: str) -> BatchSystem:
    """`kind` is a name, or the path of a description."""
    known = _described(home)
    if (path := kind if "/" in kind or kind.endswith(_SUFFIX) else known.get(kind)) is None:
        own = os.path.join(home, _FOLDER, kind + _SUFFIX)
        fix = suggestion(kind, known) or f"choose among {', '.join(sorted(known))}, or write {own}"
        raise InputError(f"no batch system is called {kind!r}", fix=fix)
    system = read_config(path, BatchSystem)
    try:
        system.require_whole()
    except InputError as error:
        raise error.at(path) from None
    return system


def _described(home: str) -> dict[str, str]:
    found = {}
    for parent in (os.path.dirname(__file__), os.path.dirname(system_pool_path()), home):
        folder = os.path.join(parent, _FOLDER)
        for name in os.listdir(folder) if os.access(folder, os.R_OK | os.X_OK) else ():
            if name.endswith(_SUFFIX):
                found[name.removesuffix(_SUFFIX)] = os.path.join(folder, name)
    return found
