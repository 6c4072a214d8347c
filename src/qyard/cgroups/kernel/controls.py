"""The kernel's small text files, and the directories that are groups."""

import contextlib
import os
from collections.abc import Iterable


def read(path: str) -> str:
    """Empty if the file cannot be read: which files exist depends on the kernel."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            parts = []
            while part := os.read(descriptor, 16_384):
                parts.append(part)
            return os.fsdecode(b"".join(parts)).strip()
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def read_number(path: str) -> int | None:
    text = read(path)
    return int(text) if text.isdigit() else None


def read_table(path: str) -> dict[str, int]:
    rows = (line.split() for line in read(path).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror} (writing {value})", path) from None
    finally:
        os.close(descriptor)


def write_if_present(path: str, value: object) -> bool:
    try:
        write(path, value)
    except FileNotFoundError:
        return False
    return True


def make_group(path: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(path)
    os.chmod(path, 0o755)  # Whatever the umask, a job's owner must be able to read its counters.


def subgroups(path: str) -> list[str]:
    try:
        with os.scandir(path) as entries:
            return [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def members(group: str) -> set[int]:
    """Processes of other PID namespaces are listed as 0, and left out."""
    return set(map(int, read(f"{group}/cgroup.procs").split())) - {0}


def parse_list(text: str) -> list[int]:
    """Reads "0-2,8"."""
    spans = (span.partition("-") for span in text.split(",") if span)
    return [each for first, _, last in spans for each in range(int(first), int(last or first) + 1)]


def format_list(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))
