"""`qe check-config`, run as a user would."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest

from qyard.cgroups.settings import Settings
from qyard.cgroups.writing import to_document
from tests.cgroups.sites import resolved
from tests.data import ROOT, shared_data

MANUAL = (ROOT / "docs" / "cgroups.md").read_text(encoding="utf-8")
SITE = re.search(r"```json\n(.*?)```", MANUAL, re.DOTALL)[1]


def qe(*words, stdin=b"", options=()):
    done = subprocess.run(
        [sys.executable, *options, "-m", "qyard.cli.qe", *map(str, words)],
        input=stdin,
        capture_output=True,
        check=False,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.fixture
def example():
    return shared_data("cgroups/specification-example.json")


def test_the_specifications_example_loads_as_printed(example):
    status, out, err = qe("check-config", example, "--host", "tc72", "--vntype", "type_a", "--json")
    shown = json.loads(out)
    assert status == 0
    assert (shown["cgroup_prefix"], shown["job_setup_timeout"]) == ("pbspro", 5)
    assert shown["cgroup"]["memory"]["reserve_amount"] == "2GB"
    assert shown["cgroup"]["cpuset"]["mount_path"] == "/sys/fs/cgroup/cpuset"
    assert shown["cgroup"]["devices"]["allow"][3] == ["nvidiactl", "rwm", "*"]
    assert re.findall(r"^qe: warning: .*json:(\d+): ", err, re.M) == ["3", "13", "35", "85", "101"]
    assert qe("check-config", "-", "--json", stdin=out.encode()) == (0, out, "")


@pytest.mark.parametrize(
    ("host", "vntype", "controllers", "is_per_numa_node", "comes_back"),
    [
        ("tc72", "type_a", ["cpuacct", "cpuset", "memory"], True, True),
        ("n1keepoff", "no_numa", ["cpuset", "memory"], False, False),
        ("n1", "no_numa_no_cpuset", ["memory"], True, True),
        ("tc72", "uv", [], True, True),
    ],
)
def test_the_example_on_unlike_hosts(
    example, host, vntype, controllers, is_per_numa_node, comes_back
):
    settings = resolved(example.read_text(encoding="utf-8"), host, vntype).settings
    assert list(settings.cgroup.in_use()) == controllers
    assert settings.vnode_per_numa_node is is_per_numa_node
    assert settings.online_offlined_nodes is comes_back
    assert settings.cgroup.memory.default_bytes == 256 << 20


def test_the_plain_form_gives_reasons():
    words = ("check-config", "-", "--host", "gpu_test1", "--vntype", "gpü")
    status, out, err = qe(*words, stdin=SITE.replace("in: gpu", "in: gpü").encode())
    assert (status, err) == (0, "")
    assert out.startswith("// Host gpu_test1, with vntype gpü\n{\n")
    assert '"enabled": false,  // exclude_hosts has "gpu_test*"' in out


def test_the_host_is_this_one_unless_named():
    _, out, _ = qe("check-config", "-", stdin=b"{}")
    assert out.startswith(f"// Host {socket.gethostname()}, with no vntype\n")


@pytest.mark.parametrize(
    "saved",
    [
        SITE.encode("utf-8-sig"),
        SITE.replace("\n", "\r\n").encode("utf-16"),
        SITE.replace("\n", "\r").encode(),
        SITE.replace(" ", "\xa0").encode(),
        re.sub('"(.*?)"', "\u201c\\1\u201d", SITE).replace(" ", "\xa0").encode("cp1252"),
    ],
    ids=["marked", "wide", "carriage returns", "web page", "word processor"],
)
def test_however_the_file_was_saved(saved):
    status, out, _ = qe("check-config", "-", "--host=n1", "--vntype=gpu", "--json", stdin=saved)
    assert (status, json.loads(out)) == (0, to_document(resolved(SITE, "n1", "gpu").settings))


@pytest.mark.parametrize(
    ("words", "stdin", "message"),
    [
        (["-"], b'{\n"enabled": "maybe"}', "qe: <stdin>:2: enabled: "),
        (["-"], b"\x7fELF\0\1", "NUL byte"),
        (["/dev/zero"], b"", "limit of 1 MiB"),
        (["/"], b"", "cannot read it"),
        ([], b"", "FILE"),
        (["-", "--vntyp", "a"], b"{}", "did you mean --vntype?"),
        (["-", "--host", "n1,n2"], b"{}", "is not one name"),
    ],
)
def test_bad_input_is_one_message_and_status_2(words, stdin, message):
    status, out, err = qe("check-config", *words, stdin=stdin)
    assert (status, out) == (2, "")
    assert message in err
    assert "Traceback" not in err


def test_serve_does_not_load_the_reader():
    _, out, imports = qe("serve", "--help", options=["-X", "importtime"])
    assert "DIR" in out
    assert "qyard.cli.program" in imports
    assert "cgroups" not in imports
    probe = "import sys, qyard.agent.server; sys.exit('qyard.cgroups.reading' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe], check=False).returncode == 0


def test_the_manual_has_every_key_and_its_default():
    top = to_document(Settings())
    sections = top.pop("cgroup")
    assert all(f"`{name}`" in MANUAL for name in sections)
    for keys in (top, *sections.values()):
        for key in keys.keys() - {"enabled"}:
            assert re.search(f"`{key}`.*`{re.escape(json.dumps(keys[key]))}`", MANUAL), key
