"""Real users that the machine does not have: they exist in a private mount namespace."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.data import ROOT, need
from tests.live.rig import PIPE, User

# Each has a group of its own, with the same number. The password of ada is "ada's secret".
UIDS = {"ada": 61001, "bob": 61002, "cyd": 61003, "expired": 61004, "passwordless": 61005}
GROUP, GROUP_ID, GROUP_MEMBERS = "physics", 61100, ("ada", "cyd")
_PAM = "auth required pam_unix.so nullok nodelay\naccount required pam_unix.so\n"


def password(name):
    return f"{name}'s secret"


def need_accounts():
    tools = all(map(shutil.which, ("unshare", "nsenter", "setpriv", "chpasswd")))
    allowed = tools and os.geteuid() == 0 and subprocess.call(["unshare", "-m", "true"]) == 0
    need(allowed, "root, util-linux and passwd, for accounts in a mount namespace")


class Accounts:
    """`as_root` and `as_user(name)` are prefixes for commands, which keep their process id.

    In there /etc is a copy, which a test may change. Ordinary users can reach qyard, its Python
    and whatever `directory` gives, but not pytest's `tmp_path`.
    """

    def __init__(self):
        self.scratch = Path(tempfile.mkdtemp(prefix="qyard-")).resolve()
        self.scratch.chmod(0o755)
        self.etc = self.scratch / "etc"
        hold = ["unshare", "-m", "--propagation", "private", "sh", "-c", "echo && exec cat"]
        self._holder = subprocess.Popen(hold, stdin=PIPE, stdout=PIPE)
        try:
            assert self._holder.stdout.readline()
            # Entering a mount namespace loses the working directory.
            enter = 'exec nsenter -m -t "$0" env -C "$PWD" "$@"'
            self.as_root = ["sh", "-c", enter, str(self._holder.pid)]
            self._replace_etc()
            self.expose(ROOT / "src", ROOT / "tests", sys.prefix, sys.base_prefix, self.scratch)
        except BaseException:
            self.close()
            raise

    def as_user(self, name):
        ids = (f"--reuid={name}", f"--regid={name}", "--init-groups")
        names = (f"HOME={self.home(name)}", f"USER={name}", f"LOGNAME={name}")
        return [*self.as_root, "setpriv", *ids, "env", *names]

    def home(self, name):
        return self.scratch / "home" / name

    def directory(self, owner="root"):
        """A new one that everybody can enter and only its owner can write."""
        path = Path(tempfile.mkdtemp(prefix="", dir=self.scratch))
        path.chmod(0o755)
        os.chown(path, *[0 if owner == "root" else UIDS[owner]] * 2)
        return path

    def user(self, name, **env):
        """That account at a shell, in a working directory of its own. Close it after use."""
        user = User(self.directory(name), self.as_user(name), **env)
        os.chown(user.cwd, UIDS[name], UIDS[name])
        return user

    def run(self, *command, stdin=""):
        """As root in there."""
        words = [*self.as_root, *map(str, command)]
        return subprocess.run(
            words, cwd="/", input=stdin, text=True, stdout=PIPE, check=True
        ).stdout

    def expose(self, *paths):
        """Lets everybody in there reach these directories, also below one such as /root.

        A closed directory above them is covered by an open one that holds nothing else.
        """
        paths = sorted({Path(path).resolve() for path in paths})
        closed = {path: _first_closed(path) for path in paths if _first_closed(path)}
        stage = Path(tempfile.mkdtemp(dir=self.scratch))
        for top in set(closed.values()):
            self.run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", stage)
            for path in (path for path in closed if closed[path] == top):
                self.run("install", "-d", "-m", "755", stage / path.relative_to(top))
                self.run("mount", "--bind", path, stage / path.relative_to(top))
            self.run("mount", "--rbind", stage, top)

    def close(self):
        self._holder.communicate()
        shutil.rmtree(self.scratch)

    def _replace_etc(self):
        secrets = shutil.ignore_patterns("*shadow*", "pam.d", "ssh", "private")
        shutil.copytree("/etc", self.etc, symlinks=True, ignore=secrets)
        (self.etc / "pam.d").mkdir()
        members = ",".join(GROUP_MEMBERS)
        files = {
            "passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
            "group": f"root:x:0:\nnogroup:x:65534:\n{GROUP}:x:{GROUP_ID}:{members}\n",
            "shadow": "root:*:1::::::\nnobody:*:1::::::\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
            "pam.d/login": _PAM,
            "pam.d/other": "auth required pam_deny.so\naccount required pam_deny.so\n",
        }
        for name, uid in UIDS.items():
            files["passwd"] += f"{name}:x:{uid}:{uid}::{self.home(name)}:/bin/sh\n"
            files["group"] += f"{name}:x:{uid}:\n"
            files["shadow"] += f"{name}::1:::::{'1' * (name == 'expired')}:\n"
            self.home(name).mkdir(mode=0o700, parents=True)
            os.chown(self.home(name), uid, uid)
        for name, text in files.items():
            (self.etc / name).unlink(missing_ok=True)  # It may be a link to the machine's own.
            (self.etc / name).write_text(text)
        (self.etc / "shadow").chmod(0o600)
        self.run("mount", "--bind", self.etc, "/etc")
        assert self.run("stat", "-c", "%i", "/etc").strip() == str(self.etc.stat().st_ino)
        pairs = [f"{name}:{password(name)}\n" for name in (*UIDS, "root") if name != "passwordless"]
        self.run("chpasswd", "--crypt-method", "SHA512", stdin="".join(pairs))


def _first_closed(path):
    return next((up for up in reversed(path.parents) if not up.stat().st_mode & 0o001), None)
