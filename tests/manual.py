"""The README and the manual, as the tests read them."""

import re
from typing import NamedTuple

from tests.data import ROOT

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Example(NamedTuple):
    page: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page}: {self.text.splitlines()[0][:50]}"


def examples(*languages, pages=PAGES):
    fences = ((page, _FENCE.findall((ROOT / page).read_text())) for page in pages)
    return [Example(page, *one) for page, found in fences for one in found if one[0] in languages]


def prose(page):
    return _FENCE.sub("", (ROOT / page).read_text())


def exchanges(transcript):
    """Each command, with what it prints."""
    return [tuple(one.split("\n", 1)) for one in re.split(r"(?m)^\$ ", transcript)[1:]]


def fits(shown, printed):
    """A line of three dots stands for any lines, and three dots in a line for any text."""
    lines = (".*".join(map(re.escape, line.split("..."))) for line in shown.splitlines())
    pattern = "".join(r"(?:.*\n)*" if line == ".*" else f"{line}\n" for line in lines)
    return bool(re.fullmatch(pattern, printed))
