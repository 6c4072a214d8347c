"""What goes into a sandbox and what comes out, on the personal pool."""

import contextlib
import http.server
import os
import socket
import stat
import subprocess
import sys
import threading
import venv

import pytest

import qyard
from tests.live.rig import BIN, kill_and_wait, lines, pid_in, until


def write(root, files):
    for name, text in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def listing(root, skip=("job.sub", "job.sh")):
    found = (path for path in root.rglob("*") if path.is_file() and path.name not in skip)
    return {str(path.relative_to(root)): path.read_text() for path in found}


def condor(user, script, commands, *options, queue="queue", status=0):
    """Submits a script by a submit file, and waits."""
    write(user.cwd, {"job.sh": f"#!/bin/sh\n{script}\n"})
    (user.cwd / "job.sh").chmod(0o755)
    write(user.cwd, {"job.sub": f"executable = job.sh\n{commands}\n{queue}\n"})
    return user.qs("submit", "--wait", *options, "job.sub", status=status)


def output_of(user, submitted):
    return user.qs("logs", submitted.out.strip()).out


def test_trees_modes_and_odd_names_go_both_ways(user):
    write(user.cwd, {"in/deep/er/a b.txt": "a", "in/tool": "#!/bin/sh\necho ran", "in/empty": ""})
    (user.cwd / os.fsdecode(b"in/\xff\n*")).write_text("odd")
    (user.cwd / "in/tool").chmod(0o750)
    (user.cwd / "in/hollow").mkdir(0o711)
    (user.cwd / "in/near").symlink_to("deep/er")
    write(user.cwd, {"far.txt": "far"})
    (user.cwd / "in/far").symlink_to(user.cwd / "far.txt")
    script = "in/tool && test -L in/near && test ! -L in/far && rm in/near && cp -rp in out"
    user.qs("wait", user.sh(script, "--input", "in/", "--output", "out"))
    (user.cwd / "in/near").unlink()
    assert listing(user.cwd / "out") == listing(user.cwd / "in")
    modes = [stat.S_IMODE((user.cwd / "out" / name).stat().st_mode) for name in ("tool", "hollow")]
    assert modes == [0o750, 0o711]


def test_inputs_and_the_program_are_frozen_at_submit(user):
    write(user.cwd, {"c.txt": "old\n", "job.sh": "#!/bin/sh\ncat c.txt -", "in.txt": "stdin\n"})
    write(
        user.cwd,
        {"job.sub": "executable = job.sh\ninput = in.txt\ntransfer_input_files = c.txt\nqueue"},
    )
    job = user.submit("--hold", "job.sub")
    write(user.cwd, {"c.txt": "new\n", "job.sh": "#!/bin/sh\nexit 1"})
    (user.cwd / "in.txt").unlink()
    user.qs("release", job)
    user.qs("wait", job)
    assert user.qs("logs", job).out == "old\nstdin\n"


def test_a_job_that_writes_to_its_input_harms_neither_the_next_nor_the_original(user):
    write(user.cwd, {"data": "pure\n"})
    job = user.sh("cat data > {}.out; echo spoilt >> data", "--input", "data", "--array", "1-4")
    user.qs("wait", job)
    assert listing(user.cwd) == dict.fromkeys(
        ["data", "1.out", "2.out", "3.out", "4.out"], "pure\n"
    )


def test_each_job_gets_only_its_own_input(user):
    write(user.cwd, {"in/a.txt": "A", "in/b.txt": "B", "list": "in/a.txt\nin/b.txt\n"})
    options = ("--each-line", "list", "--input", "{}", "--output", "out/{stem}.*")
    job = user.sh(
        "cat in/* > out/{stem}.dat; touch junk; echo {}", *options, "--stdout", "log/{stem}"
    )
    user.qs("wait", job)
    assert listing(user.cwd / "out") == {"a.dat": "A", "b.dat": "B"}
    assert (user.qs("logs", f"{job}.1").out, (user.cwd / "junk").exists()) == ("in/b.txt\n", False)


