"""Stands in for OpenPBS's qsub, qstat and qdel, after their manual pages. A job starts at once."""

import getopt
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

_HEADER = """
head:
                                                  Req'd  Req'd   Elap
Job ID  Username Queue Jobname SessID NDS TSK Memory Time  S Time
------- -------- ----- ------- ------ --- --- ------ ----- - -----
7.head  ada      workq other       --   1   1    1gb 01:00 Q   --"""


def install(directory):
    for name in ("qsub", "qstat", "qdel"):
        (directory / name).write_text(f'#!/bin/sh\nexec {sys.executable} {__file__} "$0" "$@"\n')
        (directory / name).chmod(0o755)


def qsub(spool, words):
    options, (script,) = getopt.getopt(words, "fl:j:o:m:r:S:N:q:")
    given = dict(options)
    with open(given["-o"], "wb") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        job = subprocess.Popen([given["-S"], script], start_new_session=True, **streams)
    (spool / f"{job.pid}.job").write_text(json.dumps(options))
    print(f"{job.pid}.head")


def qstat(spool, words):
    assert words[:3] == ["-a", "-w", "-u"]
    print(_HEADER)
    for path in spool.glob("*.job"):
        try:
            if psutil.Process(int(path.stem)).status() == psutil.STATUS_ZOMBIE:
                continue
        except psutil.NoSuchProcess:
            continue
        name = dict(json.loads(path.read_text()))["-N"][:15]
        print(f"{path.stem}.head {words[3]} workq {name} {path.stem} 1 2 1gb 00:10 R 00:00")


def qdel(spool, words):
    for word in words:
        os.killpg(int((spool / f"{word}.job").resolve(strict=True).stem), signal.SIGTERM)


if __name__ == "__main__":
    called = Path(sys.argv[1])
    globals()[called.name](called.parent, sys.argv[2:])
