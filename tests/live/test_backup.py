"""qm backup, restore, move, check and salvage, on real pools."""

import contextlib
import os
import shutil
import sqlite3

import pytest

from tests.live.rig import is_alive, kill_and_wait, lines, pid_in, until

LARGE = "head -c 100000 /dev/zero"


def stop(lab):
    lab.qm.terminate()
    assert lab.qm.wait(60) == 0


def qm(user, *words, status=0):
    return user.run("qm", *words, status=status)


def contents(pool):
    return {file.name: file.read_bytes() for file in pool.glob("store.sqlite*") if file.is_file()}


def test_a_running_pool_is_restored_in_place_and_no_number_comes_again(lab, gate, tmp_path):
    lab.join("n", cpus=4)
    (lab.cwd / "input").write_bytes(data := os.urandom(50_000))
    lab.qs("wait", done := lab.sh(LARGE))
    held = lab.sh("cat input", "--input", "input", "--hold")
    through = lab.sh(f"echo >> through; {gate.wait}")
    ending = lab.sh("echo >> ending; until [ -e go ]; do sleep 0.1; done")
    until(lambda: lab.states(through) + lab.states(ending) == ["running"] * 2)
    token = lab.token("--user", "ann")
    qm(lab, "backup", lab.pool, backup := tmp_path / "backup")
    assert "is sound" in qm(lab, "check", backup).err
    assert "missing" in qm(lab, "serve", backup, status=1).err

    (lab.cwd / "go").touch()
    lab.qs("release", held)
    lab.qs("wait", ending, held)
    later = lab.sh("echo $$ > pid; exec sleep 600")
    pid = pid_in(lab.cwd / "pid")
    qm(lab, "token", lab.pool, "revoke", "ann")
    assert "is serving" in qm(lab, "restore", lab.pool, backup, status=1).err
    stop(lab)
    assert "set-aside-" in qm(lab, "restore", lab.pool, backup).err
    lab.serve()

    until(lambda: not is_alive(pid))
    assert "was restored" in lab.qs("jobs", later, status=1).err
    assert "revoked" in lab.qs("jobs", "--pool", token, status=1).err
    gate.open()
    lab.qs("release", held)
    lab.qs("wait", through, ending, held, new := lab.sh("true"))
    assert int(new) > 1_000_000
    assert lab.qs("logs", held).raw == data and len(lab.qs("logs", done).raw) == 100_000
    assert [len(lines(lab.cwd / name)) for name in ("through", "ending")] == [1, 2]
    (old,) = lab.pool.glob("set-aside-*/store.sqlite")
    assert max(serials(old)) + 1_000_000 < max(serials(lab.pool / "store.sqlite"))
    assert max(serials(old)) not in serials(lab.pool / "store.sqlite")  # It came after the backup.
    assert "is sound" in qm(lab, "check", lab.pool).err


def serials(store):
    with contextlib.closing(sqlite3.connect(store)) as database:
        return {serial for (serial,) in database.execute("SELECT serial FROM results")}


def test_backups_of_a_busy_pool_are_whole(lab, tmp_path):
    lab.join("n")
    lab.reload("[spool]\nkeep_unused = 0\nkeep_outputs = 0\n[retention]\nhistory = 1\n")
    script = f"""while [ ! -e stop ]; do head -c 9999 /dev/urandom > in
        qs submit --input in --array 1-4 -- sh -c 'cp in out{{}}; {LARGE}' >> ids; done"""
    churn = lab.start("sh", "-c", script)
    until((lab.cwd / "out1").exists)
    for number in range(2):
        qm(lab, "backup", lab.pool, tmp_path / f"backup{number}")
        qm(lab, "check", tmp_path / f"backup{number}")
    qm(lab, "check", lab.pool)
    (lab.cwd / "stop").touch()
    assert churn.wait(60) == 0


def test_a_personal_pool_comes_back_from_nothing(newcomer, tmp_path):
    newcomer.qs("wait", done := newcomer.sh("echo kept"))
    running = newcomer.sh("[ -e again ] || exec sleep 600")
    until(lambda: newcomer.states(running) == ["running"])
    qm(newcomer, "backup", newcomer.home, backup := tmp_path / "backup")
    newcomer.qs("pool", "stop", "--now")
    shutil.rmtree(newcomer.home)
    (newcomer.cwd / "again").touch()
    qm(newcomer, "restore", newcomer.home, backup)
    newcomer.qs("wait", running)
    assert newcomer.qs("logs", done).out == "kept\n"


def test_mistakes_are_refused_and_change_nothing(lab, newcomer, tmp_path):
    assert "inside" in qm(lab, "backup", lab.pool, lab.pool / "copy", status=2).err
    assert "not empty" in qm(lab, "backup", lab.pool, tmp_path, status=1).err
    qm(lab, "backup", lab.pool, backup := tmp_path / "backup")
    assert "is a backup" in qm(lab, "restore", backup, lab.pool, status=2).err
    assert "not a backup" in qm(lab, "restore", tmp_path / "new", lab.pool, status=2).err
    qm(lab, "init", other := tmp_path / "other", *(("--user", "root") * (os.geteuid() == 0)))
    assert "another pool" in qm(lab, "restore", other, backup, status=1).err
    assert "is sound" in qm(lab, "salvage", other, status=1).err
    os.truncate(backup / "backup.sqlite", 10_000)
    stop(lab)
    assert "damaged" in qm(lab, "restore", lab.pool, backup, status=1).err
    assert not [*tmp_path.glob("*/set-aside-*"), *tmp_path.glob("new")]


