"""What the source must avoid, though this Python may not mind."""

import re

from tests.data import ROOT


def test_no_pattern_repeats_a_group_possessively():
    """Debian 12's Python 3.11.2 mismatches those. An atomic group around the repeat is the same."""
    sources = [path for path in (ROOT / "src").rglob("*.py") if path.name != "pcre.py"]
    assert sources
    assert not [path for path in sources if re.search(r"(?<![\\(])\)[*+?]\+", path.read_text())]
