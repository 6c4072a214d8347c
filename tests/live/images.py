"""The real Apptainer, and images made of busybox: a directory, a SIF file, one in a registry."""

import gzip
import hashlib
import io
import json
import os
import platform
import shutil
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.data import ROOT, need

PATH = f"{ROOT / '.venv' / 'apptainer' / 'bin'}:{os.environ['PATH']}"
_OCI = "application/vnd.oci.image"


def with_apptainer(user):
    """The environment for a node that has it."""
    return {"PATH": f"{user.env['PATH']}:{PATH}"}


def make_directory(path):
    busybox = shutil.which("busybox")
    is_static = (
        busybox and subprocess.run(["ldd", busybox], capture_output=True, check=False).returncode
    )
    need(is_static and shutil.which("apptainer", path=PATH), "apptainer and busybox-static")
    for name in ("bin", "etc", "tmp", "proc", "sys", "dev", ".singularity.d/env"):
        (path / name).mkdir(parents=True)
    shutil.copy(busybox, path / "bin")
    for name in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (path / "bin" / name).symlink_to("busybox")
    (path / "etc" / "whose").write_text("the image's\n")
    (path / ".singularity.d/env/90-environment.sh").write_text("export A=image B=image\n")
    (path / "bin" / "only-here").write_text('#!/bin/sh\necho "only here" "$@"\n')
    (path / "bin" / "only-here").chmod(0o755)
    return path


def make_sif(directory, path):
    env = os.environ | {"PATH": PATH, "APPTAINER_CACHEDIR": str(path.parent / "cache")}
    subprocess.run(["apptainer", "--silent", "build", path, directory], env=env, check=True)
    return path


class Registry(ThreadingHTTPServer):
    """It has the directory as tiny:1, whose own command is only-here."""

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host, self.files = f"127.0.0.1:{self.server_port}", {"/v2/": b"{}"}
        with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as tar:
            for name in ("bin", "etc"):
                tar.add(directory / name, name)
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Entrypoint": ["/bin/only-here"]},
            "rootfs": {"type": "layers", "diff_ids": [_digest(layer.getvalue())]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_OCI}.manifest.v1+json",
            "config": self._blob("config.v1+json", json.dumps(config).encode()),
            "layers": [self._blob("layer.v1.tar+gzip", gzip.compress(layer.getvalue(), 1))],
        }
        text = json.dumps(manifest).encode()
        self.files |= {f"/v2/tiny/manifests/{name}": text for name in ("1", _digest(text))}
        threading.Thread(target=self.serve_forever).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def _blob(self, kind, data):
        self.files[f"/v2/tiny/blobs/{_digest(data)}"] = data
        return {"mediaType": f"{_OCI}.{kind}", "digest": _digest(data), "size": len(data)}


class _Handler(BaseHTTPRequestHandler):
    timeout = 2  # A client tries TLS first, and that greeting may hold no line's end.

    def do_GET(self):
        data = self.server.files.get(self.path, b"")
        self.send_response(200 if data else 404)
        self.send_header("Content-Type", f"{_OCI}.manifest.v1+json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Docker-Content-Digest", _digest(data))
        self.end_headers()
        self.wfile.write(data * (self.command == "GET"))

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