def test_a_snapshot_is_the_work_tree_as_it_is(user):
    write(user.cwd, {".gitignore": "*.big\n", "top.txt": "1", "gone": "", "sub/x.big": ""})
    for words in ("init -q", "add -A"):
        subprocess.run(["git", *words.split()], cwd=user.cwd, check=True)
    write(user.cwd, {"top.txt": "edited", "sub/new.txt": "untracked"})
    (user.cwd / "gone").unlink()
    script = "cat ../top.txt new.txt; find .. -type f | sort > found"
    job = user.sh(script, "--snapshot", "--cwd", "sub")
    user.qs("wait", job)
    assert user.qs("logs", job).out == "editeduntracked"
    found = set(lines(user.cwd / "sub/found")) - {"../sub/found"}
    assert found == {"../.gitignore", "../sub/new.txt", "../top.txt"}


def test_outputs_come_back_from_all_of_a_snapshot(user):
    write(user.cwd, {"s[1]/in": ""})
    subprocess.run(["git", "init", "-q"], cwd=user.cwd, check=True)
    start = ("--snapshot", "--cwd", "s[1]")
    user.qs("wait", user.sh("mkdir ../up; touch ../up/new here", *start))
    named = ("--output", "../res/a", "--output", "../*/*.png", "--checkpoint-exit-code", "9")
    script = "test -e ../state || { touch ../state; exit 9; }; touch ../res/a ../res/b.png c.png"
    user.qs("wait", user.sh(script, *start, *named))
    arrived = {name for name in listing(user.cwd) if not name.startswith(".git")}
    assert arrived == {"s[1]/in", "s[1]/here", "s[1]/c.png", "up/new", "res/a", "res/b.png"}


def test_a_snapshot_keeps_a_link_that_has_replaced_a_tracked_directory(user):
    write(user.cwd, {"data/old": ""})
    for words in ("init -q", "add -A"):
        subprocess.run(["git", *words.split()], cwd=user.cwd, check=True)
    (user.cwd / "data").rename(user.cwd / "moved")
    (user.cwd / "data").symlink_to("moved")
    assert user.qs("run", "--snapshot", "--", "readlink", "data").out == "moved\n"


def test_a_snapshot_leaves_out_a_submodule_that_has_lost_its_repository(user):
    write(user.cwd, {"kept": ""})
    (user.cwd / "module/.git").mkdir(parents=True)
    for words in ("init -q", f"update-index --add --cacheinfo 160000,{'1' * 40},module"):
        subprocess.run(["git", *words.split()], cwd=user.cwd, check=True)
    assert user.qs("run", "--snapshot", "--", "ls").out == "kept\n"


def test_the_python_of_a_virtual_environment_stays_in_it(user):
    venv.create(user.cwd / "env", symlinks=True)
    ran = user.qs("run", "--sandbox", "--", "env/bin/python", "-c", "import sys; print(sys.prefix)")
    assert ran.out == f"{user.cwd}/env\n"


def test_missing_directories_are_made_under_the_submissions_umask(user):
    user.sh("true", "--sandbox", "--hold")  # It keeps a courier that has another umask.
    user.run("sh", "-c", "umask 007; qs submit --wait --sandbox --stdout a/log -- true")
    assert stat.S_IMODE((user.cwd / "a").stat().st_mode) == 0o770


def test_logs_shows_a_jobs_own_stream_where_another_took_its_path(user):
    user.qs("wait", job := user.sh("echo {}", "--sandbox", "--array", "0-1", "--stdout", "log"))
    assert [user.qs("logs", f"{job}.{proc}").out for proc in "01"] == ["0\n", "1\n"]


def test_a_changed_input_that_stays_behind_is_named(user):
    write(user.cwd, {"result": "old", "same": ""})
    job = user.sh("echo new > result", "--input", ".")
    assert user.qs("wait", job).err.endswith("if --output names them: result\n")
    assert lines(user.cwd / "result") == ["old"]


@pytest.mark.parametrize(("name", "depth"), [("d", 1_100), ("d" * 200, 25)], ids=["deep", "long"])
def test_a_tree_of_any_depth_costs_no_other_output_and_is_removed(user, name, depth):
    code = f"import os\nfor _ in range({depth}): os.mkdir({name!r}); os.chdir({name!r})"
    options = ("--output", "ok") if len(name) == 1 else ("--sandbox",)
    job = user.sh(f'touch ok; {sys.executable} -c "{code}"', *options)
    said = user.qs("wait", job, status=int(len(name) > 1)).err
    assert (user.cwd / "ok").exists() and ("too long" in said) == (len(name) > 1)
    until(lambda: not os.listdir(user.home / "node/scratch"))


