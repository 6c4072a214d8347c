"""qs login against real pam_unix, through the root qe of a qm that has dropped root."""

import contextlib
import json
import os
import pty
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from qyard.manager.doors.logins import (
    FAILURES_PER_ACCOUNT,
    FAILURES_PER_SOURCE,
    MAX_TOKENS_PER_USER,
)
from tests.live import callers
from tests.live.accounts import password
from tests.live.rig import until


@pytest.fixture
def ada(campus):
    with contextlib.closing(campus.accounts.user("ada")) as user:
        yield user


def pin(campus):
    return campus.run("qm", "address", campus.pool).out.strip()


def typed(name):
    return f"{password(name)}\n".encode()


def attempts(campus, source, pairs):
    caller = callers.remote(campus, source=source)
    with ThreadPoolExecutor(len(pairs)) as threads:
        bodies = [{"user": name, "password": word} for name, word in pairs]
        return list(threads.map(lambda body: caller("login", body), bodies))


def test_a_password_buys_a_token_that_logout_takes_back(campus, ada):
    assert "as ada until" in ada.qs("login", pin(campus), stdin=typed("ada")).err
    assert ada.qs("run", "--", "id", "-un").out == "ada\n"
    (token,) = (ada.home / "logins").iterdir()
    assert token.stat().st_mode & 0o777 == 0o600
    copy = callers.holding(campus, token)
    assert copy.ok("whoami") == {"user": "ada", "admin": False}
    ada.qs("logout")
    assert "revoked" in copy("whoami")[1]["cause"] and not token.exists()
    secret = password("ada").encode()
    assert not [p for p in campus.root.rglob("*") if p.is_file() and secret in p.read_bytes()]


@pytest.mark.parametrize("damaged", ["default-pool", "logins/*"])
def test_a_damaged_login_gives_way_to_a_new_one(campus, ada, damaged):
    ada.qs("login", pin(campus), stdin=typed("ada"))
    next(ada.home.glob(damaged)).write_bytes(b"\xff\x00")
    assert "qm token" not in ada.qs("login", pin(campus).partition("#")[0], status=None).err
    ada.qs("logout")
    ada.qs("login", pin(campus), stdin=typed("ada"))
    assert ada.qs("whoami").out.startswith("ada in the pool at 127.0.0.1")


def test_a_login_says_when_the_environment_overrules_it(campus, ada):
    said = ada.qs("login", pin(campus), stdin=typed("ada"), env={"QYARD_POOL": "personal"}).err
    assert "QYARD_POOL still names personal" in said


def test_a_user_who_wants_the_pools_keys_is_sent_to_root(campus, ada):
    for words in (("address", campus.pool), ("token", campus.pool, "list")):
        assert "only root and the owner" in ada.run("qm", *words, status=1).err


def test_only_the_newest_logins_are_kept(campus):
    caller, body = callers.remote(campus), {"user": "bob", "password": password("bob")}
    oldest = caller.ok("login", body)
    grant = {"kind": "user", "name": "bob", "from_login": True}
    for number in range(MAX_TOKENS_PER_USER - 1):
        path = campus.pool / f"tokens/{number:016x}.json"
        path.write_text(json.dumps(grant | {"expires_at": oldest["expires_at"] + 1}))
        os.chown(path, campus.pool.stat().st_uid, -1)
    assert callers.remote(campus, oldest["token"])("whoami")[0] == 200
    assert callers.remote(campus, caller.ok("login", body)["token"])("whoami")[0] == 200
    assert callers.remote(campus, oldest["token"])("whoami")[0] == 401
    for path in campus.pool.glob(f"tokens/{'0' * 14}*"):
        path.unlink()


def test_logout_leaves_a_token_that_the_admin_made(campus, ada):
    token = campus.token("--user", "ada")
    ada.qs("login", "--token", "-", stdin=token.read_bytes())
    ada.qs("logout")
    assert callers.holding(campus, token)("whoami")[0] == 200


def test_every_refusal_looks_the_same(campus):
    pairs = [
        ("ada", password("bob")),
        ("stranger", "anything"),
        ("expired", password("expired")),
        ("passwordless", ""),
        ("passwordless", "anything"),
        ("root", password("root")),
        ("bob\0", password("bob")),
        ("bob", password("bob") + "\0x"),
    ]
    first, *others = attempts(campus, "127.0.0.2", pairs)
    assert first[0] == 401 and others == [first] * len(others)
    log = campus.log("qm")
    assert "as expired from 127.0.0.2: User account has expired" in log and "stranger" not in log


