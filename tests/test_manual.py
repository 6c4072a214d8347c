"""The manual hangs together, and its settings load. tests/live/test_manual.py runs its commands."""

import re

import pytest

from qyard.grid.batch_systems import BatchSystem
from qyard.host.config_file import read_config
from qyard.manager.settings import ManagerSettings
from qyard.node.settings import NodeSettings
from tests.data import ROOT
from tests.manual import PAGES, examples, fits, prose


def links(page):
    text = re.sub(r"`[^`\n]*`", "code", prose(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", text) if "://" not in link]


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    def is_broken(link):
        name, _, anchor = link.partition("#")
        target = ((ROOT / page).parent / name).resolve() if name else ROOT / page
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert [*filter(is_broken, links(page))] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {link.partition("#")[0] for link in links("README.md")}


@pytest.mark.parametrize("one", examples("toml"), ids=str)
def test_settings_are_read_as_printed(one, tmp_path):
    kind = {"docs/nodes.md": NodeSettings, "docs/pilots.md": BatchSystem}.get(
        one.page, ManagerSettings
    )
    (path := tmp_path / "settings.toml").write_text(one.text)
    assert isinstance(read_config(str(path), kind), kind)


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("a\n", "a\n", True),
        ("a\n", "a\nb\n", False),
        ("", "a\n", False),
        ("a.c\n", "abc\n", False),
        ("in ...\nb\n", "in /home\nb\n", True),
        ("in ...\n", "in /home\nb\n", False),
        ("a\n...\nd\n", "a\nb\nc\nd\n", True),
        ("a\n...\nd\n", "a\nb\n", False),
    ],
)
def test_only_dots_stand_for_other_text(shown, printed, expected):
    assert fits(shown, printed) is expected
