"""How qm's commands get at a pool: as the keeper of its directory, or through its manager."""

import os
from typing import Any

from qyard.host.accounts import user_name
from qyard.host.state_dir import Post
from qyard.manager import stepping_down
from qyard.manager.directory import PoolDirectory
from qyard.manager.doors.credentials import Credentials, Grant
from qyard.model.errors import RefusedError


def enter(path: str) -> PoolDirectory:
    directory = PoolDirectory(path)
    stepping_down.step_down(stepping_down.keeper_of(directory.path))
    directory.require_made()
    return directory


def unlock(path: str) -> PoolDirectory:
    """For the commands that read its keys."""
    directory = enter(path)
    require_access(directory, directory.config_path)
    return directory


def require_access(directory: PoolDirectory, path: str) -> None:
    if not os.access(path, os.R_OK):
        cause = f"only root and the owner of {directory.path} can do this"
        raise RefusedError(cause, fix="use sudo, or ask the pool's admin")


def call(directory: str, route: str, request: dict[str, Any]) -> dict[str, Any]:
    from qyard.client.connection import Connection
    from qyard.client.endpoints import LocalEndpoint, RemoteEndpoint, find_endpoint

    if os.path.isfile(directory) or (":" in directory and not os.path.isdir(directory)):
        return Connection(find_endpoint(directory)).call(route, request)  # An admin elsewhere.
    pool = enter(directory)
    if pool.has_standby and Post(pool.path, "qm").other_host():
        keeper = Grant("user", user_name(os.getuid()), personal=True)
        token = Credentials(unlock(pool.path)).issue(keeper)
        return Connection(RemoteEndpoint(token)).call(route, request)
    return Connection(LocalEndpoint(pool.path)).call(route, request)
