"""qm, started by root."""

import contextlib
import os
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from qyard.host.accounts import SERVICES
from tests.data import ROOT
from tests.live import callers
from tests.live.accounts import UIDS
from tests.live.rig import Lab, User, is_alive, until

QYARD_UID = SERVICES["qm"][1]
LISTEN = ("--listen", "127.0.0.1:0")


@pytest.fixture
def root(accounts):
    with contextlib.closing(User(accounts.directory(), accounts.as_root)) as user:
        yield user


def owners(path):
    return {each.lstat().st_uid for each in (path, *path.rglob("*"))}


def test_the_pool_and_its_manager_are_the_service_accounts(campus):
    campus.token("--user", "ada")
    qm = psutil.Process(campus.qm.pid)
    assert owners(campus.pool) == {*qm.uids(), *qm.gids()} == {QYARD_UID}
    status = Path(f"/proc/{qm.pid}/status").read_text()
    assert f"Groups:\t{QYARD_UID} \n" in status and f"CapPrm:\t{'0' * 16}\n" in status


def test_init_gives_away_only_a_new_directory_that_the_account_can_reach(root):
    for name in ("full", "prepared", "closed", "bobs"):
        (root.cwd / name).mkdir(0o700)
    (root.cwd / "full/passwd").touch()
    (root.cwd / "link").symlink_to("full")
    os.chown(root.cwd / "bobs", UIDS["bob"], -1)
    for name in ("full", "link", "bobs"):
        assert "is in use" in root.run("qm", "init", name, status=1).err
    assert "--user root" in root.run("qm", "init", "closed/pool", status=1).err
    assert "no account named nemo" in root.run("qm", "init", "x", "--user", "nemo", status=2).err
    assert owners(root.cwd / "full") == owners(root.cwd / "closed") == {0}

    (root.cwd / "prepared/qm.toml").write_text('listen = "127.0.0.1:0"\n')
    root.run("qm", "init", "prepared", "--user", "ada")
    assert owners(root.cwd / "prepared") == {UIDS["ada"]}
    assert "chown" in root.run("qm", "serve", "prepared", "--user", "root", status=1).err


def test_root_follows_no_link_that_the_account_has_left_in_the_pool(root):
    root.run("qm", "init", "pool", *LISTEN)
    pool, vault = root.cwd / "pool", root.cwd / "vault"
    vault.mkdir(0o700)
    (vault / "file").write_text("root's secret")
    shutil.rmtree(pool / "tokens")
    (pool / "tokens").symlink_to(vault)
    (pool / "qm.lock").symlink_to(vault / "file")
    assert "denied" in root.run("qm", "token", pool, "--user", "ada", status=1).err
    assert "denied" in root.run("qm", "serve", pool, status=1).err
    (pool / "qm.toml").unlink()
    (pool / "qm.toml").symlink_to(vault / "file")
    assert "denied" in root.run("qm", "serve", pool, status=2).err
    assert [path.read_text() for path in vault.iterdir()] == ["root's secret"]
    assert owners(vault) == {0}


def test_qm_works_from_an_installation_that_it_can_no_longer_read(accounts):
    (closed := accounts.directory()).chmod(0o700)
    shutil.copytree(ROOT / "src/qyard", closed / "qyard")
    prefix = [*accounts.as_root, "env", f"PYTHONPATH={closed}"]
    with contextlib.closing(Lab(accounts.directory(), prefix=prefix, drops_root=True)) as lab:
        assert str(closed) in lab.run(sys.executable, "-c", "import qyard; print(qyard)").out
        ada = callers.local(lab, "ada")
        requirements = 'regexp("a", "a") && formatTime(0) != "" && random(2) < 2'
        job = {"argv": ["true"], "cwd": "/", "requirements": requirements}
        ada.ok("submit", {"parts": [{"job": job}]})
        assert len(ada.ok("jobs", {"where": "Requirements"})["jobs"]) == 1
        assert "did you mean ids" in ada("why", {"idss": []})[1]["fix"]
        (lab.pool / "site.json").write_text("{}")
        lab.reload('cgroups = "site.json"')
        assert "lab" in lab.run("qm", "token", lab.pool, "list").out

        (checker,) = psutil.Process(lab.qm.pid).children()
        checker.send_signal(signal.SIGKILL)
        until(lambda: not is_alive(checker.pid))
        status, answer = callers.remote(lab)("login", {"user": "ada", "password": "x"})
        assert status == 409 and "cannot check passwords" in answer["cause"]
        ada.ok("whoami")


def test_a_pool_that_stays_roots_takes_neither_local_users_nor_passwords(accounts):
    with contextlib.closing(Lab(accounts.directory(), prefix=accounts.as_root)) as lab:
        assert "staying root" in lab.log("qm")
        with pytest.raises(PermissionError):
            callers.local(lab, "ada").connect()
        answer = callers.remote(lab)("login", {"user": "ada", "password": "x"})[1]
        assert "takes no passwords" in answer["cause"]
        lab.reload("[access]\nlocal_users = true")
        assert callers.local(lab, "ada").ok("whoami")["user"] == "ada"
