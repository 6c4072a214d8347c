"""Stands in for the system's systemd, which a test cannot have: it runs what units' files say."""

import configparser
import shlex
import subprocess
import sys
from pathlib import Path


def start(name):
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read_string(Path("/etc/systemd/system", name).read_text())
    for wanted in unit["Unit"]["Wants"].split():
        if wanted.endswith(".service"):
            start(wanted)
    command = shlex.split(unit["Service"]["ExecStart"].replace("%%", "%").replace("$$", "$"))
    with Path("/run", f"{name}.log").open("ab") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        subprocess.Popen(command, cwd="/", start_new_session=True, **streams)


if __name__ == "__main__":
    verb, *names = sys.argv[1:]
    if verb == "enable":  # With a root given, the real one needs no manager.
        subprocess.run(["/bin/systemctl", "--root=/", verb, *names], check=True)
    elif verb == "start":
        start(*names)
    elif verb != "daemon-reload":
        sys.exit(f"the stand-in cannot {verb}")
