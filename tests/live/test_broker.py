"""`qs submit --broker`, with a user who has logged in to several real pools."""

import contextlib
import getpass
import json
import re
import shutil
import signal
import socket
import uuid

import pytest

import qyard
from qyard.client.queue import Queue
from qyard.wire.tokens import read_token
from tests.data import need
from tests.live.rig import Lab, User, until
from tests.live.sites import EVERYONE, link

ELSEWHERE = ("--attr", 'FileSystemDomain="far"')
NODES = {
    "east": ("--attr", "Speed=1", "--attr", 'Side="east"'),
    "west": ("--attr", "Speed=5", "--attr", 'Side="west"'),
    "far": ("--attr", "Speed=9", "--attr", 'Side="far"', *ELSEWHERE),
}


@pytest.fixture(scope="module")
def _grid(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        labs, root = {}, tmp_path_factory.mktemp("grid")
        member = stack.enter_context(contextlib.closing(User(root / "member")))
        for name, words in NODES.items():
            labs[name] = lab = stack.enter_context(contextlib.closing(Lab(root / name)))
            lab.join(name, *words)
            member.qs("login", "--token", lab.token("--user", getpass.getuser()))
            lab.address = (member.home / "default-pool").read_text()
            member.qs("pools", "name", lab.address, name)
        idle = ("nodes", "--where", 'State == "idle"')
        until(lambda: all(lab.qs(*idle).out for lab in labs.values()))
        yield labs, member.home


@pytest.fixture
def labs(_grid):
    yield _grid[0]
    for lab in _grid[0].values():
        lab.qm.send_signal(signal.SIGCONT)
        lab.qs("cancel", "--where", "true")


@pytest.fixture
def ada(_grid, labs, tmp_path):
    """Her usual pool is far, which does not see her files."""
    with contextlib.closing(User(tmp_path, QYARD_BROKER_WAIT="60s")) as user:
        shutil.copytree(_grid[1], user.home)
        yield user


@pytest.fixture
def broker(ada, monkeypatch):
    for name in ("QYARD_HOME", "QYARD_BROKER_WAIT"):
        monkeypatch.setenv(name, ada.env[name])
    monkeypatch.delenv("QYARD_POOL", raising=False)
    monkeypatch.chdir(ada.cwd)
    with qyard.Broker() as made:
        yield made


def brokered(user, *words, **options):
    (job,) = user.qs("submit", "--broker", *words, **options).out.splitlines()
    return job


def on(side):
    return "--require", f'Side == "{side}"'


def pool_of(job):
    return job.partition("@")[0]


def holders(labs, name):
    """The pool of each job with that name."""
    where = ("--all", "--where", f'JobBatchName == "{name}"')
    return [pool for pool, lab in labs.items() for _ in lab.jobs(*where)]


def test_every_command_finds_the_pool_by_the_printed_id(ada, gate):
    job = brokered(ada, *on("east"), "--", "sh", "-c", f"echo hello; {gate.wait}; exit 3")
    assert re.fullmatch(r"east@\d+", job)
    until(lambda: ada.qs("logs", f"{job}.0").out == "hello\n")
    until(lambda: ada.qs("status", job).out == "running\n")
    assert ada.qs("exec", job, "--", "echo", "inside").out == "inside\n"
    assert ada.qs("why", job).out.startswith(f"{job}.0 is running")
    ada.qs("edit", job, "Mark=7")
    assert [ada.job(job)[name] for name in ("Mark", "Pool")] == [7, "east"]
    gate.open()
    told = ada.qs("wait", job, status=1).err
    assert f"{job}.0: " in told
    suggested = re.search(r"next: (qs logs [^;]*) --stderr", told)[1]
    assert ada.run(*suggested.split()).out == "hello\n"


def test_one_command_takes_ids_of_several_pools(ada):
    jobs = [brokered(ada, *on(side), "--hold", "--", "true") for side in ("east", "west")]
    assert [line.split()[0] for line in ada.qs("jobs", *jobs).out.splitlines()[1:]] == [
        f"{job}.0" for job in jobs
    ]
    assert "did you mean west?" in ada.qs("cancel", jobs[0], "wezt@1", status=2).err
    assert "released 2 jobs" in ada.qs("release", *jobs).err
    ada.qs("wait", *jobs)
    jobs = [brokered(ada, *on(side), "--hold", "--", "true") for side in ("east", "west")]
    assert "cancelled 2 jobs" in ada.qs("cancel", *jobs).err


def test_last_follows_the_broker_until_the_next_plain_submission(ada):
    job = brokered(ada, *on("west"), "--wait", "--", "echo", "brokered")
    assert ada.qs("logs", "last").out == ada.qs("logs", "last.0").out == "brokered\n"
    child = ada.qs("submit", "--after", "last", "--wait", "--", "true").out.strip()
    assert pool_of(child) == "west" and ada.job(child)["After"] == job.partition("@")[2]
    assert (
        pool_of(brokered(ada, "--after", f"{job}:any", "--rank", "-Speed", "--", "true")) == "west"
    )
    refused = ada.qs("submit", "--after", f"{job},east@1", "--", "true", status=2)
    assert "east and west" in refused.err
    ada.submit("--sandbox", "--wait", "--", "echo", "plain")
    assert ada.qs("logs", "last").out == "plain\n"


def test_rank_decides_among_the_pools_that_the_files_allow(ada):
    assert pool_of(brokered(ada, "--rank", "Speed", "--", "true")) == "west"
    assert pool_of(brokered(ada, "--rank", "-Speed", "--", "true")) == "east"
    (ada.cwd / "in").write_text("carried")
    files = ("--input", "in", "--output", "out")
    assert (
        pool_of(brokered(ada, "--rank", "Speed", *files, "--wait", "--", "cp", "in", "out"))
        == "far"
    )
    assert (ada.cwd / "out").read_text() == "carried"


def test_a_pools_shared_file_system_does_not_reach_a_laptop(ada, labs):
    labs["far"].reload("shared_file_system = true\n")
    try:
        laptop = ("--attr", 'FileSystemDomain="laptop"', "--among", "far")
        refused = ada.qs("submit", *laptop, "--", "true", status=1)
        assert "far: it is not known to see this host's files" in refused.err
        assert pool_of(brokered(ada, *ELSEWHERE, "--among", "far", "--", "true")) == "far"
    finally:
        labs["far"].reload()


def test_a_pool_with_room_is_preferred_to_a_full_one(ada, labs, broker, gate):
    full = labs["east"].sh(gate.wait, "--array", "1-5")
    until(lambda: labs["east"].states(full).count("running") == 2)
    until(lambda: labs["west"].nodes()["west"]["FreeCpus"] == 2)
    assert {broker.submit(["true"], hold=True).pool for _ in range(12)} == {"west"}
    listed = {ad["Name"]: ad for ad in json.loads(ada.qs("pools", "--json").out)}
    assert [listed["east"][name] for name in ("Nodes", "Cpus", "FreeCpus")] == [1, 2, 0]


def test_clients_that_see_the_same_figures_spread_out(labs, broker):
    until(lambda: all(labs[n].nodes()[n]["FreeCpus"] == 2 for n in ("east", "west")))
    assert {broker.submit(["true"], hold=True).pool for _ in range(40)} == {"east", "west"}


def test_when_none_fits_each_pool_says_why(ada, labs):
    words = ("--name", name := uuid.uuid4().hex, "--", "true")
    told = ada.qs("submit", "--broker", "--cpus", "3", *on("west"), *words, status=1)
    reasons = dict(re.findall(r"(?m)^  (east|west|far): (.*)", told.err))
    assert reasons["west"] == "not enough cpus" and not told.out
    assert 'no node has Side == "west"' in reasons["east"]
    assert "FileSystemDomain" in reasons["far"]
    assert "only 1 node" in ada.qs("submit", "--broker", "--nodes", "2", *words, status=1).err
    assert holders(labs, name) == []


def test_a_file_goes_only_where_all_its_kinds_of_job_can_run(ada):
    text = "executable = /bin/true\nrank = -Speed\nqueue\nrequirements = Speed == $(Item)\n"
    (ada.cwd / "fits.sub").write_text(text + "queue in (5)\n")
    assert pool_of(brokered(ada, "--wait", "fits.sub")) == "west"
    (ada.cwd / "split.sub").write_text(text + "queue in (5, 1)\n")
    assert "no pool can take" in ada.qs("submit", "--broker", "split.sub", status=1).err
    (ada.cwd / "job.sh").write_text('#!/bin/sh\n#SBATCH -o said\necho "$QYARD_POOL"\n')
    job = brokered(ada, *on("west"), "--wait", "job.sh")
    assert ada.job(job)["Pool"] == "west"
    assert ada.jobs("--pool", (ada.cwd / "said").read_text().strip(), job.partition("@")[2])


def test_a_frozen_pool_and_a_dead_one_are_named_and_left_out(ada, labs):
    labs["far"].qm.send_signal(signal.SIGSTOP)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = f"127.0.0.1:{closed.getsockname()[1]}"
        token = read_token(str(labs["west"].token("--user", "x")), "user")
        token.addresses = [closed.getsockname()]
        (ada.home / "logins" / f"{dead}.token").write_text(str(token))
        told = ada.qs(
            "submit", "--broker", *on("east"), "--", "true", env={"QYARD_BROKER_WAIT": "3s"}
        )
    assert pool_of(told.out) == "east"
    assert "left out far: it has not answered in 3 s" in told.err
    assert f"left out {dead}: it does not answer" in told.err


def test_a_key_gives_one_job_from_any_host_and_at_the_same_moment(ada, labs):
    words = ("--key", key := uuid.uuid4().hex, "--name", key, "--", "true")
    ranks = ("Speed", "-Speed") * 2  # Left to themselves they would disagree.
    racing = [ada.start("qs", "submit", "--broker", "--rank", rank, *words) for rank in ranks]
    (first,) = {process.communicate()[0].decode().strip() for process in racing}
    shutil.rmtree(ada.home / "brokered")  # As on another host.
    other = {"east": "west", "west": "east"}[pool_of(first)]
    assert brokered(ada, *on(other), *words) == first
    assert holders(labs, key) == [pool_of(first)]


def test_a_key_is_not_used_while_a_pool_that_may_have_it_cannot_be_asked(ada, labs):
    words = ("--key", key := uuid.uuid4().hex, "--name", key, "--", "true")
    ada.submit("--pool", "west", *words)
    (ada.home / "logins" / f"{labs['west'].address}.token").write_text("damaged")
    told = ada.qs("submit", "--broker", *words, status=1).err
    assert "may have this key" in told and "--among east,far" in told
    assert holders(labs, key) == ["west"]


def test_after_a_lost_answer_the_job_goes_nowhere_else(ada, labs, broker, monkeypatch):
    """The request is kept from the pool, as a slow link would, and arrives last of all."""
    delayed, submit = [], Queue.submit

    def lose(*arguments, **options):
        delayed.append(lambda: submit(*arguments, **options))
        raise qyard.UnreachableError("the pool does not answer")

    monkeypatch.setattr(Queue, "submit", lose)
    with pytest.raises(qyard.UnreachableError, match="west may have the job") as raised:
        broker.submit(["true"], rank="Speed", name=(name := uuid.uuid4().hex))
    key = re.search(r"--key (\w+)", raised.value.fix)[1]
    job = brokered(ada, "--key", key, "--rank", "-Speed", "--name", name, "--", "true")
    (late,) = delayed
    assert job == f"west@{late()['cluster']}"
    assert holders(labs, name) == ["west"]


def test_python_gets_batches_that_know_their_pool(ada, broker):
    first = broker.submit(["echo", "{}"], array=range(3), require='Side == "east"')
    second = broker.submit(["true"], after=first, rank="Speed")
    assert (first.pool, second.pool) == ("east", "east") and second.wait()
    assert [job.stdout() for job in broker.batch(first.full_id).jobs()] == [b"0\n", b"1\n", b"2\n"]
    assert broker.batch("last").full_id == second.full_id
    assert ada.states(first.full_id) == ["done"] * 3
    with pytest.raises(qyard.RefusedError, match="west: not enough cpus"):
        qyard.Broker(["west"]).submit(["true"], cpus=99)


def test_the_personal_pool_takes_part_once_it_exists(ada):
    def names():
        return [ad["Name"] for ad in json.loads(ada.qs("pools", "--json").out)]

    assert names() == ["east", "far", "west"]
    ada.qs("pool", "start", "--cpus", "1")
    until(lambda: ada.qs("nodes", "--pool", "personal", "--where", "FreeCpus == 1").out)
    job = brokered(ada, "--require", "Side is undefined", "--wait", "--", "echo", "here")
    assert job == "personal@1" and ada.qs("logs", job).out == "here\n"
    ada.qs("pools", "forget", "east")
    assert names() == ["far", "personal", "west"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (("submit", "--broker", "--pool", "east", "--", "true"), "--among"),
        (("submit", "--among", "east,wezt", "--", "true"), "did you mean west?"),
        (("submit", "--broker", "--require", "1 +", "--", "true"), "not a ClassAd"),
        (("submit", "--broker", "--", "no-such-program"), "no-such-program"),
        (("submit", "--broker", "flow.dag"), "does not go with a DAG"),
        (("pools", "name", "east", "../x"), "cannot name a pool"),
    ],
)
def test_bad_input_is_named(ada, words, expected):
    (ada.cwd / "flow.dag").write_text("JOB A a.sub\n")
    assert expected in ada.qs(*words, status=2).err


