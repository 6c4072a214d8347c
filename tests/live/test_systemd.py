"""The lab's page as it is printed, and the personal pool under a real systemd."""

import contextlib
import json
import os
import re
import shlex
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from tests.data import ROOT, need
from tests.live.accounts import UIDS, password
from tests.live.machines import Machine, need_systemd
from tests.live.rig import BIN, Gate, User, is_alive, kill_and_wait, until

HOSTS = ("head", "n1", "n2", "n3", "n4")


def stand_in(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def end_daemons(user):
    """In the order of a shutdown. Each qe leaves with its qd or its qm."""
    for module in ("qyard.cli.qd", "qyard.cli.qm"):
        pids = []
        for process in user.leftovers():
            with contextlib.suppress(psutil.Error):
                if module in process.cmdline():
                    process.terminate()
                    pids.append(process.pid)
        until(lambda pids=pids: not any(map(is_alive, pids)))


@pytest.fixture
def stack():
    need_systemd()
    with contextlib.ExitStack() as made:
        yield made


def test_ten_commands_make_a_lab_of_five(accounts, stack):
    page = (ROOT / "docs/lab.md").read_text()
    as_root, as_user = (b.splitlines() for b in re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    assert len(as_root) + len(as_user) == 10
    machines = {}
    for name in HOSTS:
        machine = Machine(accounts, name, machines.get("head"))
        machines[name] = stack.enter_context(contextlib.closing(machine))
    tools = accounts.directory()
    cases = "".join(f'{n}) exec {shlex.join(m.as_root)} sh -c "$*";; ' for n, m in machines.items())
    stand_in(tools, "ssh", f"host=$1; shift; case $host in {cases}esac; exit 255")
    stand_in(tools, "systemctl", f'exec {sys.executable} {ROOT}/tests/live/systemctl.py "$@"')
    env = {"PATH": f"{tools}:{BIN}:{os.environ['PATH']}", "QYARD_CONFIG_DIR": ""}

    admin = User(accounts.directory(), machines["head"].as_root, **env)
    admin.env["HOME"] = str(admin.cwd)
    stack.enter_context(contextlib.closing(admin))
    stack.callback(end_daemons, admin)
    script = "\n".join(line for line in as_root if "make -sC" not in line)
    listed = admin.run("sh", "-ec", f"umask 077\n{script}", timeout_s=300).out
    assert [row.split()[0] for row in listed.splitlines()[1:]] == list(HOSTS)

    for name, commands in (("n2", as_user), ("head", as_user[1:])):
        ada = stack.enter_context(contextlib.closing(accounts.user("ada", **env)))
        ada.prefix = machines[name].as_user("ada")
        said = ada.run("sh", "-ec", "\n".join(commands), stdin=f"{password('ada')}\n".encode())
        assert said.out.startswith(f"uid={UIDS['ada']}(ada)")
    assert [(ad["Owner"], ad["LastRemoteHost"]) for ad in admin.jobs("--all")] == [
        ("ada", "n4")
    ] * 2

    units = [f"qyard-{program}.service" for program in ("qd", "qe", "qm")]
    folder = machines["head"].etc / "systemd/system"
    assert sorted(os.listdir(folder / "multi-user.target.wants")) == units
    assert "\nDelegate=yes\n" in (folder / units[1]).read_text()
    verified = admin.run("systemd-analyze", "verify", "--man=no", *units)
    assert "qyard" not in verified.out + verified.err
    for machine in machines.values():
        assert (
            "Traceback" not in admin.run("sh", "-c", "cat /run/*.log", prefix=machine.as_root).out
        )


@contextlib.contextmanager
def delegated_groups(name):
    """Where systemd keeps track of processes, beneath this process's own groups."""
    own = dict(row.split(":", 2)[1:] for row in Path("/proc/self/cgroup").read_text().splitlines())
    top = Path("/sys/fs/cgroup")
    places = (
        {"": top}
        if (top / "cgroup.procs").exists()
        else {"": top / "unified", "name=systemd": top / "systemd"}
    )
    homes = [
        Path(f"{place}{own[key]}") for key, place in places.items() if key in own and place.exists()
    ]
    need(homes and all(os.access(home, os.W_OK) for home in homes), "cgroups for systemd --user")
    groups = [home / f"qyard-test-{uuid.uuid4().hex}" for home in homes]
    try:
        for group in groups:
            group.mkdir()
            for path in (group, *group.iterdir()):
                os.chown(path, UIDS[name], UIDS[name])
        yield groups
    finally:
        for group in groups:
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)


def test_an_enabled_personal_pool_is_systemds_and_comes_back_with_it(accounts, stack):
    machine = stack.enter_context(contextlib.closing(Machine(accounts, "head")))
    groups, tools = stack.enter_context(delegated_groups("ada")), accounts.directory()
    own = accounts.directory("ada")
    own.chmod(0o700)
    env = {"XDG_RUNTIME_DIR": str(own), "XDG_CONFIG_HOME": str(own / "config")}
    ada = accounts.user("ada", PATH=f"{tools}:{BIN}:{os.environ['PATH']}", **env)
    ada.env.pop("DBUS_SESSION_BUS_ADDRESS", None)
    ada.prefix, ada.home = machine.as_user("ada"), ada.home.with_name('a "b" 100% $x;\\')
    ada.env["QYARD_HOME"] = str(ada.home)
    stack.enter_context(contextlib.closing(ada))

    assert "systemctl --user" in ada.qs("pool", "enable", status=1).err
    assert not (own / "config").exists()

    def boot():
        joins = "".join(f"echo $$ > {group}/cgroup.procs; " for group in groups)
        prefix = [
            *machine.as_root,
            "sh",
            "-ec",
            f'mkdir -p /run/systemd/system; {joins}exec "$@"',
            "sh",
        ]
        manager = ada.start(*ada.prefix, "/lib/systemd/systemd", "--user", prefix=prefix)
        until(
            lambda: not ada.run("systemctl", "--user", "is-system-running", status=None).returncode
        )
        return manager

    def parents():
        pids = ada.pids().values()
        return all(pids) and {psutil.Process(pid).ppid() for pid in pids}

    manager = boot()
    earlier = ada.submit("--hold", "--", "true")
    stand_in(tools, "loginctl", "echo Access denied >&2; exit 1")
    assert "ask root for: loginctl enable-linger" in ada.qs("pool", "enable", status=1).err
    stand_in(tools, "loginctl", f'echo "$@" > {own}/asked')
    ada.qs("pool", "enable")
    assert "enable-linger" in (own / "asked").read_text()
    assert parents() == {manager.pid} and ada.states(earlier) == ["held"]

    gate = Gate(ada.cwd)
    job = ada.sh(f"touch began; {gate.wait}")
    until((ada.cwd / "began").exists)
    kill_and_wait(ada.pids()["qd"])
    until(parents)
    gate.open()
    ada.qs("wait", job)
    assert ada.job(job)["NumJobStarts"] == 1

    ada.run("systemctl", "--user", "restart", "qyard*-qd.service")  # Its qe leaves with it.
    assert until(parents) == {manager.pid}

    manager.terminate()
    assert manager.wait(60) == 0 and not any(ada.pids().values())
    manager = boot()
    assert until(parents) == {manager.pid}
    ada.qs("pool", "stop")
    states = ada.run("systemctl", "--user", "list-units", "--plain", "--no-legend", "qyard*").out
    assert states == "" and not any(ada.pids().values())
    assert ada.qs("run", "--", "echo", "back").out == "back\n" and parents() == {manager.pid}

    ada.qs("pool", "disable")
    assert not json.loads(ada.qs("pool", "status", "--json").out)["enabled"]
    assert not any(ada.pids().values()) and not list((own / "config").rglob("qyard*"))
