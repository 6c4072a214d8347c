"""The names that files have in a sandbox, and where outputs go from there."""

import posixpath
from collections.abc import Iterator

MAX_PATH_CHARS = 4_000
_WILDCARDS = frozenset("*?[")


def is_inside(path: str) -> bool:
    """Whether it is a relative path in its plainest form, which cannot lead upward."""
    is_plain = not {"", ".", ".."} & set(path.split("/"))
    return is_plain and "\0" not in path and len(path) <= MAX_PATH_CHARS


def plain(path: str) -> str:
    """Without `./` and the like. The directory itself is the empty path."""
    return "" if (normal := posixpath.normpath(path)) == "." else normal


def is_url(text: str) -> bool:
    scheme, found, _ = text.partition("://")
    return bool(found) and scheme.replace("+", "").isalnum()


def is_pattern(text: str) -> bool:
    return not _WILDCARDS.isdisjoint(text)


def name_after_transfer(path: str, *, keep_paths: bool) -> str:
    """HTCondor's rule. The empty name, for `dir/`, means the contents and not the directory."""
    if keep_paths and is_inside(plain(path)):
        return plain(path)
    return "" if path.endswith("/") else posixpath.basename(plain(path))


def below(path: str, directory: str) -> str | None:
    """What is left of the path within the directory, or None if it is not there."""
    if path == directory or not directory:
        return path.removeprefix(directory)
    return path[len(directory) + 1 :] if path.startswith(directory + "/") else None


def splits(path: str) -> Iterator[tuple[str, str]]:
    """The path and each directory above it, up to the empty one, with what is left below that."""
    words = path.split("/") if path else []
    for count in range(len(words), -1, -1):
        yield "/".join(words[:count]), "/".join(words[count:])
