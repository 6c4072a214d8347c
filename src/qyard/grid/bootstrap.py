"""Fetches qyard from the pool, keeps it on this node, and becomes qd with the arguments given.

A pilot's script holds this text. It runs where qyard is not installed, and as far as choosing the
right Python it must work in Python 3.6.
"""

import base64
import hashlib
import http.client
import json
import os
import platform
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, NoReturn

TIMEOUT_S, PATIENCE_S = 15, 60
KEEP_UNUSED_S = 30 * 86_400
TOKEN = os.environ.get("QYARD_PILOT_TOKEN", "")
ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}


def fail(cause: str) -> NoReturn:
    sys.exit(f"qyard pilot: {cause}")


def connect_to(address: str, fingerprint: bytes) -> ssl.SSLSocket:
    host, _, port = address.rpartition(":")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    sock = context.wrap_socket(socket.create_connection((host.strip("[]"), int(port)), TIMEOUT_S))
    if hashlib.sha256(sock.getpeercert(True) or b"").digest() != fingerprint:
        sock.close()
        raise OSError("it is not the pool whose certificate was pinned")
    return sock


def connect() -> ssl.SSLSocket:
    """To the first of the pool's addresses that answers."""
    raw = base64.b64decode(TOKEN.partition(".")[2])
    fingerprint, addresses = raw[72:104], json.loads(raw[104:-4].decode())["addresses"]
    threads, troubles = ThreadPoolExecutor(len(addresses)), []
    tries = {threads.submit(connect_to, address, fingerprint): address for address in addresses}
    for done in as_completed(tries):
        if not done.exception():
            return done.result()
        troubles.append(f"{tries[done]}: {done.exception()}")
    raise OSError("; ".join(troubles))


def ask(route: str) -> bytes:
    give_up_at = time.monotonic() + PATIENCE_S
    while True:
        connection = http.client.HTTPConnection("qyard")
        try:
            connection.sock = connect()
            connection.sock.settimeout(PATIENCE_S)
            connection.request("POST", route, b"{}", {"Authorization": f"Bearer {TOKEN}"})
            response = connection.getresponse()
            body = response.read()
            break
        except (OSError, http.client.HTTPException) as error:
            if time.monotonic() > give_up_at:
                fail(f"cannot reach the pool: {error}")
            time.sleep(2)
        finally:
            connection.close()
    if response.status != 200:
        cause = json.loads(body.decode())["cause"] if body[:1] == b"{" else response.reason
        fail(f"the pool does not hand out qyard: {cause}")
    return body


def matching_python(bundle: Any) -> str:
    """The bundle has compiled modules, which fit one version of Python on one kind of machine."""
    node, name = platform.node(), f"python{bundle['python']}"
    if platform.machine() != bundle["machine"]:
        kinds = f"{node} is {platform.machine()} and the pool's host {bundle['machine']}"
        fail(f"{kinds}, so qyard must be installed here; --setup can activate it")
    if "{}.{}".format(*sys.version_info) == bundle["python"]:
        return sys.executable
    found = platform.python_version()
    return shutil.which(name) or fail(f"{node} has Python {found} and needs {name}; use --setup")


def cache_directory() -> str:
    """One that only we can write, and from which libraries can be loaded."""
    places = ["/var/tmp", "/tmp", os.environ.get("_CONDOR_SCRATCH_DIR"), os.environ.get("TMPDIR")]
    for place in filter(None, [os.environ.get("QYARD_PILOT_CACHE"), *places]):
        path = os.path.join(place, f"qyard-bundles-{os.getuid()}")
        try:
            os.makedirs(path, 0o700, exist_ok=True)
            found, flags = os.lstat(path), os.statvfs(path).f_flag
        except OSError:
            continue
        is_private = found.st_uid == os.getuid() and not found.st_mode & 0o077
        if is_private and not flags & (os.ST_NOEXEC | os.ST_RDONLY):
            return path
    fail("found no place for qyard in /var/tmp, /tmp or TMPDIR; --setup can set QYARD_PILOT_CACHE")


def install(bundle: Any, python: str, target: str) -> None:
    """As a virtual environment, so that our Python finds it whatever a job's variables say."""
    content = ask("/pilot/bundle")
    if hashlib.sha256(content).hexdigest() != bundle["sha256"]:
        fail("the pool's copy of qyard changed while it was fetched")
    draft = tempfile.mkdtemp(prefix="draft-", dir=os.path.dirname(target))
    try:
        make = [python, "-I", "-m", "venv", "--without-pip", "--symlinks", draft]
        subprocess.run(make, stdin=subprocess.DEVNULL, check=True)
        with tempfile.TemporaryFile(dir=draft) as file:
            file.write(content)
            zipfile.ZipFile(file).extractall(f"{draft}/lib/python{bundle['python']}/site-packages")
        os.rename(draft, target)
    except OSError:
        if not os.path.isdir(target):  # Otherwise another pilot was quicker.
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def trouble_with(python: str) -> str:
    check = [python, "-I", "-c", "import qyard.cli.qd, qyard.cli.qe, qyard.node.pilot.tenure"]
    try:
        subprocess.check_output(check, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT)
    except subprocess.CalledProcessError as error:
        return str(error.output.decode(errors="replace").strip().rpartition("\n")[2] or error)
    except OSError as error:
        return str(error)
    return ""


def is_whole(target: str, bundle: Any) -> bool:
    """What cleans /tmp removes the files that have not been read for a while."""
    walk = os.walk(os.path.join(target, "lib"))
    count = sum(not name.endswith(".pyc") for _, _, names in walk for name in names)
    return bool(count >= bundle["files"]) and os.path.exists(f"{target}/bin/python")


def main() -> None:
    bundle = json.loads(ask("/pilot/about").decode())
    python, cache = matching_python(bundle), cache_directory()
    key = hashlib.sha256(os.fsencode(bundle["sha256"] + os.path.realpath(python))).hexdigest()
    target = os.path.join(cache, key[:16])
    if os.path.isdir(target) and not is_whole(target, bundle):
        shutil.rmtree(target, ignore_errors=True)
    if not os.path.isdir(target):
        for entry in os.scandir(cache):
            if time.time() - entry.stat().st_mtime > KEEP_UNUSED_S:
                shutil.rmtree(entry.path, ignore_errors=True)
        install(bundle, python, target)
        print(f"qyard pilot: fetched qyard into {target}", file=sys.stderr, flush=True)
    os.utime(target)
    if trouble := trouble_with(python := f"{target}/bin/python"):
        fail(f"the pool's copy of qyard does not run here: {trouble}; --setup can activate another")
    os.execve(python, [python, "-m", "qyard.cli.qd", *sys.argv[1:]], ENVIRONMENT)


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        fail(f"cannot install qyard on this node: {error}")
