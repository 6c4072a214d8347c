"""What is in a directory that travels with a job: each name, and its kind."""

import os
from collections.abc import Iterator, Sequence

from qyard.model import paths
from qyard.model.errors import InputError


def walk(top: str) -> Iterator[tuple[str, str]]:
    """A link stays one if it works in a copy of the tree, or nowhere. Others are followed."""
    real_top, todo = os.path.realpath(top) + "/", [("", frozenset([os.path.realpath(top)]))]
    while todo:
        directory, above = todo.pop()
        with os.scandir(os.path.join(top, directory)) as listing:
            found = sorted(listing, key=lambda entry: entry.name)
        for entry in found:
            inner = os.path.join(directory, entry.name)
            if entry.is_symlink():
                aim = paths.plain(os.path.join(directory, os.readlink(entry.path)))
                is_local = (os.path.realpath(entry.path) + "/").startswith(real_top)
                if (is_local and (not aim or paths.is_inside(aim))) or not os.path.exists(
                    entry.path
                ):
                    yield inner, "link"
                    continue
            if entry.is_dir():
                if (real := os.path.realpath(entry.path)) in above:
                    raise InputError(f"the link {entry.path} leads in a circle")
                todo.append((inner, above | {real}))
                yield inner, "dir"
            elif entry.is_file():
                yield inner, "file"


def listed(top: str, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    directories: set[str] = set()
    for name in names:
        path = os.path.join(top, name)
        unseen = (parent for parent in parents(name) if parent not in directories)
        if any(os.path.islink(os.path.join(top, parent)) for parent in unseen):
            continue  # git still lists what was in a directory that a link has replaced.
        if os.path.islink(path) or os.path.isfile(path):
            for parent in reversed([*parents(name)]):
                if parent not in directories:
                    directories.add(parent)
                    yield parent, "dir"
            yield name, "link" if os.path.islink(path) else "file"


def parents(name: str) -> Iterator[str]:
    while name := os.path.dirname(name):
        yield name
