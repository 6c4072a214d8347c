"""qm backup, restore, move, check and salvage."""

import os
from collections.abc import Callable

from qyard.cli.program import Parser, counted, say
from qyard.cli.qm_access import require_access
from qyard.manager import stepping_down
from qyard.manager.care import backup, replacing
from qyard.manager.care.checking import Check
from qyard.manager.care.salvage import salvage as salvage_store
from qyard.manager.directory import PoolDirectory, checked_url
from qyard.model.errors import InputError, RefusedError
from qyard.model.units import format_size

MAX_FINDINGS_SHOWN = 100
_DATABASE_HELP = f"an empty PostgreSQL database, or the word {replacing.SQLITE}"


def _backup(parser: Parser, words: list[str]) -> None:
    parser.add_argument("target", metavar="BACKUP", help="a new or empty directory")
    arguments = parser.read(words)
    directory, target = PoolDirectory(arguments.directory), os.path.realpath(arguments.target)
    directory.require_made()
    if f"{target}/".startswith(os.path.join(os.path.realpath(directory.path), "")):
        raise InputError(f"{target} is inside the pool's directory", fix="choose another disk")
    if os.path.lexists(target) and os.listdir(target):
        raise RefusedError(f"{target} is not empty", fix="name a new directory")
    if keeper := stepping_down.keeper_of(directory.path):
        stepping_down.give_directory(target, keeper)
    _become_keeper(directory)
    os.makedirs(target, 0o700, exist_ok=True)
    os.chmod(target, 0o700)
    size = backup.back_up(directory, target)
    say(f"qm: {target} holds a backup of {format_size(size)}; it has the pool's keys")


def _restore(parser: Parser, words: list[str]) -> None:
    parser.add_argument("backup", metavar="BACKUP", help="a directory that qm backup made")
    parser.add_argument("--database", metavar="URL", help=_DATABASE_HELP)
    arguments = parser.read(words)
    directory, source = PoolDirectory(arguments.directory), os.path.abspath(arguments.backup)
    database = _database(arguments.database)
    if os.path.lexists(directory.file(backup.MANIFEST)):
        raise InputError(f"{directory.path} is a backup", fix="write qm restore DIR BACKUP")
    backup.read_manifest(source)
    is_new = not (os.path.lexists(directory.path) and os.listdir(directory.path))
    if is_new and (keeper := stepping_down.keeper_of(source)):
        stepping_down.give_directory(directory.path, keeper)
    _become_keeper(directory)
    next_id, aside = replacing.restore(directory, source, database)
    say(f"qm: restored {directory.path}; ids go on at {next_id}")
    if aside:
        say(f"qm: what it held before is in {aside}")
    say("qm: jobs that have run since the backup will run again; qs jobs lists them")


def _move(parser: Parser, words: list[str]) -> None:
    parser.add_argument("--database", metavar="URL", required=True, help=_DATABASE_HELP)
    arguments = parser.read(words)
    directory, database = PoolDirectory(arguments.directory), _database(arguments.database)
    _become_keeper(directory)
    directory.require_made()
    aside = replacing.move(directory, database or replacing.SQLITE)
    kind = "PostgreSQL" if directory.has_standby else "SQLite"
    say(f"qm: the store is now in {kind}; {aside} has the old one, or its URL")


def _check(parser: Parser, words: list[str]) -> None:
    directory = PoolDirectory(parser.read(words).directory)
    _become_keeper(directory)
    if not os.path.exists(directory.tls_path):
        directory.require_made()
    check, count = Check(directory), 0
    for count, finding in enumerate(check.findings(), 1):
        if count <= MAX_FINDINGS_SHOWN:
            print(finding, flush=True)
    if not count:
        looked_at = " and ".join(
            counted(check.counts[what], what) for what in ("submission", "file")
        )
        say(f"qm: {directory.path} is sound, with {looked_at}")
        return
    fix = "copy those files back from a backup, or submit their jobs again"
    if not check.is_store_sound:
        fix = f"stop qm, and run qm restore {directory.path} BACKUP or qm salvage {directory.path}"
    if os.path.exists(directory.file(backup.MANIFEST)):
        fix = "make another backup"
    raise RefusedError(f"{directory.path} has {counted(count, 'fault')}", fix=fix)


def _salvage(parser: Parser, words: list[str]) -> None:
    directory = PoolDirectory(parser.read(words).directory)
    _become_keeper(directory)
    directory.require_made()
    with replacing.stopped(directory):
        check = Check(directory)
        if all(check.findings()) and check.is_store_sound:
            raise RefusedError(f"the store of {directory.path} is sound, so it was left as it is")
        told = salvage_store(directory)
    say(f"qm: the new store has {counted(told.submissions, 'submission')}")
    if told.lost_commits:
        say(f"qm: up to {counted(told.lost_commits, 'commit')} at its end could not be read")
    if told.torn_tables:
        say(f"qm: rows were lost from {', '.join(sorted(told.torn_tables))}")
    if told.dropped:
        listed = ", ".join(map(str, sorted(told.dropped)[:MAX_FINDINGS_SHOWN]))
        say(f"qm: {counted(len(told.dropped), 'submission')} had to go as incomplete: {listed}")
    say(f"qm: jobs whose results were lost will run again; ids go on at {told.next_id}")
    if told.aside:
        say(f"qm: the damaged files are in {told.aside}")


def _database(given: str | None) -> str | None:
    if given in (None, replacing.SQLITE):
        return given
    return checked_url(given or "", "--database")


def _become_keeper(directory: PoolDirectory) -> None:
    stepping_down.step_down(stepping_down.keeper_of(directory.path))
    os.umask(0o077)
    if os.path.isdir(directory.path):
        require_access(directory, directory.path)


COMMANDS: dict[str, Callable[[Parser, list[str]], None]] = {
    "backup": _backup,
    "restore": _restore,
    "move": _move,
    "check": _check,
    "salvage": _salvage,
}
