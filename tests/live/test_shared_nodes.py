"""A node that root has started runs each job as its owner, and as nobody else."""

import os
import shutil
import signal

import psutil
import pytest

from tests.data import ROOT
from tests.live.accounts import GROUP_ID, UIDS
from tests.live.rig import Gate, is_alive, kill_and_wait, lines, pid_in, until

QD_ID = 60_718


@pytest.fixture
def gate(accounts):
    made = Gate(accounts.directory())
    yield made
    made.open()


def ended(user, job):
    user.qs("wait", job, status=None)
    return user.job(job)


def status_of(text):
    return {key: value.split() for key, _, value in (x.partition(":") for x in text.splitlines())}


def lent(campus, node="node"):
    """The directories that attempts have on the node."""
    top = campus.root / node
    return [*top.glob("output/*"), *top.glob("scratch/*")]


@pytest.mark.parametrize(("name", "groups"), [("ada", [GROUP_ID]), ("bob", [])])
def test_a_job_is_its_owner_with_their_groups_and_no_privilege(campus, name, groups):
    status = status_of(campus.member(name).qs("run", "--", "cat", "/proc/self/status").out)
    assert status["Uid"] == status["Gid"] == [str(UIDS[name])] * 4
    assert sorted(map(int, status["Groups"])) == [UIDS[name], *groups]
    assert {int(status[kind][0], 16) for kind in ("CapPrm", "CapEff", "CapAmb")} == {0}


def test_a_job_inherits_no_descriptor_but_its_three_streams(campus):
    listing = campus.member("ada").qs("run", "--memory", "100M", "--", "ls", "/proc/self/fd").out
    assert listing.split() == ["0", "1", "2", "3"]  # The last is the listing's own.


def test_qd_drops_root_and_qe_has_no_network_socket(campus):
    qd, qe = psutil.Process(campus.qds["node"].pid), psutil.Process(campus.qe("node"))
    for thread in qd.threads():
        assert set(psutil.Process(thread.id).uids() + qd.gids()) == {QD_ID}
    assert qe.uids().effective == 0
    assert not qe.net_connections("inet")
    assert campus.nodes()["node"]["RunsAsOwner"] is True


def test_mixed_arrays_of_two_users_never_share_a_runner(campus):
    users = {name: campus.member(name) for name in ("ada", "bob")}
    jobs = {name: user.sh("id -un >> seen", "--array", "1-60") for name, user in users.items()}
    for name, user in users.items():
        user.qs("wait", jobs[name])
        assert lines(user.cwd / "seen") == [name] * 60
        assert (user.cwd / "seen").stat().st_uid == UIDS[name]
    until(lambda: not lent(campus))


@pytest.mark.parametrize("option", ["--stdout", "--stderr"])
@pytest.mark.parametrize("by_link", [False, True])
def test_streams_are_opened_as_the_owner(campus, accounts, option, by_link):
    ada, roots = campus.member("ada"), accounts.directory() / "precious"
    roots.write_text("untouched")
    if by_link:
        (path := ada.cwd / f"link{option}").symlink_to(roots)
    ad = ended(ada, ada.submit(option, path if by_link else roots, "--", "true"))
    assert ad["JobState"] == "failed"
    assert "Permission denied" in ad["FailureMessage"]
    assert roots.read_text() == "untouched"


def test_stdin_and_the_directory_are_opened_as_the_owner(campus, accounts):
    bob = campus.member("bob")
    (bob.cwd / "in.sub").write_text("executable = /bin/cat\ninput = /etc/shadow\nqueue\n")
    job = bob.submit("--no-check", "in.sub")
    assert "Permission denied" in ended(bob, job)["FailureMessage"]
    assert bob.qs("logs", job).out == ""
    job = bob.submit("--no-check", "--cwd", accounts.home("ada"), "--", "/bin/ls")
    assert "Permission denied" in ended(bob, job)["FailureMessage"]


