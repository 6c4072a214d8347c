"""Real pam_unix, on scratch account files."""

import json
import sys

from tests.live.accounts import GROUP, password


def ask(accounts, *calls, prelude=""):
    script = f"from qyard.agent.pam import *\n{prelude}\nimport json\n"
    script += f"print(json.dumps([{', '.join(calls)}]))"
    return json.loads(accounts.run(sys.executable, "-c", script))


def test_only_a_live_account_passes(accounts):
    names = ("ada", "expired", "stranger", "ada\0x", "")
    live, expired, *others = ask(accounts, *(f"check_account({name!r})" for name in names))
    assert live == ""
    assert "expired" in expired
    assert all(others)


def test_only_the_right_password_of_a_live_account_passes(accounts):
    pairs = [
        ("ada", password("ada")),
        ("ada", password("bob")),
        ("ada", password("ada") + "\0x"),
        ("ada", ""),
        ("expired", password("expired")),
        ("passwordless", ""),
        ("passwordless", "anything"),
    ]
    right, *wrong = ask(accounts, *(f"check_password(*{pair!r}, '127.0.0.1')" for pair in pairs))
    assert right == ""
    assert all(wrong), wrong


def test_a_service_of_its_own_comes_first(accounts):
    own = accounts.etc / "pam.d/qyard"
    own.write_text(f"account required pam_succeed_if.so quiet user ingroup {GROUP}\n")
    try:
        member, other = ask(accounts, "check_account('ada')", "check_account('bob')")
    finally:
        own.unlink()
    assert (member, bool(other)) == ("", True)


def test_a_host_without_libpam_says_so(accounts):
    prelude = "import ctypes.util; ctypes.util.find_library = lambda name: None"
    assert "no libpam" in ask(accounts, "check_account('ada')", prelude=prelude)[0]


def test_the_accounts_can_run_qyard(accounts):
    ada = accounts.user("ada")
    assert ada.run("id", "-Gn").out.split() == ["ada", GROUP]
    assert ada.run("pwd").out.strip() == str(ada.cwd)
    assert "usage" in ada.qs("--help").out
