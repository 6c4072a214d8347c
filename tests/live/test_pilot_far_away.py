"""Pilots on other hosts: behind a firewall, without our installation, or without our files."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import pytest

from qyard.client.http import exchange
from qyard.wire import tls
from qyard.wire.tokens import parse_token
from tests.data import ROOT
from tests.live.network import Network, need_namespaces
from tests.live.pilots import write_script
from tests.live.rig import User, until

PORT = 9717
FIREWALL = f"""table inet wall {{
    chain output {{
        type filter hook output priority 0; policy drop;
        oifname lo accept; tcp dport {PORT} accept; counter
    }}
}}"""


@pytest.fixture(scope="module")
def _site(tmp_path_factory):
    need_namespaces()
    with contextlib.closing(Network()) as network:
        login, node = network.host(), network.host()
        # As on a real login node, its first address is on a network that the node is not on.
        words = ("ip", "address", "add", "10.78.0.1/32", "dev", "lo")
        subprocess.run([*login.prefix, *words], check=True)
        subprocess.run([*node.prefix, "nft", "-f", "-"], input=FIREWALL, text=True, check=True)
        root = tmp_path_factory.mktemp("far")
        with contextlib.closing(User(root, login.named("login1"))) as user:
            user.qs("pool", "start", "--cpus", "0", "--listen", f"0.0.0.0:{PORT}")
            user.node, user.token = node, user.run("qm", "token", user.home, "--node", "p").out
            yield user


@pytest.fixture
def site(_site, tmp_path):
    _site.cwd = tmp_path / "work"
    _site.cwd.mkdir()
    yield _site
    _site.end_started()
    _site.qs("cancel", "--where", "true")


def blind(site, *directories):
    prefix = site.node.named("node")
    for directory in directories:
        script = 'mount -t tmpfs tmpfs "$0" && cd / && exec "$@"'
        prefix += ["unshare", "-m", "sh", "-c", script, directory]
    return prefix


def bare_node(tmp_path, python=None):
    """The environment of a node whose python3 has no packages."""
    (programs := tmp_path / "bin").mkdir(exist_ok=True)
    if python:
        (programs / "python3").symlink_to(python)
    for name in ("sh", "bash", "uname", "hostname", "unshare", "mount", "ip"):
        if not (programs / name).exists():
            (programs / name).symlink_to(subprocess.getoutput(f"command -v {name}"))
    places = {"QYARD_PILOT_CACHE": str(tmp_path), "TMPDIR": str(tmp_path)}
    return {"PATH": str(programs), **places}


def test_everything_works_through_one_port_on_a_node_that_has_only_python(site, tmp_path):
    script = write_script(site, site.token, tmp_path, host="login1", pilot_id="far")
    env = bare_node(tmp_path, os.path.realpath(sys.executable))
    away = {"prefix": blind(site, ROOT, site.home, site.cwd), "env": env}
    (site.cwd / "data").write_bytes(content := os.urandom(300_000))
    (site.cwd / "steps.sh").write_text("#!/bin/sh\n#SBATCH -J steps\nsrun echo step\n")
    in_place = site.sh("true")
    carried = site.sh("cp data copy; seq 20000", "--input", "data", "--output", "copy")
    stepped = site.submit("--sandbox", "--stdout", "said", "steps.sh")
    pilot = site.start(script, **away)

    site.qs("wait", carried, stepped)
    assert (site.cwd / "copy").read_bytes() == content
    assert site.qs("logs", carried).out.split() == [*map(str, range(1, 20_001))]
    assert (site.cwd / "said").read_text() == "step\n"
    assert site.qs("run", "--sandbox", "--", "tr", "a-z", "A-Z", stdin=b"there").out == "THERE"
    assert site.states(in_place) == ["idle"] and "--sandbox" in site.qs("why", in_place).out
    assert site.node.dropped() > 0
    pilot.terminate()
    said = pilot.communicate(timeout=60)[1].decode()
    assert "fetched qyard" in said and "through a TLS tunnel" in said and pilot.returncode == 0

    again = write_script(site, site.token, tmp_path, host="login1", idle_s=0.1)
    before = site.node.received()
    assert "fetched" not in site.run(again, **away).err
    assert site.node.received() - before < 500_000


def test_a_node_that_lacks_python_or_a_good_token_says_so(site, tmp_path):
    away = {"prefix": blind(site, sys.prefix, ROOT), "env": bare_node(tmp_path), "status": 1}
    said = site.run(write_script(site, site.token, tmp_path), **away).err
    assert "node has neither qyard nor python3." in said and "--setup" in said

    bare_node(tmp_path, os.path.realpath(sys.executable))
    expired = site.run("qm", "token", site.home, "--node", "late", "--expires", "0s").out
    assert "its token has expired" in site.run(write_script(site, expired, tmp_path), **away).err
    other = parse_token(site.token)
    other.key = bytes(32)
    assert "no node's token" in site.run(write_script(site, str(other), tmp_path), **away).err


def test_only_a_nodes_token_gets_the_bundle(shared_lab):
    def ask(route, bearer):
        address = parse_token(shared_lab.node_token.read_text()).addresses[0]
        with tls.client_context(tls.HTTP).wrap_socket(socket.create_connection(address)) as sock:
            return exchange(sock, route, b"{}", bearer)

    users = shared_lab.token("--user", "ada").read_text().strip()
    for route in ("/pilot/about", "/pilot/bundle"):
        assert {ask(route, bearer).status for bearer in ("", "zz", users)} == {401}
    about = json.loads(ask("/pilot/about", shared_lab.node_token.read_text().strip()).body)
    assert about["python"] == "{}.{}".format(*sys.version_info)


def test_a_pilot_that_shares_the_home_takes_no_job_from_a_directory_that_it_lacks(site, tmp_path):
    script = write_script(site, site.token, tmp_path, host="login1", pilot_id="near")
    shared = site.cwd
    (local := tmp_path / "local" / "run").mkdir(parents=True)
    hidden = []
    for site.cwd in (local, local.parent):  # The node has the second too, but it is its own.
        hidden.append(site.sh("touch here"))
    carried = site.sh("true", "--sandbox")
    site.cwd = shared
    seen = site.sh("touch here")
    site.start(script, prefix=blind(site, local.parent), env={"TMPDIR": str(tmp_path)})
    site.qs("wait", seen, carried)
    assert (shared / "here").exists()
    for job in hidden:
        until(lambda job=job: "near does not see" in site.qs("why", job).out)
        assert site.states(job) == ["idle"]