@pytest.mark.parametrize(
    ("owner", "reason"),
    [
        ("root", "runs no jobs as root"),
        ("expired", "refuses the account expired"),
        ("stranger", "no account named stranger"),
    ],
)
def test_a_job_of_somebody_who_is_not_let_in_fails_and_says_why(campus, accounts, owner, reason):
    (place := accounts.directory()).chmod(0o777)
    pool = ("--pool", campus.token("--user", owner))
    job = campus.submit(*pool, "--cwd", place, "--", "touch", "ran")
    assert reason in ended(campus, job)["FailureMessage"]
    assert not (place / "ran").exists()
    assert campus.member("ada").qs("run", "--", "id", "-un").out == "ada\n"


def test_root_runs_jobs_where_the_node_allows_it(own_campus):
    (own_campus.root / "node").mkdir()
    (own_campus.root / "node" / "qd.toml").write_text("allow_root = true\n")
    own_campus.share("node")
    assert own_campus.qs("run", "--", "id", "-u").out == "0\n"


def test_a_job_can_read_nothing_of_another_job_or_of_the_node(campus, gate):
    ada, bob = campus.member("ada"), campus.member("bob")
    (ada.cwd / "data").write_text("ada's " + "treasure")
    marker = campus.accounts.directory("ada") / "pid"
    script = f'cat data; echo "$SECRET" >&2; echo $$ > {marker}; {gate.wait}'
    job = ada.sh(script, "--input", "data", "--env", "SECRET=ada's treasure")
    pid = pid_in(marker)
    search = (
        f"grep -rl 'tre[a]sure' {campus.root} /proc/{pid}/environ /proc/{pid}/cwd/ /proc/{pid}/fd/;"
        f"find {campus.root}/node {campus.pool} -type f -readable -printf '%f\\n';"
        "head -c1 /proc/$PPID/environ; head -c1 /proc/$PPID/maps"
    )
    found = bob.qs("run", "--", "sh", "-c", search, status=None).out.split()
    assert set(found) <= {"cgroups"}  # The names of the node's own groups.
    assert "treasure" in campus.accounts.run("grep", "-rh", "treasure", campus.root / "node")
    gate.open()
    ada.qs("wait", job)


def test_a_user_cannot_give_orders_to_qe(campus):
    call = f"import socket; socket.socket(socket.AF_UNIX).connect('{campus.root}/node/qe.sock')"
    assert (
        "Permission denied"
        in campus.member("bob").start("python", "-c", call).stderr.read().decode()
    )


def test_files_travel_both_ways_and_belong_to_the_owner(campus):
    cyd = campus.member("cyd")
    (cyd.cwd / "in.txt").write_text("seven\n")
    script = "stat -c %U . in.txt; mkdir -p deep/er; cp in.txt deep/er/out; seq 100000 >&2"
    job = cyd.sh(script, "--input", "in.txt")
    cyd.qs("wait", job)
    assert (cyd.cwd / "deep/er/out").read_text() == "seven\n"
    assert (cyd.cwd / "deep/er/out").stat().st_uid == UIDS["cyd"]
    assert cyd.qs("logs", job).out == "cyd\ncyd\n"
    assert cyd.qs("logs", "--stderr", job).out.split()[-1] == "100000"
    until(lambda: not lent(campus))


def test_what_a_job_leaves_in_its_directories_is_removed_and_no_link_is_followed(campus, accounts):
    ada, roots = campus.member("ada"), accounts.directory()
    (roots / "precious").write_text("untouched")
    script = (
        'for d in "$(dirname "$(readlink /proc/$$/fd/1)")" "$TMPDIR" "$TMPDIR/.."; do '
        f'mkdir -p "$d/a/b"; ln -s {roots} "$d/a/b/link"; chmod 0 "$d/a/b" "$d/a"; done'
    )
    ada.qs("wait", ada.sh(script, "--disk", "1M"))
    until(lambda: not lent(campus))
    assert (roots / "precious").read_text() == "untouched"


@pytest.mark.parametrize("trick", ["ln -sf {secret}", "mkfifo"])
def test_qd_does_not_fetch_its_own_files_for_a_job_that_swaps_its_output(campus, gate, trick):
    ada = campus.member("ada")
    (secret := campus.root / "node" / "qd" / "secret").write_text("qd's own\n" * 10_000)
    os.chown(secret, QD_ID, QD_ID)
    marker = campus.accounts.directory("ada") / "swapped"
    swap = f'out=$(readlink /proc/$$/fd/1); rm "$out"; {trick.format(secret=secret)} "$out"'
    job = ada.sh(f"{swap}; touch {marker}; {gate.wait}")
    until(marker.exists)
    assert ada.qs("logs", job).out == ""
    gate.open()
    ada.qs("wait", job)
    assert ada.qs("logs", job).out == ""
    secret.unlink()