def test_a_pattern_passes_the_links_that_it_names_and_directories_keep_their_group(user):
    (user.cwd / "real").mkdir()
    (user.cwd / "plots").symlink_to("real")
    user.cwd.chmod(0o2755)
    user.qs("wait", user.sh("mkdir d; touch plots/a.png", "--output=plots/*.png", "--output=d"))
    assert (user.cwd / "real/a.png").exists() and (user.cwd / "d").stat().st_mode & stat.S_ISGID


@pytest.mark.parametrize("options", [["--sandbox"], ["--disk", "1G"]])
def test_tmpdir_is_short_enough_for_sockets(user, options):
    code = "import multiprocessing, os; multiprocessing.Manager(); t = os.environ['TMPDIR']"
    code += "; print(t, os.path.realpath(t))"
    link, target = user.qs("run", *options, "--", BIN / "python", "-c", code).out.split()
    assert target.startswith(str(user.home)) and not os.path.lexists(link)


def test_a_tmpdir_that_the_job_makes_afresh_is_private_and_removed(user):
    script = 'rm -rf "$TMPDIR"; mkdir "$TMPDIR"; touch "$TMPDIR/a"; stat -c "%n %a" "${TMPDIR%/*}"'
    holder, mode = user.qs("run", "--sandbox", "--", "sh", "-c", script).out.split()
    assert holder.startswith("/tmp/qyard-") and mode == "700" and not os.path.lexists(holder)


def test_the_tmpdir_of_a_killed_runner_is_swept_and_a_running_jobs_is_not(lab, gate):
    lab.join("node")
    for name in ("spared", "doomed"):
        script = f"echo $TMPDIR > {name}.tmp; echo $PPID > {name}; {gate.wait}"
        lab.sh(script, "--disk", "1M", "--no-rerun")
        runner = pid_in(lab.cwd / name)
    kill_and_wait(runner)
    lab.sh("true", "--disk", "1M", "--wait")
    spared, doomed = ((lab.cwd / f"{n}.tmp").read_text().strip() for n in ("spared", "doomed"))
    assert os.path.isdir(spared) and not os.path.lexists(os.path.dirname(doomed))


def test_the_environment_leaves_the_submit_host_behind(user):
    own = {"SSH_AUTH_SOCK": "/x", "TMPDIR": "/x", "HOME": "/nowhere", "MINE": "kept"}
    ran = user.qs("run", "--sandbox", "--", "sh", "-c", "touch $HOME/a $TMPDIR/b c; env", env=own)
    found = dict(line.split("=", 1) for line in ran.out.splitlines() if "=" in line)
    assert (found["MINE"], "SSH_AUTH_SOCK" in found) == ("kept", False)
    assert found["PWD"] == found["_CONDOR_SCRATCH_DIR"] != str(user.cwd)
    assert list(listing(user.cwd)) == ["c"] and not os.path.exists(found["PWD"])


@pytest.mark.parametrize(
    ("commands", "seen"),
    [
        ("transfer_input_files = a/x.txt, b", "b/x.txt b/y/z x.txt"),
        ("transfer_input_files = b/", "x.txt y/z"),
        (
            "transfer_input_files = a/x.txt,b/x.txt\npreserve_relative_paths = true",
            "a/x.txt b/x.txt",
        ),
        (
            "initialdir = b\ntransfer_input_files = y/z,../a/x.txt\npreserve_relative_paths=True",
            "x.txt y/z",
        ),
        ("should_transfer_files = YES", ""),
    ],
)
def test_inputs_are_named_as_htcondor_names_them(user, commands, seen):
    write(user.cwd, {"a/x.txt": "a", "b/x.txt": "b", "b/y/z": "z"})
    ran = condor(user, "find . -type f ! -name job.sh | cut -c3- | sort", commands)
    assert output_of(user, ran).split() == seen.split()


