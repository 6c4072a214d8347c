"""Installed software, as lists that `stringListMember` can search."""

import contextlib
import fnmatch
import glob
import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from qyard.host.files import read_if_present
from qyard.node.command import Command, CommandError

MAX_LIST_CHARS = 32 << 10
MAX_MODULE_DIRECTORIES = 5_000
LDCONFIG_TIMEOUT_S, MAX_LDCONFIG_BYTES = 10, 4 << 20
_LISTABLE = re.compile(r"[^\s,\ud800-\udfff]+")

log = logging.getLogger(__name__)


def describe_software(library_patterns: Sequence[str]) -> dict[str, object]:
    known = _libraries() if library_patterns else []
    found = {
        "Libraries": [
            name for wanted in library_patterns for name in fnmatch.filter(known, wanted)
        ],
        "Modules": list(_modules()),
        "CondaEnvs": list(_conda_environments()),
    }
    return {name: _listed(name, items) for name, items in found.items() if items} | _apptainer()


def _apptainer() -> dict[str, object]:
    """It is not tried out, since it refuses a qd whose user has no account."""
    names = ("HasApptainer", "HasSingularity", "HasContainer")  # The last two are HTCondor's.
    return dict.fromkeys(names, True) if shutil.which("apptainer") else {}


def _listed(attribute: str, names: Iterable[str]) -> str:
    text = ",".join(sorted(set(filter(_LISTABLE.fullmatch, names))))
    if len(text) <= MAX_LIST_CHARS:
        return text
    log.warning("%s is cut at the limit of %d characters", attribute, MAX_LIST_CHARS)
    return text[: MAX_LIST_CHARS + 1].rpartition(",")[0]


def _libraries() -> list[str]:
    """What the dynamic linker finds unaided."""
    program = shutil.which("ldconfig") or "/sbin/ldconfig"
    try:
        cache = Command([program, "-p"], LDCONFIG_TIMEOUT_S, MAX_LDCONFIG_BYTES).run()
    except CommandError:
        return []  # Not every C library keeps a cache.
    entries = re.findall(r"^\s+(\S+) \((.*?)\)", os.fsdecode(cache), re.MULTILINE)
    names = [name for name, kind in entries if "64" in kind] or [name for name, _ in entries]
    # libz.so beside libz.so.1 is for compilers, and would make the list much longer.
    versioned = {name.partition(".so.")[0] + ".so" for name in names if ".so." in name}
    return [name for name in names if name not in versioned]


def _modules() -> Iterator[str]:
    """Those of Lmod and Environment Modules, with their versions and without."""
    for root in filter(os.path.isabs, os.environ.get("MODULEPATH", "").split(":")):
        walk = os.walk(root, followlinks=True)
        for directory, below, files in islice(walk, MAX_MODULE_DIRECTORIES):
            below[:] = [name for name in below if not name.startswith(".")]
            for file in files:
                if not file.startswith(".") and not file.endswith("~"):
                    module = os.path.relpath(os.path.join(directory, file), root)
                    yield module.removesuffix(".lua")
                    yield os.path.dirname(module)


def _conda_environments() -> Iterator[str]:
    home = os.path.expanduser("~/.conda")
    prefixes = []
    with contextlib.suppress(OSError):
        listed = read_if_present(os.path.join(home, "environments.txt"), limit=1 << 20)
        prefixes = os.fsdecode(listed or b"").splitlines()
    installation = os.path.dirname(os.path.dirname(os.environ.get("CONDA_EXE", "")))
    for root in filter(None, (home, installation, os.environ.get("MAMBA_ROOT_PREFIX"))):
        prefixes += [root, *glob.glob(os.path.join(glob.escape(root), "envs", "*"))]
    for prefix in filter(os.path.isabs, prefixes):
        if os.path.isdir(os.path.join(prefix, "conda-meta")):
            is_root = os.path.isdir(os.path.join(prefix, "condabin"))
            yield "base" if is_root else os.path.basename(prefix.rstrip("/"))
