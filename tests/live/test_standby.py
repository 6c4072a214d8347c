"""Pools on PostgreSQL, whose managers take over from each other."""

import contextlib
import os
import signal
import sys

import psutil
import pytest

from tests.data import ROOT
from tests.live.accounts import password
from tests.live.machines import Machine, need_systemd
from tests.live.rig import BIN, PIPE, Lab, User, is_alive, kill_and_wait, lines, pid_in, until
from tests.live.sites import EVERYONE
from tests.live.standby import Pair, Spread
from tests.live.test_systemd import end_daemons, stand_in
from tests.postgres import PASSWORD


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield lambda made: stack.enter_context(contextlib.closing(made))


@pytest.fixture
def pair(postgres, tmp_path, closing):
    database = postgres.new_database()
    made = closing(Pair(tmp_path, postgres.url(database), takeover_after="3s"))
    made.database = database
    return made.start_both()


class Work:
    """A job with files and long output, a client that waits for it, and a foreground job."""

    def __init__(self, pool, gate):
        self._pool, self._gate, self._starts = pool, gate, pool.cwd / "starts"
        (pool.cwd / "in").write_text("carried\n")
        script = f"echo job >> {self._starts}; {gate.wait}; cp in out; seq 20000"
        self._job = pool.sh(script, "--input", "in", "--output", "out")
        self._waiting = pool.start("qs", "wait", self._job)
        self._cat = pool.start("qs", "run", "--sandbox", "--", "cat", stdin=PIPE)
        self.echo()
        until(lambda: lines(self._starts))

    def echo(self):
        os.write(self._cat.stdin.fileno(), word := b"%s\n" % os.urandom(4).hex().encode())
        assert self._cat.stdout.readline() == word

    def finish(self):
        self.echo()
        self._gate.open()
        assert self._cat.communicate(b"", 120)[0] == b"" and self._cat.returncode == 0
        assert self._waiting.wait(120) == 0
        until(lambda: lines(self._pool.cwd / "out") == ["carried"])
        assert self._pool.qs("logs", self._job).out.split() == [str(n) for n in range(1, 20001)]
        assert lines(self._starts) == ["job"]


def test_work_carries_on_through_a_kill_a_pause_and_a_stop(pair, gate):
    pair.join("node")
    work = Work(pair, gate)

    first = until(pair.active)
    pair.managers[first].kill()
    queued = pair.submit("--", "true")  # It finds nobody at first.
    until(lambda: pair.active() == pair.other(first))
    pair.stand_by(first)

    paused, fork = until(pair.active), until(pair.fork)
    standing_by = pair.log(paused).count("standing by")
    for pid in (pair.managers[paused].pid, fork.pid):
        os.kill(pid, signal.SIGSTOP)
    until(lambda: pair.active() == pair.other(paused))
    until(lambda: not is_alive(fork.pid))  # It is not there to wake.
    pair.managers[paused].send_signal(signal.SIGCONT)
    until(lambda: pair.log(paused).count("standing by") > standing_by or pair.active() == paused)
    work.echo()

    stopped = until(pair.active)
    pair.managers[stopped].terminate()
    assert pair.managers[stopped].wait(60) == 0
    work.finish()
    pair.qs("wait", queued)
    assert until(pair.active) == pair.other(stopped)

    for path in (one for one in pair.root.rglob("*") if one.is_file()):
        if PASSWORD[:6].encode() in path.read_bytes():
            assert (path.name, path.stat().st_mode & 0o777) == ("database.url", 0o600)


def test_a_crash_of_the_database_loses_nothing(pair, postgres, gate):
    pair.join("node")
    work, fork = Work(pair, gate), until(pair.fork)
    postgres.crash()
    try:
        late = pair.start("qs", "submit", "--wait", "--", "true")
        until(lambda: not is_alive(fork.pid))  # It cannot know that nobody has taken over.
    finally:
        postgres.start()
    work.finish()
    late.communicate(timeout=120)
    assert late.returncode == 0 and len(pair.jobs("--all")) == 3
    assert [qm.poll() for qm in pair.managers.values()] == [None, None]