MAKE = "mkdir -p d/e; echo 1 > top; echo 2 > d/e/low; echo said"


@pytest.mark.parametrize(
    ("commands", "arrived"),
    [
        ("should_transfer_files = YES", "top"),
        ('transfer_output_files = ""', ""),
        ("transfer_output_files = d/e/low", "low"),
        ("transfer_output_files = d", "d/e/low"),
        ("transfer_output_files = d/e/low, d", "d/e/low low"),
        ("transfer_output_files = log, top\noutput = log", "log top"),
        ('output = log\ntransfer_output_remaps = "log = r/"', "r/log top"),
        ("transfer_output_files = d/, top", "e/low top"),
        ("transfer_output_files = d/e/low\npreserve_relative_paths = yes", "d/e/low"),
        ('transfer_output_remaps = "top = res/$(Process)/r\\;1.txt"', "res/0/r;1.txt"),
        (
            'transfer_output_files = d, top\ntransfer_output_remaps = "d=x/y; top=/dev/null"',
            "x/y/e/low",
        ),
        (
            "should_transfer_files = YES\ninitialdir = w\noutput = o/ut\nerror = o/ut",
            "w/o/ut w/top",
        ),
    ],
)
def test_outputs_arrive_where_htcondor_puts_them(user, commands, arrived):
    condor(user, MAKE, commands)
    assert sorted(listing(user.cwd)) == arrived.split()


@pytest.mark.parametrize(
    ("commands", "cause"),
    [
        ("transfer_input_files = a/x.txt, b/x.txt", "would both be x.txt"),
        ("transfer_input_files = a/, b/", "would both be x.txt"),
        ("transfer_input_files = a/x.txt, https://example.org/x.txt", "would both be x.txt"),
        ("transfer_input_files = nothing", "nothing: No such file"),
        ("transfer_input_files = fifo", "not a regular file"),
        ("transfer_input_files = in.$(Cluster)", "cannot depend on $(Cluster)"),
        ("transfer_input_files = osdf:///a/b", "only http and https"),
        ("transfer_input_files = http://[oops/x", "is not a valid URL"),
        ("transfer_output_files = a/x.txt, b/x.txt", "would both arrive as"),
        ("transfer_output_files = ../x", "not inside the sandbox"),
        ("transfer_output_files = /etc/passwd", "not inside the sandbox"),
        ('transfer_output_remaps = "x"', "job.sub:2: 'x' is not a remap"),
        (
            "should_transfer_files = NO\ntransfer_input_files = a",
            "job.sub:3: should_transfer_files = NO",
        ),
        ("should_transfer_files = maybe", "YES, NO, IF_NEEDED"),
    ],
)
def test_what_cannot_work_is_refused_at_submit(user, commands, cause):
    write(user.cwd, {"a/x.txt": "same", "b/x.txt": "same"})
    os.mkfifo(user.cwd / "fifo")
    assert cause in condor(user, "true", commands, status=2).err


@pytest.mark.parametrize(
    ("commands", "is_in_place", "is_frozen"),
    [
        ("", True, False),
        ("should_transfer_files = IF_NEEDED", True, False),
        ("should_transfer_files = NO\ncopy_to_spool = true", True, True),
        ("copy_to_spool = true", True, True),
        ("should_transfer_files = YES\ntransfer_executable = false", False, False),
    ],
)
def test_where_a_job_runs_and_which_copy_of_its_program(user, commands, is_in_place, is_frozen):
    job = condor(user, "echo old; pwd", commands, "--hold", status=1).out.strip()
    write(user.cwd, {"job.sh": "#!/bin/sh\necho new; pwd"})
    user.qs("release", job)
    user.qs("wait", job)
    version, cwd = user.qs("logs", job).out.split()
    assert (cwd == str(user.cwd), version == "old") == (is_in_place, is_frozen)


@pytest.mark.parametrize(("when", "arrived"), [("ON_EXIT", "log top"), ("ON_SUCCESS", "log")])
def test_a_failed_jobs_outputs_come_back_unless_it_says_otherwise(user, when, arrived):
    condor(user, f"{MAKE}; exit 3", f"when_to_transfer_output = {when}\noutput = log", status=1)
    assert (sorted(listing(user.cwd)), user.job("last")["ExitCode"]) == (arrived.split(), 3)


