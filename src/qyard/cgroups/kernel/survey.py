"""Which hierarchy is to serve each controller, and what this host cannot do. Writes nothing."""

import logging
import os
from collections.abc import Mapping, Sequence

from qyard.cgroups.kernel.hierarchies import Hierarchy
from qyard.cgroups.kernel.tree import Tree
from qyard.cgroups.kernel.v1 import TreeV1
from qyard.cgroups.kernel.v2 import TreeV2
from qyard.cgroups.settings import Settings

log = logging.getLogger(__name__)


def survey(
    hierarchies: Sequence[Hierarchy],
    wanted: Mapping[str, str],
    parent_name: str,
    settings: Settings | None,
) -> tuple[list[Tree], dict[str, str]]:
    """The trees, and why each of the other controllers cannot be had.

    `wanted` gives each controller's `mount_path`.
    """
    trees: dict[frozenset[str], Tree] = {}
    barred: dict[Tree, str] = {}
    lacking = {}
    for function, mount_path in wanted.items():
        hierarchy = _choose(hierarchies, function, mount_path)
        if isinstance(hierarchy, str):
            lacking[function] = hierarchy
            continue
        if (tree := trees.get(hierarchy.controllers)) is None:  # Two mounts may show one hierarchy.
            tree = (TreeV1 if hierarchy.version == 1 else TreeV2)(hierarchy, parent_name, settings)
            trees[hierarchy.controllers], barred[tree] = tree, tree.why_not_ours()
        if reason := barred[tree] or tree.why_lacking(function):
            lacking[function] = reason
        else:
            tree.functions.add(function)
    return [tree for tree in trees.values() if tree.functions], lacking


def _choose(hierarchies: Sequence[Hierarchy], function: str, mount_path: str) -> Hierarchy | str:
    controller = "memory" if function == "memsw" else function
    able = [each for each in hierarchies if each.version == 2 or controller in each.controllers]
    if not able:
        return "it is not mounted; mount it"
    if not mount_path:
        return able[0]
    # The path comes from qd, which is not trusted: it only chooses among real mounts.
    real_path = "" if "\0" in mount_path else os.path.realpath(mount_path)
    if named := [each for each in able if each.mount == real_path]:
        return named[0]
    if able[0].version == 2:
        log.info("%s's mount_path is for cgroup v1, so %s is used", function, able[0].mount)
        return able[0]
    return f"its mount_path {mount_path!r} is not a mount of it; write {able[0].mount!r}"


def explain(lacking: Mapping[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for function, reason in lacking.items():
        by_reason.setdefault(reason, []).append(function)
    faults = [f"{', '.join(names)}, but {reason}" for reason, names in by_reason.items()]
    fix = "Or turn that off for this host in the file"
    return f"the cgroup file enables {'. It enables '.join(faults)}. {fix}"