def test_check_names_each_file_that_is_missing_or_damaged(lab):
    lab.join("n")
    lab.qs("wait", lab.sh(LARGE))
    (lab.cwd / "tree").mkdir()
    (lab.cwd / "tree/leaf").write_bytes(b"leaf" * 1000)
    lab.sh("true", "--input", "tree", "--hold")
    assert "is sound, with 2 submissions" in qm(lab, "check", lab.pool).err
    (output,), (token,) = lab.pool.glob("output/*"), lab.pool.glob("tokens/*")
    (leaf,) = (f for f in lab.pool.glob("spool/*/jobs/2/*") if f.stat().st_size == 4000)
    output.unlink()
    leaf.chmod(0o600)
    leaf.write_bytes(b"lief" * 1000)
    sound_token = token.read_bytes()
    token.write_text("{")
    checked = qm(lab, "check", lab.pool, status=1)
    token.write_bytes(sound_token)
    assert f"{output} is missing: the kept output of 1.0" in checked.out
    assert f"{leaf} is damaged: an input of 2, leaf" in checked.out
    assert str(token) in checked.out and "has 3 faults" in checked.err


@pytest.mark.parametrize("victim", ["store.sqlite-wal", "store.sqlite", "all of it"])
def test_damage_is_named_and_what_is_left_can_be_salvaged(lab, victim):
    submit = """if 1:
        import qyard
        with qyard.connect() as pool:
            for _ in range(40):
                pool.submit(["true", "x" * 3000], hold=True)
    """
    lab.run("python", "-c", submit)
    if victim == "store.sqlite":
        stop(lab)
    else:
        kill_and_wait(lab.qm.pid)
    if victim == "all of it":
        (lab.pool / "store.sqlite").unlink()
    else:
        with (lab.pool / victim).open("r+b") as file:
            file.seek(file.seek(0, os.SEEK_END) * 3 // 4)
            file.write(bytes(8 << 10))
    before = contents(lab.pool)
    before.pop("store.sqlite-shm", None)  # Only an index of the log.
    said = qm(lab, "serve", lab.pool, status=1).err
    assert f"{lab.pool}/store.sqlite" in said and f"qm salvage {lab.pool}" in said
    assert f"{lab.pool}/store.sqlite" in qm(lab, "check", lab.pool, status=1).out
    assert before.items() <= contents(lab.pool).items()

    qm(lab, "salvage", lab.pool)
    (aside,) = lab.pool.glob("set-aside-*")
    assert before.items() <= contents(aside).items()
    lab.serve()
    assert len(lab.jobs()) in (range(1) if victim == "all of it" else range(10, 41))
    assert int(lab.sh("true")) > 1_000_000
    qm(lab, "check", lab.pool)


def test_a_pool_moves_to_postgresql_and_back_under_a_running_job(lab, gate, postgres, tmp_path):
    lab.join("n")
    lab.qs("wait", done := lab.sh("echo kept", "--key", "ké\\y"))
    running = lab.sh(f"echo >> starts; {gate.wait}")
    until(lambda: lab.states(running) == ["running"])
    stop(lab)
    url = postgres.url(postgres.new_database())
    assert "s3cret" not in qm(lab, "move", lab.pool, "--database", url).err
    assert not contents(lab.pool)
    serve_on_postgresql(lab)
    assert lab.sh("echo kept", "--key", "ké\\y") == done and lab.sh("true", "--hold") == "3"
    assert "is sound, with 3 submissions" in qm(lab, "check", lab.pool).err
    qm(lab, "backup", lab.pool, backup := tmp_path / "backup")
    assert not any(b"s3cret" in file.read_bytes() for file in backup.iterdir() if file.is_file())

    stop(lab)
    assert "--database" in qm(lab, "restore", lab.pool, backup, status=2).err
    assert "holds a pool" in qm(lab, "restore", lab.pool, backup, "--database", url, status=1).err
    qm(lab, "restore", lab.pool, backup, "--database", postgres.url(postgres.new_database()))
    serve_on_postgresql(lab)
    assert lab.qs("logs", done).out == "kept\n"
    lab.reload("[retention]\nhistory = 1\n")
    until(lambda: "dropped from the history" in lab.qs("jobs", done, status=None).err)
    lab.reload()

    stop(lab)
    qm(lab, "move", lab.pool, "--database", "sqlite")
    lab.serve()
    gate.open()
    lab.qs("wait", running)
    assert len(lines(lab.cwd / "starts")) == 1 and lab.states("3") == ["held"]
    qm(lab, "check", lab.pool)


def serve_on_postgresql(lab):
    """The process that serves is then a child of the one that was started."""
    before = lab.log("qm").count("serving")
    lab.qm = lab.daemon("qm", "qm", "serve", lab.pool)
    until(lambda: lab.log("qm").count("serving") > before)


def test_root_backs_up_and_restores_a_pool_that_is_not_roots(own_campus):
    root, pool = own_campus, own_campus.pool
    backup, copy = pool.parent / "backup", pool.parent / "copy"
    qm(root, "backup", pool, backup)
    qm(root, "restore", copy, backup)
    assert "is sound" in qm(root, "check", copy).err
    owners = {file.lstat().st_uid for top in (backup, copy) for file in (top, *top.rglob("*"))}
    assert owners == {pool.stat().st_uid} != {0}