def test_a_missing_output_fails_the_job_and_the_others_arrive(user):
    job = user.sh("touch made", "--output", "made", "--output", "forgotten")
    assert "forgotten was not made" in user.qs("wait", job, status=1).err
    assert (user.job(job)["FailureCause"], list(listing(user.cwd))) == ("transfer", ["made"])


@pytest.mark.parametrize("name", ["result", "r" * 255], ids=["short", "longest"])
def test_jobs_that_make_the_same_name_lose_nothing(user, name):
    job = user.sh(f"echo {{}} > {name}; echo same > notes", "--sandbox", "--array", "1-3")
    assert "was taken by another output" in user.qs("wait", job).err
    found = listing(user.cwd)
    assert (sorted(found.values()), name in found) == (["1\n", "2\n", "3\n", "same\n"], True)


@pytest.mark.parametrize(
    "named", [(), ("--output", "leak", "--output", "dir/secret", "--output", "ok")]
)
def test_no_link_reads_outside_the_sandbox(user, tmp_path_factory, named):
    write(outside := tmp_path_factory.mktemp("outside"), {"secret": "secret"})
    script = (
        f"ln -s {outside}/secret leak; ln -s {outside} dir; mkfifo pipe; echo x > x; ln -s x ok"
    )
    said = user.qs("wait", user.sh(script, "--sandbox", *named), status=int(bool(named))).err
    assert "leak" in said and listing(outside) == {"secret": "secret"}
    assert listing(user.cwd) == ({"ok": "x\n"} if named else {"ok": "x\n", "x": "x\n"})
    assert not any(path.is_symlink() for path in user.cwd.iterdir())


def test_a_job_that_swaps_its_sandbox_for_a_link_gets_nothing_by_it(user, tmp_path_factory):
    write(outside := tmp_path_factory.mktemp("outside"), {"secret": "secret"})
    job = user.sh(f"cd ..; rmdir sandbox; ln -s {outside} sandbox", "--sandbox")
    assert "leads out" in user.qs("wait", job, status=1).err
    assert (listing(user.cwd), listing(outside)) == ({}, {"secret": "secret"})


def test_no_output_is_written_through_a_link_and_a_blocked_one_waits(user, tmp_path_factory):
    write(outside := tmp_path_factory.mktemp("outside"), {"file": "safe"})
    (user.cwd / "dir").symlink_to(outside)
    (user.cwd / "file").symlink_to(outside / "file")
    (user.cwd / "taken").mkdir()
    job = user.sh("mkdir dir; echo job | tee dir/file file taken", "--sandbox")
    assert "safe in the pool" in user.qs("wait", job, status=1).err
    assert (listing(outside), lines(user.cwd / "file")) == ({"file": "safe"}, ["job"])
    assert user.job(job)["OutputState"] == "blocked" and "cannot write" in user.qs("why", job).out
    (user.cwd / "dir").unlink()
    (user.cwd / "taken").rmdir()
    write(user.cwd, {"file": "edited since\n"})
    user.qs("wait", job)
    assert listing(user.cwd) == {"dir/file": "job\n", "taken": "job\n", "file": "edited since\n"}


def test_logs_follows_a_stream_that_is_yet_to_be_delivered(user, gate):
    job = user.sh(f"echo one; {gate.wait}; echo two", "--sandbox", "--stdout", "log")
    follower = user.start("qs", "logs", job, "-f")
    assert follower.stdout.readline() == b"one\n" and not (user.cwd / "log").exists()
    gate.open()
    assert follower.stdout.read() == b"two\n"


