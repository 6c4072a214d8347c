"""The files of a git work tree: tracked or not, but not ignored."""

import os

from qyard.model.errors import InputError
from qyard.model.paths import plain


def work_tree(cwd: str) -> tuple[str, str, list[str]]:
    """Its top, the place of `cwd` within it, and its files."""
    top = _git(cwd, "rev-parse", "--show-toplevel").removesuffix("\n")
    return top, plain(os.path.relpath(os.path.realpath(cwd), os.path.realpath(top))), _files(top)


def _files(top: str) -> list[str]:
    names: list[str] = []
    listed = _git(top, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in sorted({plain(name) for name in listed.split("\0")} - {""}):
        path = os.path.join(top, name)
        if os.path.exists(os.path.join(path, ".git")) and not os.path.islink(path):  # A submodule.
            names += (f"{name}/{inner}" for inner in _files(path))
        else:
            names.append(name)
    return names


def _git(directory: str, *words: str) -> str:
    import subprocess

    try:
        done = subprocess.run(["git", "-C", directory, *words], capture_output=True, check=False)
    except OSError as error:
        raise InputError(f"--snapshot cannot run git: {error.strerror}") from None
    if done.returncode:
        cause = os.fsdecode(done.stderr).strip().removeprefix("fatal: ")
        raise InputError(
            f"--snapshot needs a git work tree: {cause}", fix="name the files with --input"
        )
    return os.fsdecode(done.stdout)