def test_attempts_are_limited_by_account_known_or_not_and_by_source(own_campus):
    campus = own_campus
    names = ["cyd", "CYD"] * FAILURES_PER_ACCOUNT + ["nemo"] * 2 * FAILURES_PER_ACCOUNT
    statuses = [s for s, _ in attempts(campus, "127.0.0.3", [(name, "guess") for name in names])]
    for half in (statuses[: len(names) // 2], statuses[len(names) // 2 :]):
        assert sorted(half) == [401] * FAILURES_PER_ACCOUNT + [429] * FAILURES_PER_ACCOUNT
    ((status, answer),) = attempts(campus, "127.0.0.4", [("cyd", password("cyd"))])
    assert status == 429 and "try again in" in answer["fix"]

    left = FAILURES_PER_SOURCE - 2 * FAILURES_PER_ACCOUNT
    spray = attempts(campus, "127.0.0.3", [(f"user{n}", "guess") for n in range(left + 3)])
    assert sorted(status for status, _ in spray) == [401] * left + [429] * 3
    assert attempts(campus, "127.0.0.3", [("bob", password("bob"))])[0][0] == 429
    assert attempts(campus, "127.0.0.4", [("bob", password("bob"))])[0][0] == 200


def test_a_password_goes_only_to_a_pinned_certificate(campus, ada):
    address, _, _ = (right := pin(campus)).partition("#")
    before = campus.log("qm").count("login"), campus.log("qm").count("logged in")
    assert right in ada.qs("login", address, stdin=typed("ada"), status=1).err
    wrong = ada.qs("login", f"{address}#{'0' * 64}", stdin=typed("ada"), status=1)
    assert "is not the pool" in wrong.err
    assert "64 hexadecimal" in ada.qs("login", right[:-1], status=2).err
    body = {"user": "ada", "password": password("ada")}
    assert "only over TLS" in callers.local(campus, "ada")("login", body)[1]["cause"]
    assert (campus.log("qm").count("login"), campus.log("qm").count("logged in")) == before


def test_at_a_terminal_the_certificate_is_confirmed_and_the_password_is_not_shown(campus, ada):
    address, _, fingerprint = pin(campus).partition("#")
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    login = ada.start("qs", "login", address, start_new_session=True, **streams)
    os.close(theirs)
    shown = b""
    with open(ours, "r+b", buffering=0) as terminal:
        for prompt, answer in ((b"[yes/no]", b"yes\n"), (b"Password", typed("ada")), (b"now", b"")):
            while prompt not in shown[shown.rfind(b"[yes/no]") :]:
                shown += terminal.read(1000)
            terminal.write(answer)
        assert login.wait(60) == 0
    assert fingerprint.encode() in shown and password("ada").encode() not in shown


def test_a_hosts_own_file_names_and_pins_the_pool(campus, ada):
    (folder := campus.accounts.directory()).joinpath("pool").write_text(
        f"\ufeff# The lab's\r\n\r\n{pin(campus)} \r\n"
    )
    ada.env["QYARD_CONFIG_DIR"] = str(folder)
    assert "qs login" in ada.qs("jobs", status=1).err
    ada.qs("login", "--user", "bob", stdin=f"{password('bob')}\r\n".encode())
    assert json.loads(ada.qs("whoami", "--json").out)["user"] == "bob"


def test_the_admin_can_turn_passwords_off_or_ban_an_account(campus):
    pair = [("bob", password("bob"))]
    try:
        campus.reload("[access]\npasswords = false")
        assert "takes no passwords" in attempts(campus, "127.0.0.1", pair)[0][1]["cause"]
        campus.reload('[access]\nbanned = ["bob"]')
        assert "banned" in attempts(campus, "127.0.0.1", pair)[0][1]["cause"]
    finally:
        campus.reload()


def test_only_the_checker_is_root_and_it_has_no_socket_but_its_line(campus):
    qm = psutil.Process(campus.qm.pid)
    (checker,) = until(qm.children)
    assert 0 not in (*qm.uids(), *qm.gids()) and checker.uids() == (0, 0, 0)
    assert [(c.family.name, c.laddr) for c in checker.net_connections("all")] == [("AF_UNIX", "")]