@contextlib.contextmanager
def web_server(body):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.headers.get("Range"))
            if self.path != "/data%20set.bin":
                self.send_error(404)
                return
            start = int((asked[-1] or "bytes=0-")[6:-1])
            self.send_response(206 if start else 200)
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            self.send_header("Content-Length", str(len(body) - start))
            self.end_headers()
            self.wfile.write(body[start : start + len(body) // 2])  # And then the line breaks.

        def log_message(self, *_):
            pass

    asked = []
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def test_the_node_fetches_a_url_and_goes_on_after_a_break(user):
    with web_server(body := os.urandom(200_000)) as (site, asked):
        job = user.sh("cp data* copy", "--hold", "--input", f"{site}/data set.bin")
        assert not asked
        user.qs("release", job)
        user.qs("wait", job)
        assert ((user.cwd / "copy").read_bytes(), asked) == (body, [None, "bytes=100000-"])
        assert (
            "answered 404" in user.qs("wait", user.sh("true", "--input", f"{site}/x"), status=1).err
        )
        assert user.job("last")["FailureCause"] == "transfer"


def test_the_node_copies_a_file_url_when_the_job_starts(user):
    (staging := user.cwd / "staging").mkdir()
    job = user.sh("cp data* copy", "--hold", "--input", f"file://{staging}/data set")
    (staging / "data set").write_bytes(body := os.urandom(3_000_000))
    user.qs("release", job)
    user.qs("wait", job)
    assert (user.cwd / "copy").read_bytes() == body
    os.mkfifo(staging / "pipe")
    for name, cause in (("none", "No such file"), ("pipe", "not a regular file")):
        job = user.sh("true", "--input", f"file://{staging}/{name}")
        assert cause in user.qs("wait", job, status=1).err
        assert user.job(job)["FailureCause"] == "transfer"


@contextlib.contextmanager
def silent_server():
    """Gives its URL, and a function that waits for a request and returns the connection."""

    def accept():
        connection = stack.enter_context(server.accept()[0])
        connection.recv(1 << 16)
        return connection

    with contextlib.ExitStack() as stack:
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server.settimeout(60)
        yield f"http://127.0.0.1:{server.getsockname()[1]}/data", accept


def test_a_job_that_is_held_while_a_server_is_silent_has_not_started(user):
    with silent_server() as (url, accept):
        job = user.sh("true", "--input", url)
        first = accept()
        user.qs("hold", job)
        assert first.recv(1) == b""
        user.qs("release", job)
        accept().sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")
        user.qs("wait", job)
    assert user.job(job)["NumJobStarts"] == 1


def test_a_server_that_always_begins_again_and_breaks_off_is_given_up(user):
    with silent_server() as (url, accept):
        job = user.sh("true", "--input", url)
        for size in (2, 1, 2, 1, 2, 1):
            with accept() as connection:
                connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\n" + b"x" * size)
        assert f"cannot get {url}" in user.qs("wait", job, status=1, timeout_s=60).err


def test_a_job_that_is_suspended_while_its_inputs_come_starts_when_it_is_resumed(user):
    with silent_server() as (url, accept):
        job = user.sh(f"touch {user.cwd}/ran", "--input", url)
        connection = accept()
        user.qs("suspend", job)
        user.qs("wait", user.sh("true"))  # By now the node has had the order.
        connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")
        assert connection.recv(1) == b""
        user.qs("wait", user.sh("true"))
        assert not (user.cwd / "ran").exists()
        user.qs("resume", job)
        user.qs("wait", job)
    assert (user.cwd / "ran").exists()


def test_checkpoint_files_need_something_that_saves_them(user):
    said = user.qs("submit", "--checkpoint-file", "state", "--", "true", status=2).err
    assert "add --checkpoint-exit-code" in said


def test_python_waits_for_outputs_and_can_fetch_them_again(user, monkeypatch):
    monkeypatch.setenv("QYARD_HOME", str(user.home))
    monkeypatch.chdir(user.cwd)
    write(user.cwd, {"seed": "s"})
    with qyard.connect() as pool:
        batch = pool.submit(["cp", "seed", "{}.out"], array=range(20), inputs=["seed"])
        assert all((user.cwd / f"{job.item}.out").exists() for job in batch.as_completed())
        assert batch.fetch(to="again") == len(listing(user.cwd / "again")) == 20
    until(lambda: not os.listdir(user.home / "node/scratch"))


@pytest.mark.parametrize("option", ["--input", "--stdout", "--log", "--image"])
def test_a_dry_run_refuses_a_url_that_cannot_be_served(user, option):
    refused = user.qs("submit", "--dry-run", option, "s3://bucket/a", "--", "true", status=2)
    assert "s3://bucket/a is not supported" in refused.err
