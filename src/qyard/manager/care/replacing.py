"""Giving a stopped pool another store: a backup's, or the same in another database.

Nothing is deleted. What is replaced goes into a directory beside it.
"""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterable, Iterator

from qyard.host import layout
from qyard.host.files import move_durably, read_if_present, remove_if_present, sync
from qyard.host.state_dir import Post
from qyard.manager.care.backup import MANIFEST, SET_ASIDE, read_manifest
from qyard.manager.care.rewinding import Horizon, horizon_of, rewind
from qyard.manager.care.stores import (
    BACKUP_STORE,
    copy_store,
    naming_errors,
    reading,
    store_files,
)
from qyard.manager.care.trees import Copier
from qyard.manager.directory import PoolDirectory
from qyard.manager.store.database import connect, is_url
from qyard.manager.store.soundness import require_sound
from qyard.model.errors import InputError, RefusedError

SQLITE = "sqlite"
_WITH_THE_STORE = (layout.SPOOL, layout.OUTPUT)


@contextlib.contextmanager
def stopped(directory: PoolDirectory) -> Iterator[None]:
    """No qm can start meanwhile."""
    post = Post(directory.path, "qm")
    if pid := post.pid():
        fix = "stop it first, with SIGTERM or qs pool stop; jobs on other nodes run on"
        raise RefusedError(f"qm (pid {pid}) is serving {directory.path}", fix=fix)
    post.occupy()
    try:
        yield
    finally:
        post.release()


@contextlib.contextmanager
def draft_store(directory: PoolDirectory) -> Iterator[str]:
    """The path for a store that is being made."""
    path = directory.file("store.draft")
    try:
        _remove_store(path)
        yield path
    finally:
        _remove_store(path)


def restore(directory: PoolDirectory, backup: str, database: str | None) -> tuple[int, str]:
    """Returns the next id, and where the replaced state is, if there was one."""
    age_s = max(0, time.time() - read_manifest(backup).made_at)
    require_sound(os.path.join(backup, BACKUP_STORE))
    if directory.is_made:
        _require_same_pool(directory, backup)
    if directory.has_standby and not database:
        fix = f"name an empty one with --database URL, or say --database {SQLITE}"
        raise InputError(f"{directory.path} keeps its store in PostgreSQL", fix=fix)
    with stopped(directory), draft_store(directory) as draft:
        Copier().file(os.path.join(backup, BACKUP_STORE), draft)
        with contextlib.closing(connect(draft)) as store, naming_errors(store):
            next_id = rewind(store, age_s, _present_horizon(directory))
        if url := "" if database == SQLITE else database or "":
            with reading(draft) as source:  # Before anything is moved, since it may be refused.
                copy_store(source, url)
        files = [directory.file(name) for name in _WITH_THE_STORE]
        aside = set_aside(directory, [*_store_paths(directory), *files])
        _bring_files(directory, backup)
        install(directory, url or draft)
        if not _has_key(directory):  # Last: it marks the pool as whole.
            Copier().file(os.path.join(backup, "pool.key"), directory.file("pool.key"))
            sync(directory.path)
    return next_id, aside


def move(directory: PoolDirectory, database: str) -> str:
    """Returns where the old store, or the URL of it, now is."""
    if database == SQLITE and not directory.has_standby:
        raise RefusedError(f"{directory.path} keeps its store in SQLite already")
    with stopped(directory), draft_store(directory) as draft:
        if not directory.has_standby:
            require_sound(directory.store)
        target = draft if database == SQLITE else database
        with reading(directory.store) as source:
            copy_store(source, target)
        aside = set_aside(directory, _store_paths(directory))
        install(directory, target)
    return aside


def set_aside(directory: PoolDirectory, paths: Iterable[str]) -> str:
    if not (present := [path for path in paths if os.path.lexists(path)]):
        return ""
    aside = tempfile.mkdtemp(prefix=f"{SET_ASIDE}{time.strftime('%F')}-", dir=directory.path)
    for path in present:
        if os.path.ismount(path) or (os.path.islink(path) and os.path.isdir(path)):
            continue  # It is on a disk of its own, and stays there.
        os.rename(path, os.path.join(aside, os.path.basename(path)))
    sync(aside)
    sync(directory.path)
    return aside


def install(directory: PoolDirectory, where: str) -> None:
    if is_url(where):
        directory.use_database(where)
        return
    connect(where).close()  # The last to close folds the log in.
    move_durably(where, directory.store_path)


def _store_paths(directory: PoolDirectory) -> list[str]:
    """The database first: whenever this is broken off, the store is whole or missing."""
    return [directory.file(layout.DATABASE), *reversed(store_files(directory.store_path))]


def _bring_files(directory: PoolDirectory, backup: str) -> None:
    """Settings and tokens that the directory has are newer, so a revoked token stays revoked."""

    def is_wanted(relative: str) -> bool:
        if relative.startswith(BACKUP_STORE) or relative in (MANIFEST, "pool.key"):
            return False
        is_ours = relative.partition("/")[0] in _WITH_THE_STORE
        path = directory.file(relative)
        return (
            is_ours or os.path.isdir(path) or not (os.path.exists(path) and os.path.getsize(path))
        )

    Copier(is_wanted).tree(backup, directory.path)


def _has_key(directory: PoolDirectory) -> bool:
    return len(read_if_present(directory.file("pool.key")) or b"") == 32


def _require_same_pool(directory: PoolDirectory, backup: str) -> None:
    keys = {read_if_present(os.path.join(path, "pool.key")) for path in (directory.path, backup)}
    if len(keys) > 1 and _has_key(directory):
        fix = "stop it and move its directory away, or name a new directory"
        raise RefusedError(f"{directory.path} holds another pool than the backup's", fix=fix)


def _present_horizon(directory: PoolDirectory) -> Horizon:
    with contextlib.suppress(RefusedError), reading(directory.store) as present:
        return horizon_of(present)
    return Horizon()


def _remove_store(path: str) -> None:
    for file in store_files(path):
        remove_if_present(file)
