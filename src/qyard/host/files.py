"""Files that are whole or absent after a crash."""

import os


def write_durably(path: str, data: bytes) -> None:
    """Replaces the file in one step. Only its owner can read it."""
    scratch = f"{path}.{os.getpid()}.new"
    descriptor = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        move_durably(scratch, path)
    except OSError as error:
        remove_if_present(scratch)
        error.filename = error.filename or path
        raise


def replace_whole(path: str, data: bytes, umask: int) -> None:
    """The same for a user's file. What is not a plain one, such as /dev/null, is left alone."""
    path = os.path.realpath(path)
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        return
    scratch = f"{path}.{os.urandom(4).hex()}.new"
    with open(scratch, "xb") as file:
        try:
            os.fchmod(file.fileno(), 0o666 & ~umask)
            file.write(data)
            file.flush()
            move_durably(scratch, path)
        finally:
            remove_if_present(scratch)


def move_durably(source: str, target: str) -> None:
    sync(source)
    os.replace(source, target)
    sync(os.path.dirname(target) or ".")


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_if_present(path: str, offset: int = 0, limit: int = -1) -> bytes | None:
    try:
        with open(path, "rb") as file:
            if offset:
                file.seek(offset)
            return file.read(limit)
    except (FileNotFoundError, NotADirectoryError):
        return None


def remove_if_present(path: str) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.unlink(path)
    except FileNotFoundError:
        pass
