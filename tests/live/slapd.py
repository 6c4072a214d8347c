"""A real slapd with the official GLUE and NorduGrid schemas, on loopback and a Unix socket.

server = Slapd(directory)
server.load(path)       # slapadd, before the start. The file brings its own root entry.
server.start()
server.add(text)        # ldapadd
server.search("o=glue") # ldapsearch; `search_command` gives its words
server.close()
"""

import shutil
import socket
import subprocess
from pathlib import Path
from urllib.parse import quote

from tests.data import ROOT, need
from tests.live.rig import until

SCHEMAS = Path("/etc/ldap/schema")
NORDUGRID = ROOT / ".nordugrid" / "nordugrid.schema"
SUFFIXES = ("o=glue", "o=grid")
_INCLUDED = "core cosine nis Glue-CORE Glue-MDS Glue-CE Glue-CESEBind Glue-SE GLUE20"
_SLAPD, _SLAPADD = "/usr/sbin/slapd", "/usr/sbin/slapadd"
_CLIENT_ENV = {"LDAPNOINIT": "1", "PATH": "/usr/bin:/bin"}  # Not the machine's own ldap.conf.


def has_slapd():
    programs = all(map(shutil.which, (_SLAPD, _SLAPADD, "ldapadd", "ldapsearch")))
    return programs and (SCHEMAS / "GLUE20.schema").exists()


def need_slapd():
    need(has_slapd(), "slapd, ldap-utils and glue-schema")
    need(NORDUGRID.exists(), "NorduGrid's schema, from tests/live/get-nordugrid")


class Slapd:
    """It starts empty. `settings` are lines of slapd.conf. Anyone may read."""

    def __init__(self, directory, settings="sizelimit unlimited"):
        self.directory, self.process = Path(directory), None
        self._config = self.directory / "slapd.conf"
        schemas = [SCHEMAS / f"{name}.schema" for name in _INCLUDED.split()]
        lines = [f"include {path}" for path in schemas + [NORDUGRID] * NORDUGRID.exists()]
        lines += ["modulepath /usr/lib/ldap", "moduleload back_mdb", "loglevel 0", settings]
        for suffix in SUFFIXES:
            (place := self.directory / suffix[2:]).mkdir(parents=True, exist_ok=True)
            lines += ["database mdb", f"suffix {suffix}", f"rootdn {suffix}", "rootpw test"]
            lines += [f"directory {place}", f"maxsize {4 << 30}", "dbnosync"]
        self._config.write_text("\n".join([*lines, ""]))

    def load(self, path, suffix="o=glue"):
        words = [_SLAPADD, "-q", "-f", self._config, "-b", suffix, "-l", path]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr

    def start(self, scheme="ldap"):
        self.socket_url = "ldapi://" + quote(str(self.directory / "s"), safe="")
        for _ in range(5):  # Somebody else may take the port first.
            with socket.create_server(("127.0.0.1", 0)) as probe:
                self.port = probe.getsockname()[1]
            self.url = f"{scheme}://127.0.0.1:{self.port}"
            words = [_SLAPD, "-d0", "-f", self._config, "-h", f"{self.url} {self.socket_url}"]
            self.process = subprocess.Popen(words, stdin=subprocess.DEVNULL)
            until(lambda: self.process.poll() is not None or self._answers())
            if self.process.poll() is None:
                return self
        raise AssertionError("slapd did not start")

    def add(self, ldif, suffix="o=glue", *options, status=0):
        data = ldif if isinstance(ldif, bytes) else ldif.encode()
        return self._run(self._as_root("ldapadd", suffix, *options), data, status)

    def clear(self, suffix="o=glue"):
        """Removes the whole tree, if there is one."""
        if self._run(self.search_command(suffix, "-s", "base"), status=None).returncode == 0:
            self._run(self._as_root("ldapdelete", suffix, "-M", "-r", suffix))

    def search_command(self, base="o=glue", *words):
        return ["ldapsearch", "-x", "-H", self.url, "-b", base, *words]

    def search(self, base="o=glue", *words):
        return self._run(self.search_command(base, *words)).stdout

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def _answers(self):
        return self._run(["ldapwhoami", "-x", "-H", self.socket_url], status=None).returncode == 0

    def _as_root(self, program, suffix, *words):
        return [program, "-x", "-H", self.url, "-D", suffix, "-w", "test", *words]

    def _run(self, words, data=b"", status=0):
        done = subprocess.run(words, input=data, capture_output=True, env=_CLIENT_ENV, check=False)
        assert status in (None, done.returncode), (done.returncode, done.stderr)
        return done