@pytest.mark.parametrize("how", ["KILL", "STOP"])
def test_a_job_that_disables_its_runner_is_ended(campus, how):
    ada = campus.member("ada")
    script = f"setsid sleep 600 & echo $! > {how}.pid; kill -{how} $PPID; wait"
    ad = ended(ada, ada.sh(script, "--no-rerun"))
    assert ad["JobState"] == "failed"
    assert not is_alive(pid_in(ada.cwd / f"{how}.pid"))
    assert ada.qs("run", "--", "echo", "well").out == "well\n"
    until(lambda: not lent(campus))


def test_jobs_outlive_qd_and_run_again_after_qe(own_campus, gate):
    campus, ada = own_campus, own_campus.member("ada")
    campus.share("node")
    job = ada.sh(f"echo $$ >> pids; id -un; {gate.wait}", "--disk", "1M")
    first = pid_in(ada.cwd / "pids")
    kill_and_wait(campus.qds["node"].pid)
    campus.share("node")
    assert ada.qs("run", "--", "id", "-un").out == "ada\n"
    assert is_alive(first)
    kill_and_wait(campus.qe("node"))
    campus.qds["node"].wait(60)
    campus.share("node")
    until(lambda: len(lines(ada.cwd / "pids")) == 2)
    assert not is_alive(first)
    gate.open()
    ada.qs("wait", job)
    assert ada.qs("logs", job).out == "ada\n"
    until(lambda: not lent(campus))
    qe = campus.qe("node")
    campus.qds["node"].send_signal(signal.SIGTERM)
    assert campus.qds["node"].wait(60) == 0
    until(lambda: not is_alive(qe))


def test_a_directory_that_a_user_could_change_is_refused(campus, accounts):
    where = accounts.directory("bob") / "node"
    refusal = campus.run("qd", "--join", campus.node_token, "--dir", where, status=None)
    assert refusal.returncode
    assert f"users other than root can change {where.parent}" in refusal.err


def test_a_node_works_from_an_installation_that_users_cannot_read(own_campus, accounts):
    campus, ada = own_campus, own_campus.member("ada")
    (closed := accounts.directory()).chmod(0o700)
    shutil.copytree(ROOT / "src" / "qyard", closed / "qyard")
    campus.share("node", env={"PYTHONPATH": str(closed)}, umask=0o077)
    (ada.cwd / "in.txt").write_text("carried\n")
    late = 'regexp("^n.de$", Name) && formatTime(time(), "%Y") != "" && random(2) < 2'
    options = ("--input", "in.txt", "--require", late, "--memory", "200M", "--disk", "1M")
    assert ada.qs("run", *options, "--", "cat", "in.txt").out == "carried\n"
    assert "a directory" in ended(ada, ada.submit("--no-check", "--", "/etc"))["FailureMessage"]


def test_a_reload_says_what_it_could_not_do(own_campus):
    campus = own_campus
    (settings := campus.root / "node.toml").write_text("")
    settings.chmod(0o600)
    qd = campus.share("node", "--config", settings)
    qd.send_signal(signal.SIGHUP)
    until(lambda: "so let qyard-node read the file" in campus.log("node"))
    settings.write_text('scratch = "elsewhere"')
    settings.chmod(0o644)
    qd.send_signal(signal.SIGHUP)
    until(lambda: "the new scratch counts from the next start" in campus.log("node"))

    campus.reload('[access]\nbanned = ["@physics", "@phisics", "guest"]')
    until(lambda: "@phisics, and this host has no such group" in campus.log("qm"))
    assert campus.log("qm").count("no such group") == 1
    settings.chmod(0o600)
    campus.configure(cgroups=str(settings))
    campus.qm.send_signal(signal.SIGHUP)
    until(lambda: "so let qyard read the file" in campus.log("qm"))