def test_a_manager_whose_clock_stood_still_gives_way_when_it_sees_its_successor(pair, postgres):
    fork, successor = until(pair.fork), "holder = 'elsewhere 1 x', trust_ms = 3600000"
    postgres.sql(f"UPDATE seat SET epoch = epoch + 9, {successor}", pair.database)
    until(lambda: all("standing by for the qm on elsewhere" in pair.log(name) for name in "ab"))
    assert not is_alive(fork.pid)
    postgres.sql("UPDATE seat SET format = format + 1", pair.database)
    for name, qm in pair.managers.items():
        assert qm.wait(60) != 0 and "upgrade qyard" in pair.log(name)


def test_a_site_follows_its_upstream_to_the_standby(pair, gate, closing):
    site = closing(Lab(pair.root / "site"))
    site.join("far")
    site.reload(f'[upstream]\ntoken = "{pair.token("--site", "site")}"\n{EVERYONE}')
    starts = pair.cwd / "starts"
    job = pair.sh(f"echo job >> {starts}; {gate.wait}", "--sandbox")
    until(lambda: lines(starts))
    pair.managers[until(pair.active)].kill()
    gate.open()
    pair.qs("wait", job)
    assert lines(starts) == ["job"]


def test_a_host_that_falls_silent_closes_no_connection_and_is_replaced(
    postgres, network, tmp_path, gate, closing
):
    pair = closing(Spread(tmp_path, postgres, network, takeover_after="3s"))
    pair.start_both().join("node", prefix=pair.worker.named("worker"))
    pair.desk.drop(f"ip saddr {pair.worker.address}")  # So the foreground job is relayed.
    work = Work(pair, gate)

    standing_by = pair.log(cut := until(pair.active)).count("standing by")
    pair.set_link(cut, "down")
    work.finish()
    assert until(pair.active) == pair.other(cut)
    pair.set_link(cut, "up")
    until(lambda: pair.log(cut).count("standing by") > standing_by or pair.active() == cut)
    pair.run("qm", "drain", pair.pool, "node", prefix=pair.at(cut))


def test_enabled_on_two_hosts_it_leaves_root_and_a_login_follows_it(postgres, accounts, closing):
    need_systemd()
    head = closing(Machine(accounts, "head"))
    spare, tools = closing(Machine(accounts, "spare", head)), accounts.directory()
    stand_in(tools, "systemctl", f'exec {sys.executable} {ROOT}/tests/live/systemctl.py "$@"')
    env = {"PATH": f"{tools}:{BIN}:{os.environ['PATH']}", "QYARD_CONFIG_DIR": ""}
    admin, pool = closing(User(accounts.directory(), head.as_root, **env)), tools / "pool"
    ada = closing(accounts.user("ada", **env))
    ada.prefix = head.as_user("ada")
    url, place = postgres.url(postgres.new_database()), ("--listen", "127.0.0.1:9717")
    admin.run("qm", "init", pool, "--database", url, "--user", "nobody", *place)
    try:
        for machine in (head, spare):
            admin.run("qm", "enable", pool, prefix=machine.as_root)
        ada.qs("login", stdin=password("ada").encode())
        for _ in range(2):  # Its parent frees the seat at once, and lets the other go first.
            fork = psutil.Process(pid_in(pool / "qm.lock"))
            assert fork.username() == fork.parent().username() == "nobody"
            kill_and_wait(fork.pid)
            assert ada.jobs() == []
        ada.qs("login", stdin=password("ada").encode())
    finally:
        end_daemons(admin)


def test_init_names_what_is_wrong_and_can_be_tried_again(postgres, newcomer):
    pool, url = newcomer.cwd / "pool", postgres.url(postgres.new_database())
    init = ("qm", "init", pool, *(("--user", "root") if os.geteuid() == 0 else ()), "--database")
    for wrong, cause in [
        (url.replace("postgresql", "mysql"), "not the URL of a PostgreSQL database"),
        (url + "x", "does not exist"),
    ]:
        error = newcomer.run(*init, wrong, status=None).err
        assert cause in error and PASSWORD[:6] not in error
    newcomer.run(*init, url)
    assert not (pool / "store.sqlite").exists()
