"""The hosts that share a user's state directory, as a cluster's login nodes do.

Each leaves its name there when it submits. Whoever can read the random word beside those names
sees the same files as they do, and not merely the same path.
"""

import os

from qyard.host.files import read_if_present

MAX_HOSTS = 100
_HOSTS, _WITNESS = "hosts", ".witness"


def sign_in(home: str) -> None:
    """Where the home is missing or full, no pilot takes this host's files for its own."""
    for name in (_HOSTS, os.path.join(_HOSTS, os.uname().nodename.replace("/", "_"))):
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.mkdir(os.path.join(home, name), 0o700)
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
    try:
        names = os.listdir(os.path.join(home, _HOSTS))
    except OSError:
        return []
    return sorted(name for name in names if not name.startswith("."))[:MAX_HOSTS]
