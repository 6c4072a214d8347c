"""Makes a store of this release's format from real jobs, for every later release to open.

As root: unshare -munpf --mount-proc python -m tests.live.stores.make
It works as ada on a host named head, in its own /srv, so that nothing of the real one gets in.
Its daemons end with it, since it is the first process there.
"""

import contextlib
import fcntl
import gzip
import json
import os
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

from qyard.manager.store.schema import FORMAT_VERSION, TABLES
from tests.data import ROOT
from tests.live.rig import BIN, Lab, User, kill_and_wait, until
from tests.live.sites import link
from tests.live.test_pilot_systems import BY_HAND

HERE, TOP = Path(__file__).parent, Path("/srv")
SHOWN = "ClusterId,ProcId,Owner,JobState,Argv,Item,ExitCode,FailureCause,NumJobStarts,HoldReason"
SHOWN += ",RequestCpus,RequestMemory,JobPrio,Colour,DAG_NodesTotal,DAG_NodesDone,OutputState"
FILES = {
    "true.sub": "executable = /bin/true\nqueue\n",
    "held.sub": "executable = /bin/true\nhold = true\nqueue\n",
    "policy.sub": "executable = /bin/false\non_exit_hold = ExitCode != 0\n+Colour = 3\nqueue\n",
    "inner.dag": "JOB X true.sub\n",
    "ended.dag": "JOB A true.sub\nSCRIPT POST A /bin/true\nSUBDAG EXTERNAL B inner.dag\n",
    "live.dag": "JOB A true.sub\nJOB B held.sub\nRETRY B 2\nPARENT A CHILD B\n",
    "script.sh": "#!/bin/sh\n#SBATCH --job-name=script --array=1-2\necho $SLURM_ARRAY_TASK_ID\n",
    "items": "é\nb c\n",
    "queue.toml": BY_HAND,
}


def run_jobs(ada, top):
    for name, text in FILES.items():
        (ada.cwd / name).write_text(text)
    ended = [
        ada.sh("echo out; echo err >&2", "--key", "first", "--name", "greeting"),
        ada.sh("exit {}", "--array", "0-2", "--retries", "1"),
        ada.sh("echo {}", "--each-line", "items", "--memory", "64M"),
        ada.sh("kill -9 $$"),
        ada.submit("--input", "items", "--output", "copy", "--", "cp", "items", "copy"),
        ada.sh("true", "--nodes", "2"),
        *map(ada.submit, ("script.sh", "ended.dag")),
    ]
    for job in ended:
        ada.qs("wait", job, status=None)
    ada.qs("run", "--", "true")
    ada.qs("wait", ada.submit("policy.sub"), status=1)
    ada.qs("wait", f"{ada.submit('live.dag')}/A")
    array = ada.sh("true", "--array", "1-20", "--hold", "--after", ended[0])
    ada.qs("edit", f"{array}.3", "Colour=7")
    ada.qs("cancel", f"{array}.4")
    ada.sh("true", "--after", array)
    running = ada.sh("sleep 600", "--array", "1-2")
    until(lambda: ada.states(running) == ["running"] * 2)
    ada.qs("suspend", f"{running}.1")
    guest = top.sh("sleep 600", "--sandbox")
    until(lambda: top.states(guest) == ["running"])
    ada.qs("pilots", "add", "./queue.toml", "--cpus", "32", "--max", "1")
    ada.sh("true", "--cpus", "32", "--sandbox")
    until(lambda: json.loads(ada.qs("pilots", "--json").out)[0]["queued"])
    (ada.cwd / "gone").mkdir()
    blocked = ada.sh("true", "--sandbox", "--stdout", "gone/out", "--hold")
    (ada.cwd / "gone").rmdir()
    (ada.cwd / "gone").touch()
    ada.qs("release", blocked)
    ada.qs("wait", blocked, status=1)


def counts(store):
    with contextlib.closing(sqlite3.connect(store)) as database:
        return {t: database.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in TABLES}


def as_ada(lab):
    token = lab.token("--user", "ada", "--admin")
    return User(lab.root / "ada", QYARD_POOL=str(token))


def main():
    assert os.getpid() == 1, __doc__
    private = {str(ROOT), sys.prefix, sys.base_prefix, "root"}
    private |= {name for name in [socket.gethostname()] if len(name) > 3}
    set_up = f"hostname head && ip link set lo up && mount -t tmpfs tmpfs {TOP} && mkdir {TOP}/bin"
    subprocess.run(f"{set_up} && mount --bind {BIN} {TOP}/bin", shell=True, check=True)
    (TOP / "passwd").write_text("ada:x:0:0::/srv:/bin/sh\nroot:x:0:0::/srv:/bin/sh\n")
    subprocess.run(["mount", "--bind", TOP / "passwd", "/etc/passwd"], check=True)
    os.environ.clear()
    os.environ.update(PATH="/usr/bin:/bin", TMPDIR=str(TOP))
    upstream, lab = Lab(TOP / "a"), Lab(TOP / "b")
    lab.name = "campus"
    for name in ("n1", "n2"):
        lab.join(name, cpus=4)
    link(lab, upstream)
    ada, top = as_ada(lab), as_ada(upstream)
    ada.env["PATH"] = top.env["PATH"] = f"{TOP}/bin:/usr/bin:/bin"
    run_jobs(ada, top)
    store = lab.pool / "store.sqlite"
    logged = ada.sh("true", "--hold", "--log", "events.log")
    with (ada.cwd / "events.log").open("a") as log:  # So that a page stays half written.
        fcntl.flock(log, fcntl.LOCK_EX)
        ada.qs("cancel", logged)
        until(lambda: counts(store)["pages"])
        jobs = json.loads(ada.qs("jobs", "--all", "--json", "--columns", SHOWN).out)
        kill_and_wait(lab.qm.pid)
    with contextlib.closing(sqlite3.connect(store)) as database:
        database.execute(f"VACUUM INTO '{TOP}/made'")
    made = (TOP / "made").read_bytes()
    rows = counts(TOP / "made")
    assert all(rows.values()), rows
    for word in private:
        place = made.find(word.encode())
        assert place < 0, made[place - 80 : place + 80]
    (HERE / f"format-{FORMAT_VERSION}.sqlite.gz").write_bytes(gzip.compress(made, mtime=0))
    listed = ",\n".join(map(json.dumps, jobs))
    expected = f'{{"rows": {json.dumps(rows)},\n"jobs": [\n{listed}\n]}}\n'
    (HERE / f"format-{FORMAT_VERSION}.json").write_text(expected)


if __name__ == "__main__":
    main()
