"""qs jobs shows every submission once, however many pages that takes."""

from qyard.manager.queue.listings import SUBMISSIONS_PER_PAGE
from tests.live import callers

NAMED = {
    "plain": {"name": "plain"},
    "007": {"name": "007"},
    "own": {"name": "plain", "attrs": {"JobBatchName": '"own"'}},
    "echo 'a b' '{}'": {"argv": ["echo", "a b", ["", "proc", ""]]},
}


def test_each_has_its_row_with_its_own_counts_and_name(lab):
    ada, count = callers.holding(lab, lab.token("--user", "ada")), SUBMISSIONS_PER_PAGE + 2
    names, expected = list(NAMED), []
    with ada.connect() as sock:
        for number in range(count):
            name, size = names[number % len(names)], 1 + number % 7
            job = {"argv": ["true"], "cwd": "/", "hold": True} | NAMED[name]
            ada.ask(sock, "submit", {"parts": [{"job": job, "repeat": size}]})
            expected.append(f"{number + 1} ada {size} - - - - {size} - - - {name}")
    lab.qs("cancel", "2")
    live, everything = (
        [" ".join(line.split()) for line in lab.qs("jobs", *more).out.splitlines()[1:]]
        for more in ([], ["--all"])
    )
    assert live == [expected[0], *expected[2:]]
    assert everything[2:] == live[1:] and everything[1].startswith("2 ada 2 - - - - - - - 2 ")
