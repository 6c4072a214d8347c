"""On v2 a group holds either processes or limited subgroups, so our home's processes move down."""

import contextlib
import errno
import os
from collections.abc import Collection

from qyard.cgroups.kernel.controls import make_group, members, read, read_table, subgroups, write
from qyard.cgroups.kernel.hierarchies import DAEMONS_LEAF
from qyard.cgroups.kernel.tree import DELEGATE, has_label

_ROUNDS = 20  # Processes may fork while others are being moved.


def is_root_group(home: str) -> bool:
    """The host's, which is exempt from the rule. A container's root is not."""
    return not os.path.exists(f"{home}/cgroup.type")


def why_not_movable(home: str) -> str:
    """Root may move whoever shares a group that is not systemd's, as in a container."""
    if is_root_group(home) or has_label(home, "delegate"):
        return ""
    if has_label(home, "invocation_id"):
        return f"systemd has not delegated {home}; {DELEGATE}"
    if (user := os.geteuid()) and any(_user_of(pid) not in (user, None) for pid in members(home)):
        return f"other users' processes share {home}; {DELEGATE}"
    return ""


def _user_of(pid: int) -> int | None:
    return read_table(f"/proc/{pid}/status").get("Uid")


def enable_below(home: str, controllers: Collection[str]) -> None:
    """Moved processes stay within every limit of `home`."""
    if not (lacking := set(controllers) - set(read(f"{home}/cgroup.subtree_control").split())):
        return
    for _ in range(_ROUNDS):
        if not is_root_group(home):
            make_group(f"{home}/{DAEMONS_LEAF}")
            _move_all(home, f"{home}/{DAEMONS_LEAF}")
        try:
            write(f"{home}/cgroup.subtree_control", " ".join(f"+{name}" for name in lacking))
            return
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
    raise OSError(errno.EBUSY, f"it holds processes that cannot be moved; {DELEGATE}", home)


def move_back(home: str) -> None:
    """The last node to leave restores the group, so that its maker can use it or remove it."""
    leaf = f"{home}/{DAEMONS_LEAF}"
    if subgroups(home) != [leaf]:
        return
    with contextlib.suppress(OSError):
        if enabled := read(f"{home}/cgroup.subtree_control").split():
            write(f"{home}/cgroup.subtree_control", " ".join(f"-{name}" for name in enabled))
        _move_all(leaf, home)
        os.rmdir(leaf)


def _move_all(source: str, target: str) -> None:
    for pid in members(source):
        with contextlib.suppress(ProcessLookupError):
            write(f"{target}/cgroup.procs", pid)
