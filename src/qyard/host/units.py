"""systemd units for our programs, and having systemd start them."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

from qyard.host.files import remove_if_present, write_durably
from qyard.host.state_dir import Post
from qyard.model.errors import InputError, RefusedError

READY_WITHIN_S = 60

_RELOAD = "ExecReload=/bin/kill -HUP $MAINPID"
_DESCRIPTIONS = {"qm": "manager", "qd": "node", "qe": "jobs"}
_SERVICES = {
    "qm": (_RELOAD, "Restart=on-failure"),
    "qd": (_RELOAD, "Restart=on-failure"),
    # A unit of its own, so that jobs outlive a crash of qd. It leaves when qd does, and the
    # next qd waits for it.
    "qe": ("Restart=always", "Delegate=yes", "OOMPolicy=continue", "TasksMax=infinity"),
}


class Units:
    """The system's, or else the user's own. Each is named `STEM-PROGRAM.service`."""

    def __init__(self, stem: str = "qyard", *, of_user: bool = False) -> None:
        self._stem, self._of_user = stem, of_user
        config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        self._folder = os.path.join(config, "systemd/user") if of_user else "/etc/systemd/system"

    def name(self, program: str) -> str:
        return f"{self._stem}-{program}.service"

    def enable(self, directory: str, commands: Mapping[str, Sequence[str]]) -> None:
        """By program, its arguments. Nothing is left behind if there is no systemd to take them."""
        texts = {program: self._text(program, directory, commands[program]) for program in commands}
        self.control("daemon-reload")
        for program, text in texts.items():
            write_public(os.path.join(self._folder, self.name(program)), text)
        self.control("daemon-reload")
        self.control("enable", *commands)

    def disable(self, *programs: str) -> None:
        self.control("disable", *programs)
        for program in programs:
            remove_if_present(os.path.join(self._folder, self.name(program)))
        self.control("daemon-reload")

    def start(self, post: Post) -> None:
        self.control("start", post.program)
        self.await_ready(post)

    def await_ready(self, post: Post) -> None:
        deadline_s = time.monotonic() + READY_WITHIN_S
        while not post.is_ready():
            if time.monotonic() > deadline_s:
                option = "--user-unit" if self._of_user else "-u"
                fix = f"see why: journalctl {option} {self.name(post.program)}"
                raise RefusedError(
                    f"{post.program} is not ready, and systemd keeps trying", fix=fix
                )
            time.sleep(0.05)

    def control(self, verb: str, *programs: str) -> None:
        ask_systemd("systemctl", *["--user"] * self._of_user, verb, *map(self.name, programs))

    def _text(self, program: str, directory: str, arguments: Sequence[str]) -> str:
        if self._of_user:  # The home directory, and with it this file, may be on many hosts.
            unit = [f"ConditionHost={os.uname().nodename}"]
        else:
            unit = ["Wants=network-online.target", f"RequiresMountsFor={_quoted(directory)}"]
            unit += ["After=network-online.target nss-user-lookup.target remote-fs.target"]
        if program == "qd":  # So that at shutdown it hands its jobs back while both are there.
            unit += [f"Wants={self.name('qe')}", f"After={self.name('qe')} {self.name('qm')}"]
        words = ["-m", f"qyard.cli.{program}", *(word.replace("$", "$$") for word in arguments)]
        lines = [
            "[Unit]",
            f"Description=qyard's {_DESCRIPTIONS[program]} ({program})",
            *unit,
            "StartLimitIntervalSec=0",
            "\n[Service]",
            f"ExecStart={' '.join(map(_quoted, (sys.executable, *words)))}",
            *_SERVICES[program],
            "RestartSec=3",
            "KillMode=mixed",
            f"SyslogIdentifier={program}",
            "\n[Install]",
            f"WantedBy={'default' if self._of_user else 'multi-user'}.target\n",
        ]
        return "\n".join(lines)


def ask_systemd(*command: str) -> None:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except FileNotFoundError:
        raise RefusedError(f"this needs systemd, and there is no {command[0]}") from None
    if done.returncode:
        words = " ".join(done.stderr.decode(errors="replace").split())
        raise RefusedError(f"{' '.join(command)} failed: {words}")


def require_root(what: str) -> None:
    if os.geteuid():
        fix = "use sudo; for the personal pool: qs pool enable"
        raise RefusedError(f"only root can have systemd start {what}", fix=fix)


def write_public(path: str, text: str) -> None:
    umask = os.umask(0o022)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    finally:
        os.umask(umask)
    write_durably(path, os.fsencode(text))
    os.chmod(path, 0o644)


def _quoted(word: str) -> str:
    if not word.isprintable():
        raise InputError(f"{word!r} has a character that a unit's file cannot hold")
    word = word.replace("%", "%%")
    if word and not any(character in word for character in " \"'\\;"):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'
