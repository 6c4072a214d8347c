"""The spool, the nodes' caches and the courier, on good days and bad."""

import contextlib
import hashlib
import itertools
import json
import os
import subprocess

import psutil
import pytest

from qyard.manager.files.deliveries import PARCELS_PER_PAGE
from tests.data import need
from tests.live.rig import User, is_alive, kill_and_wait, lines, until

MB = 1 << 20


def make(path, size, head=b""):
    path.write_bytes(head + os.urandom(size - len(head)))
    return hashlib.sha256(path.read_bytes()).hexdigest()


def program(path, size=MB):
    digest = make(path, size, b"#!/bin/sh\necho ran; exit\n")
    path.chmod(0o755)
    return digest


def blobs(root, size=None):
    """One path for each file on the disk."""
    found = {}
    for folder, _, names in os.walk(root):
        for path in (os.path.join(folder, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                if not os.path.islink(path) and size in (None, (status := os.stat(path)).st_size):
                    found[status.st_ino if size else os.stat(path).st_ino] = path
    return list(found.values())


def bytes_read(user, *words):
    """By one qs command, from files and sockets."""
    script = 'qs "$@" > /dev/null && grep rchar /proc/$$/io'
    return int(user.run("sh", "-c", script, "sh", *words).out.split()[1])


@contextlib.contextmanager
def small_disk(path, size):
    path.mkdir(exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path]
    need(os.geteuid() == 0 and subprocess.call(mount) == 0, "root, to mount a small file system")
    try:
        yield lambda size: subprocess.run(["mount", "-o", f"remount,size={size}", path], check=True)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def test_hidden_nodes_get_one_program_once_for_many_submissions(make_lab, network):
    head, desk, *hosts = (network.host() for _ in range(4))
    lab = make_lab(listen=f"{head.address}:9717", prefix=head.prefix)
    user = User(lab.root / "ann", desk.prefix, QYARD_POOL=str(lab.token("--user", "ann")))
    with contextlib.closing(user):
        for number, host in enumerate(hosts):
            lab.join(f"n{number}", prefix=host.blind_to(user.cwd, f"n{number}"))
        make(user.cwd / "big", size := 8 * MB, b'#!/bin/sh\nls "$2"; hostname > "$1"; exit\n')
        where = [
            ("--on", f"n{number % 2}", "--", "./big", f"out{number}", user.cwd)
            for number in range(12)
        ]
        for process in [user.start("qs", "submit", "--sandbox", *words) for words in where]:
            assert process.wait() == 0, process.stderr.read()
        user.qs("wait", *map(str, range(1, 13)))
        assert [lines(user.cwd / f"out{number}") for number in range(12)] == [["n0"], ["n1"]] * 6
        assert user.qs("logs", "1").out == ""
        assert len(blobs(lab.pool / "spool", size)) == 1
        assert [n // size for n in (desk.sent(), *(host.received() for host in hosts))] == [1, 1, 1]

        (user.cwd / "job.sub").write_text(
            "executable = /bin/cp\narguments = /etc/passwd copy\nqueue"
        )
        user.qs("submit", "--wait", "job.sub")
        assert (user.cwd / "copy").exists()
        assert "--sandbox" in user.qs("submit", "--", "true").err
        lab.reload("sandbox = true\n")
        user.qs("run", "--", "touch", "by-default")
        assert (user.cwd / "by-default").exists()


def test_owners_share_nothing_and_an_unchanged_file_is_not_read_again(lab):
    ann, bob = (("--pool", lab.token("--user", name)) for name in ("ann", "bob"))
    make(lab.cwd / "data", size := 20 * MB)
    submit = ("submit", "--hold", "--input", "data")
    reads = [bytes_read(lab, *who, *submit, "--", "true") // size for who in (ann, ann, bob)]
    assert reads == [2, 0, 1]  # To hash it and send it; neither; and only to send it.
    assert len(blobs(lab.pool / "spool", size)) == 2
    assert "there is no job" in lab.qs("fetch", "1", *bob, status=1).err


CHKSUM = "executable_chksum_"


_UNUSED_SIZES = itertools.count(100_001)  # Each case knows its files in the shared pool by that.


@pytest.mark.parametrize(
    ("calculate", "compare", "attrs", "second", "copies"),
    [
        (["sha256"], [f"{CHKSUM}sha256"], (), "same", 1),
        (["sha256"], [], (), "same", 2),
        (["md5", "size"], [f"{CHKSUM}md5", f"{CHKSUM}size"], (), "same", 1),
        (["md5"], [f"{CHKSUM}md5"], (), "other", 2),
        (["size"], [f"{CHKSUM}md5"], (), "same", 2),
        (["size", "timestamp"], [f"{CHKSUM}size"], (), "other", 1),
        (["size"], ["Cmd", f"{CHKSUM}size"], (), "same", 2),
        ([], ["Version"], ("--attr", "Version=3"), "other", 1),
        ([], ["Version"], (), "same", 2),
    ],
)
def test_the_admin_chooses_what_is_calculated_and_compared(
    shared_lab, calculate, compare, attrs, second, copies
):
    lab, size = shared_lab, next(_UNUSED_SIZES)
    lab.reload(f"[spool]\ncalculate = {calculate}\ncompare = {compare}\n")
    program(lab.cwd / "first", size)
    program(lab.cwd / "other", size)
    (lab.cwd / "same").write_bytes(content := (lab.cwd / "first").read_bytes())
    jobs = [lab.submit("--sandbox", *attrs, "--", f"./{name}") for name in ("first", second)]
    lab.qs("wait", *jobs)
    assert len(blobs(lab.pool / "spool", size)) == copies
    values = {name: hashlib.new(name, content).hexdigest() for name in ("md5", "sha256")}
    values |= {"size": size, "timestamp": int((lab.cwd / "first").stat().st_mtime)}
    found = {name: value for name, value in lab.job(jobs[0]).items() if name.startswith(CHKSUM)}
    assert found == {CHKSUM + name: values[name] for name in calculate}


def test_a_small_cache_evicts_and_all_jobs_finish(lab):
    (lab.root / "qd.toml").write_text('cache_size = "5M"\n')
    lab.join("n", "--config", lab.root / "qd.toml", cpus=4)
    digests = [make(lab.cwd / f"in{number}", (2 if number else 9) * MB) for number in range(10)]
    job = lab.sh("sha256sum in{}", "--array", "0-9", "--input", "in{}")
    lab.qs("wait", job)
    assert [lab.qs("logs", f"{job}.{proc}").out[:64] for proc in (0, 1, 9)] == [
        digests[n] for n in (0, 1, 9)
    ]
    assert 0 < sum(map(os.path.getsize, blobs(lab.root / "n/cache"))) <= 5 * MB


def test_jobs_go_to_the_nodes_that_have_their_inputs(lab):
    for name, cpus in (("a", 1), ("b", 4)):
        lab.join(name, cpus=cpus)
        make(lab.cwd / name, MB)
        lab.qs("wait", lab.sh("true", "--input", name, "--on", name))
    for name in "abab":
        lab.qs("wait", lab.sh("true", "--input", name))
        assert lab.job("last")["LastRemoteHost"] == name
    (lab.cwd / "list").write_text("b\na\n")
    lab.qs("wait", job := lab.sh("true", "--each-line", "list", "--input", "{}"))
    assert [ad["LastRemoteHost"] for ad in lab.jobs(job)] == ["b", "a"]


COUNTER = """n=$(cat state/n 2> /dev/null || echo 0); n=$((n + 1)); echo "$n on $QYARD_NODE"
mkdir -p state; echo $n > state/n
test $n = 2 && {wait}; test $n = 4 || exit 85; echo $n > result"""


def test_a_checkpoint_resumes_on_another_node_after_its_own_is_lost(lab, gate):
    first = lab.join("first")
    (lab.cwd / "job.sh").write_text("#!/bin/sh\n" + COUNTER.format(wait=gate.wait))
    commands = "checkpoint_exit_code = 85\ntransfer_checkpoint_files = state\noutput = log"
    (lab.cwd / "job.sub").write_text(f"executable = job.sh\n{commands}\nqueue")
    job = lab.submit("job.sub")
    until(lambda: "2 on first" in lab.qs("logs", job).out)
    first.terminate()
    first.wait()
    kill_and_wait(lab.qm.pid)
    lab.serve()
    gate.open()
    lab.join("second")
    lab.qs("wait", job)
    assert lines(lab.cwd / "log") == ["1 on first", "2 on second", "3 on second", "4 on second"]
    assert lines(lab.cwd / "result") == ["4"] and not (lab.cwd / "state").exists()


@pytest.mark.parametrize(
    ("commands", "trap"),
    [
        ("checkpoint_exit_code = 85", "exit 85"),
        ("when_to_transfer_output = ON_EXIT_OR_EVICT", "exit 1"),
    ],
)
def test_a_preempted_job_keeps_what_it_saved(shared_lab, gate, commands, trap):
    lab = shared_lab
    script = f"test -f saved && exit; trap 'touch saved; {trap}' TERM; echo up; {gate.wait} & wait"
    (lab.cwd / "job.sh").write_text(f"#!/bin/sh\n{script}")
    (lab.cwd / "job.sub").write_text(f"executable = job.sh\n{commands}\nqueue")
    job = lab.submit("--preemptible", "job.sub")
    until(lambda: lab.qs("logs", job).out)
    lab.qs("run", "--exclusive", "--", "true")
    lab.qs("wait", job)
    assert lab.job(job)["NumJobStarts"] == 2 and (lab.cwd / "saved").exists()


def test_outputs_come_unasked_and_a_killed_courier_is_revived_by_any_command(shared_lab, gate):
    lab = shared_lab
    lab.sh("touch unasked", "--sandbox")
    until((lab.cwd / "unasked").exists)
    job = lab.sh(f"{gate.wait}; echo whole > late", "--sandbox")
    kill_and_wait(*(process.pid for process in until(lab.couriers)))
    elsewhere = {"QYARD_HOME": str(lab.root / "another-host")}
    gate.open()
    until(
        lambda: json.loads(lab.qs("jobs", job, "--json", env=elsewhere).out)[0].get("OutputState")
    )
    assert "courier" in lab.qs("why", job, env=elsewhere).out and not (lab.cwd / "late").exists()
    lab.qs("fetch", job, "--to", "there", env=elsewhere)
    assert lines(lab.cwd / "there/late") == ["whole"] and not (lab.cwd / "late").exists()
    lab.qs("nodes")
    until((lab.cwd / "late").exists)
    until(lambda: not lab.couriers())


def test_transfers_go_on_after_every_program_is_killed(lab):
    def half_way(folder, pattern="*"):
        def size():
            with contextlib.suppress(FileNotFoundError):
                return max((path.stat().st_size for path in folder.glob(pattern)), default=0)

        while (size() or 0) < 8 * MB:
            assert submit.poll() in (None, 0)

    def restart_qm():
        kill_and_wait(lab.qm.pid)
        lab.serve()

    digest = make(lab.cwd / "in", size := 160 * MB)
    partial = lab.pool / f"spool/user-{psutil.Process().username()}/partial"
    words = ("submit", "--input", "in", "--", "sh", "-c", "sha256sum in; echo >> in; mv in out")
    submit = lab.start("qs", *words)
    half_way(partial)
    submit.kill()
    submit.wait()
    restart_qm()
    left = size - (partial / digest).stat().st_size
    assert 0 < left < bytes_read(lab, *words) < left + 6 * MB
    submit = qd = lab.join("n")
    half_way(lab.root / "n/cache", "*/*")
    kill_and_wait(qd.pid)
    submit = lab.join("n")
    half_way(partial)
    restart_qm()
    half_way(lab.cwd, ".qyard-*")
    kill_and_wait(*(process.pid for process in lab.couriers()))
    assert not (lab.cwd / "out").exists()
    lab.qs("wait", "last")
    assert lab.qs("logs", "last").out[:64] == digest and lab.job("last")["NumJobStarts"] == 1
    assert (lab.cwd / "out").read_bytes() == (lab.cwd / "in").read_bytes() + b"\n"
    assert sorted(path.name for path in lab.cwd.iterdir()) == ["in", "out"]


@pytest.mark.parametrize("damage", [b"x" * MB, b"short"], ids=["changed", "cut"])
def test_a_damaged_blob_is_named_and_mended(shared_lab, damage):
    lab, digest = shared_lab, make(shared_lab.cwd / "data", MB)
    job = lab.sh("sha256sum data", "--input", "data", "--hold")
    next((lab.pool / "spool").glob(f"*/index/{digest}")).write_bytes(damage)
    lab.qs("release", job)
    assert "cannot get data: the pool's copy is damaged" in lab.qs("wait", job, status=1).err
    lab.sh("true", "--input", "data", "--hold")
    lab.qs("retry", job)
    lab.qs("wait", job)
    next((lab.root / "node/cache").glob(f"*/*{digest}")).write_bytes(damage)
    lab.qs("wait", again := lab.sh("sha256sum data", "--input", "data"))
    assert lab.qs("logs", job).out[:64] == lab.qs("logs", again).out[:64] == digest


def test_a_job_whose_qe_is_killed_while_it_packs_runs_again_and_leaves_nothing(lab):
    qd, scratch = lab.join("n"), lab.root / "n/scratch"
    job = lab.sh(f"touch a; test -e {lab.cwd}/again || truncate -s 200M b", "--sandbox")
    until(lambda: any(scratch.glob("*parcel*/*")) or (lab.cwd / "a").exists())
    runners = psutil.Process(lab.qe("n")).children()
    kill_and_wait(lab.qe("n"))
    qd.wait()
    (lab.cwd / "again").touch()
    until(lambda: not any(is_alive(runner.pid) for runner in runners))
    lab.join("n")
    lab.qs("wait", job)
    assert (lab.cwd / "a").exists() and "Traceback" not in (lab.root / "n/qe.log").read_text()
    until(lambda: not os.listdir(scratch))


def test_a_damaged_output_does_not_spoil_the_next_of_its_content_but_is_mended(shared_lab):
    lab, digest = shared_lab, hashlib.sha256(b"precious\n").hexdigest()
    (lab.cwd / "first").mkdir()
    lab.qs("wait", first := lab.sh("echo precious > first", "--sandbox"), status=1)
    next((lab.pool / "spool").glob(f"*/index/{digest}")).write_bytes(b"precocus\n")
    (lab.cwd / "first").rmdir()
    assert "does not agree with its checksum" in lab.qs("wait", first, status=1).err
    lab.qs("wait", lab.sh("echo precious > second", "--sandbox"))
    lab.qs("wait", first)
    assert lines(lab.cwd / "first") == lines(lab.cwd / "second") == ["precious"]


def test_a_damaged_output_can_be_given_up_and_a_sound_one_cannot_be_by_mistake(shared_lab):
    lab, digest = shared_lab, hashlib.sha256(b"doomed\n").hexdigest()
    (lab.cwd / "out").mkdir()
    lab.qs("wait", job := lab.sh("echo doomed > out", "--sandbox"), status=1)
    lab.qs("fetch", job, "--done", status=1)
    assert lab.job(job)["OutputState"] == "blocked"
    next((lab.pool / "spool").glob(f"*/index/{digest}")).write_bytes(b"damage\n")
    assert "checksum" in lab.qs("fetch", job, "--done", "--to", "other", status=1).err
    lab.qs("wait", job)


def test_outputs_that_stay_blocked_do_not_keep_later_ones_from_being_tried_again(shared_lab):
    lab, count = shared_lab, PARCELS_PER_PAGE + 2
    for number in range(count):
        (lab.cwd / str(number)).mkdir()
    job = lab.sh("echo x > {}", "--sandbox", "--array", f"0-{count - 1}")
    lab.qs("wait", job, status=1)
    (last := lab.cwd / str(count - 1)).rmdir()
    until(last.is_file)
    lab.qs("fetch", job, "--done", "--to", "other")


def test_an_idle_courier_does_not_outlive_its_pool(lab):
    lab.join("n")
    lab.qs("wait", lab.sh("touch out", "--sandbox"))
    kill_and_wait(lab.qm.pid)
    until(lambda: not lab.couriers())
    lab.serve()


def test_unused_files_are_collected_also_after_a_crash_and_needed_ones_are_not(lab):
    lab.join("n")
    digests = {name: make(lab.cwd / name, MB) for name in ("held", "done", "failed", "cancelled")}
    held = lab.sh("cat held > /dev/null", "--input", "held", "--hold")
    lab.qs("wait", lab.sh("head -c 999 done > out", "--input", "done"))
    lab.qs("wait", failed := lab.sh("exit 1", "--input", "failed"), status=1)
    lab.qs("cancel", lab.sh("true", "--input", "cancelled", "--hold"))
    kill_and_wait(lab.qm.pid)
    (lab.pool / "qm.toml").write_text(lab._config + "[spool]\nkeep_unused = 0\nkeep_outputs = 0\n")
    lab.serve()

    def left():
        return {os.path.basename(path) for path in blobs(lab.pool / "spool")}

    until(lambda: left() == {digests["held"], digests["failed"]})
    assert "no longer keeps" in lab.qs("fetch", "2", status=1).err
    lab.qs("release", held)
    lab.qs("wait", held)
    lab.reload("[spool]\nkeep_unused = 0\nkeep_failed = 0\n")
    until(lambda: not left())
    assert "no longer keeps the files" in lab.qs("retry", failed, status=1).err


def test_a_quota_refuses_until_there_is_room(shared_lab):
    lab, ann = shared_lab, ("--pool", shared_lab.token("--user", "ann"))
    lab.reload('[spool]\nquota = "3M"\n')
    for name in "ab":
        make(lab.cwd / name, 2 * MB)
    first = lab.sh("true", "--input", "a", "--hold", *ann)
    second = ("submit", "--input", "b", *ann, "--", "true")
    lab.qs("wait", anothers := lab.sh("echo kept > out", "--sandbox"))
    assert "pass your quota" in lab.qs(*second, status=1).err
    lab.qs("fetch", anothers)
    lab.qs("cancel", first)
    until(lambda: lab.qs(*second, status=None).returncode == 0)


def test_outputs_that_do_not_fit_in_the_pool_hold_up_none_that_do(lab):
    kill_and_wait(lab.qm.pid)
    with small_disk(lab.pool / "spool", "2M") as resize:
        lab.serve()
        lab.join("n", cpus=5)
        large = lab.sh("head -c 3M /dev/urandom > large{}", "--sandbox", "--array", "1-4")
        until(lambda: lab.log("n").count("outputs wait here") >= 3)
        lab.qs("wait", lab.sh("touch small", "--sandbox"), timeout_s=60)
        assert os.listdir(lab.cwd) == ["small"]
        resize("20M")
        lab.qs("wait", large)


def test_full_disks_are_named_and_lose_nothing(lab):
    kill_and_wait(lab.qm.pid)
    with contextlib.ExitStack() as stack:
        resize_spool = stack.enter_context(small_disk(lab.pool / "spool", "2M"))
        resize_home = stack.enter_context(small_disk(lab.cwd / "results", "1M"))
        (lab.root / "n").mkdir()
        resize_cache = stack.enter_context(small_disk(lab.root / "n/cache", "1M"))
        lab.serve()
        lab.join("n")
        make(lab.cwd / "big", 3 * MB)
        assert "disk is full" in lab.qs("submit", "--input", "big", "--", "true", status=1).err

        job = lab.sh("head -c 3M /dev/urandom > results/out", "--output", "results/out")
        until(lambda: "wait on its node: the pool's disk is full" in lab.qs("why", job).out)
        resize_spool("20M")
        assert "No space left" in lab.qs("wait", job, status=1).err
        assert not list((lab.cwd / "results").iterdir())
        resize_home("20M")
        until((lab.cwd / "results/out").exists)
        assert (lab.cwd / "results/out").stat().st_size == 3 * MB

        job = lab.sh("true", "--input", "big")
        assert (
            "cannot get big: the node cannot store it: No space"
            in lab.qs("wait", job, status=1).err
        )
        resize_cache("20M")
        lab.qs("retry", job)
        lab.qs("wait", job)
