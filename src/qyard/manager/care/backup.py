"""A copy of a pool as it was at one moment, made while it runs.

A file is on the disk before the record that names it is committed. So the store is read first,
and the files after it, while qm removes none.
"""

import os
import re
import shutil
import time

import msgspec

from qyard.host import layout
from qyard.host.files import read_if_present, sync, write_durably
from qyard.manager.care.pause import no_removals
from qyard.manager.care.stores import BACKUP_STORE, copy_store, reading
from qyard.manager.care.trees import Copier
from qyard.manager.directory import PoolDirectory
from qyard.manager.store.soundness import bad_records
from qyard.model.errors import InputError, RefusedError
from qyard.spool.shelf import DAMAGED, PARTIAL, STAGING, TRASH

MANIFEST = "backup.json"  # Written last: it marks the backup as whole.
SET_ASIDE = "set-aside-"
_LEFT_OUT = re.compile(
    "|".join(
        [
            r"store\.[^/]*|[^/]*\.(lock|sock|host|reserve|log|log\.old|new)",
            rf"{layout.DATABASE}|{layout.UNITS}|sites\.cache|lost\+found|{SET_ASIDE}.*",
            rf"{layout.COURIERS}|{layout.SCRIPTS}|{layout.OUTPUT}/.*\.part",
            rf"{layout.NODE_DIR}/(?!node\.(key|name)$).*",
            rf"{layout.SPOOL}/[^/]*/({DAMAGED}|{PARTIAL}|{STAGING}|{TRASH})/.*",
        ]
    )
)


class Manifest(msgspec.Struct, frozen=True):
    made_at: float


def back_up(directory: PoolDirectory, target: str) -> int:
    """Into an empty directory, which is left empty on any failure. Returns the size."""
    copier, made_at = Copier(lambda relative: not _LEFT_OUT.fullmatch(relative)), time.time()
    store = os.path.join(target, BACKUP_STORE)
    try:
        with no_removals(directory.path):
            copier.tree(directory.path, target, "tokens")  # Also now, since pilots' are deleted.
            with reading(directory.store) as source:
                copy_store(source, store)
            copier.tree(directory.path, target)
        with reading(store) as copied:
            if finding := next(bad_records(copied), ""):
                fix = f"qm check {directory.path} says more"
                raise RefusedError(f"the store is damaged: {finding}", fix=fix)
        write_durably(os.path.join(target, MANIFEST), msgspec.json.encode(Manifest(made_at)))
        sync(os.path.dirname(target))
    except BaseException:
        for entry in os.scandir(target):
            (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
        raise
    return copier.bytes + os.path.getsize(store)


def read_manifest(path: str) -> Manifest:
    try:
        raw = read_if_present(os.path.join(path, MANIFEST), 0, 1 << 20)
        return msgspec.json.decode(raw or b"", type=Manifest)
    except msgspec.DecodeError:
        cause = f"{path} is not a backup, or one that was broken off: it has no sound {MANIFEST}"
        raise InputError(cause, fix="name a directory that qm backup made") from None
