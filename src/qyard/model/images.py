"""How a job names its container image: by a path, or by a reference that Apptainer fetches."""

import re

_REFERENCE = re.compile(r"[a-z][a-z0-9+-]*://")
_FILE = "file://"


def is_reference(image: str) -> bool:
    return bool(_REFERENCE.match(image))


def may_travel(image: str) -> bool:
    """Whether a sandbox takes it along, if it is a file. CVMFS is there to be on every node."""
    return not (is_reference(image) or image.startswith("/cvmfs/"))


def local_path(image: str) -> str | None:
    if image.startswith(_FILE):
        return image.removeprefix(_FILE)
    return None if is_reference(image) else image