def test_a_pool_that_could_only_start_pilots_is_the_last_resort(ada):
    """Held jobs ask for no pilot, so no batch system has to run."""
    need(shutil.which("sbatch"), "Slurm's commands")
    ada.qs("pool", "start", "--cpus", "0")
    large = ("--hold", "--cpus", "32", "--", "true")
    assert "personal: not enough cpus" in ada.qs("submit", "--broker", *large, status=1).err
    ada.qs("pilots", "--pool", "personal", "add", "slurm", "--cpus", "32")
    assert brokered(ada, *large) == "personal@1"
    assert pool_of(brokered(ada, "--hold", "--", "true")) in ("east", "west")


def test_a_pool_of_linked_sites_is_judged_by_what_they_answer(ada, tmp_path):
    """A site that answers late counts as silent, so each question is put until it is heard."""

    def submit(*words):
        return ada.qs("submit", "--among", "hub,west", "--hold", *words, "--", "true", status=None)

    def goes_to(pool, *words):
        return until(
            lambda: pool_of((done := submit("--sandbox", *words)).out) == pool and not done.err
        )

    with contextlib.ExitStack() as stack:
        hub, site = (stack.enter_context(contextlib.closing(Lab(tmp_path / n))) for n in "hs")
        ada.qs("pools", "name", hub.pool, "hub")
        site.name = "north"
        site.join("n1", "--attr", "Speed=7")
        link(site, hub, EVERYONE + 'policy = "RequestMemory < 200"\n')
        until(lambda: hub.nodes()["north"]["FreeCpus"] == 2)
        listed = {ad["Name"]: ad for ad in json.loads(ada.qs("pools", "--json").out)}
        assert [listed["hub"][name] for name in ("Nodes", "Cpus", "FreeCpus")] == [1, 2, 2]

        small = ("--memory", "100M")
        goes_to("hub", *small, "--rank", "Speed")
        goes_to("west", *small, "--rank", "-Speed")
        goes_to("west", "--memory", "300M", "--rank", "Speed")
        unmet = ("--sandbox", *small, "--require", "Speed > 8")
        until(lambda: "hub: north: none of its nodes would do" in submit(*unmet).err)
        assert "--sandbox" in submit("--require", "Speed == 7").err

        there = ("--sandbox", *small, "--require", 'Site =?= "north"')
        job = brokered(ada, "--among", "hub,west", *there, "--wait", "--", "echo", "ran")
        assert pool_of(job) == "hub" and ada.qs("logs", job).out == "ran\n"

        site.qm.send_signal(signal.SIGSTOP)
        assert pool_of(submit("--sandbox", *small, "--rank", "Speed").out) == "west"
        assert "in hub it waits" in submit(*there).err
        site.qm.send_signal(signal.SIGCONT)
        goes_to("hub", *small, "--rank", "Speed")
