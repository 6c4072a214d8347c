"""How qd was started, and where that puts its files."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from qyard.host import layout
from qyard.host.accounts import Account
from qyard.model.text import portable
from qyard.node.settings import NodeSettings

if TYPE_CHECKING:
    from qyard.node.pilot.tenure import Tenure


@dataclass(frozen=True)
class NodeOptions:
    token_path: str
    directory: str
    name: str | None
    read_settings: Callable[[], NodeSettings]
    settings_directory: str  # Where relative paths in the settings begin.
    pool_directory: str | None = None  # Of a personal pool.
    cgroups_path: str | None = None
    account: Account | None = None  # Whom qd becomes. Then jobs run as their owners.
    waits_for_qe: bool = False
    tenure: "Tenure | None" = None  # Of a pilot.

    @property
    def writable_directory(self) -> str:
        return os.path.join(self.directory, layout.UNPRIVILEGED) if self.account else self.directory

    def scratch_prefix(self, settings: NodeSettings, mark: str) -> str:
        """It has the node's own mark, since several may share a directory."""
        return os.path.join(self._place_of(settings.scratch, "scratch"), f"qyard-{mark}-")

    def cache_directory(self, settings: NodeSettings, mark: str) -> str:
        """One of its own, since all that is in it may be evicted."""
        if self.account and not settings.cache:
            return os.path.join(self.writable_directory, "cache")
        name = f"qyard-cache-{mark}" + (f"-{self.account.uid}" if self.account else "")
        return os.path.join(self._place_of(settings.cache, "cache"), name)

    def _place_of(self, setting: str | None, default: str) -> str:
        if not setting:
            return os.path.abspath(os.path.join(self.directory, default))
        given = os.path.expanduser(os.path.expandvars(setting))
        return os.path.abspath(os.path.join(self.settings_directory, given))


def why_unfit(directory: str) -> str:
    """For a node, whose directory's name travels to the runners as text."""
    return f"the name of the directory {directory} is not UTF-8" * (
        portable(directory) != directory
    )
