"""The hosts that share a user's state directory, as a cluster's login nodes do.

Each leaves its name there when it submits. Whoever can read the random word beside those names
sees the same files as they do, and not merely the same path.
"""

import os

from qyard.host.files import read_if_present

MAX_HOSTS = 500
_HOSTS, _WITNESS = "hosts", ".witness"


def sign_in(home: str) -> None:
    """Where the home is missing or full, no pilot takes this host's files for its own."""
    path = os.path.join(home, _HOSTS, os.uname().nodename.replace("/", "_"))
    try:
        if os.path.isdir(path):
            os.utime(path)
        elif os.path.isdir(home):
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            os.mkdir(path, 0o700)
    except OSError:
        pass


def witness(home: str) -> str:
    """The word, which the first caller makes."""
    os.makedirs(home, 0o700, exist_ok=True)
    sign_in(home)
    if not os.path.exists(path := os.path.join(home, _HOSTS, _WITNESS)):
        with open(draft := f"{path}.{(word := os.urandom(16).hex())}", "x") as file:
            file.write(word)
        try:
            os.link(draft, path)  # Unlike a rename, it leaves the first of two callers' words.
        except FileExistsError:
            pass
        except OSError:
            os.rename(draft, path)
        if os.path.exists(draft):
            os.unlink(draft)
    return (read_if_present(path) or b"").decode(errors="replace")


def shows(home: str, word: str) -> bool:
    try:
        return bool(word) and read_if_present(os.path.join(home, _HOSTS, _WITNESS)) == word.encode()
    except OSError:
        return False


def hosts(home: str) -> list[str]:
    """The latest to have submitted. Where jobs submit jobs, every compute node is among them."""
    try:
        with os.scandir(os.path.join(home, _HOSTS)) as entries:
            found = [entry for entry in entries if not entry.name.startswith(".")]
        if len(found) > MAX_HOSTS:
            found.sort(key=lambda entry: -entry.stat().st_mtime)
    except OSError:
        return []
    return sorted(entry.name for entry in found[:MAX_HOSTS])
