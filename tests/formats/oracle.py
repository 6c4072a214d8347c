"""The jobs of a submit file by the real `condor_submit -dry-run` and by `qs`, in one form."""

import contextlib
import functools
import io
import json
import os
import re
import subprocess
from unittest import mock

import pytest

from qyard import classad
from qyard.cli import qs
from tests.data import ROOT, need

CONDOR_SUBMIT = ROOT / ".venv" / "condor" / "bin" / "condor_submit"
ENVIRON = {
    "PATH": "/usr/bin:/bin",
    "CONDOR_CONFIG": "ONLY_ENV",
    "_CONDOR_NETWORK_INTERFACE": "127.0.0.1",
    "_CONDOR_NO_DNS": "true",
    "_CONDOR_DEFAULT_DOMAIN_NAME": "example.org",
    "FOO": "foo",
    "EMPTY": "",
    "NUM_JOBS": "3",
}
_REQUESTS = ("requestcpus", "requestgpus", "requestmemory", "requestdisk")
_ORACLE_DEFAULTS = ("128", "MAX({ 1024,(TransferInputSizeMB + 1) * 1.25 }) * 1024")


class RefusedError(Exception):
    pass


def by_condor(path, *options):
    custom = _custom_names(path)
    return [_from_condor(ad, custom) for ad in condor_ads(path, *options)]


def condor_ads(path, *options):
    need(CONDOR_SUBMIT.exists(), "condor_submit, which .ci/run installs")
    command = [CONDOR_SUBMIT, "-dry-run", "-", *options, path.name]
    done = subprocess.run(
        command,
        cwd=path.parent,
        env=ENVIRON,
        capture_output=True,
        input=b"",
        timeout=60,
        check=False,
    )
    if done.returncode:
        raise RefusedError(os.fsdecode(done.stdout + done.stderr))
    ads, cluster = [], {}
    printed = os.fsdecode(done.stdout).replace("#pArAlLeLnOdE#", "0")  # Ads show the first member.
    for block in re.split(r"^\.$", printed, flags=re.MULTILINE):
        ad = {name.lower(): text for name, text in re.findall(r"^(\w+)=(.*)$", block, re.MULTILINE)}
        cluster = ad if "clusterid" in ad else cluster  # The others differ from its first job.
        ads += [cluster | ad] * bool(ad)
    return ads


def by_qs(path):
    ads, custom = _dry_run(path), _custom_names(path)
    return [_from_qs(ad, custom) for ad in ads]


def _dry_run(path):
    out, err = io.TextIOWrapper(io.BytesIO()), io.TextIOWrapper(io.BytesIO(), errors="replace")
    with (
        contextlib.chdir(path.parent),
        mock.patch.dict(os.environ, ENVIRON, clear=True),
        mock.patch("sys.argv", ["qs", "submit", "--dry-run", "--json", path.name]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ending,
    ):
        qs.main()
    out.seek(0), err.seek(0)
    if ending.value.code:
        raise RefusedError(err.read())
    return json.load(out)


def _custom_names(path):
    found = re.findall(rb"^\s*(?:\+|MY\.)(\w+)\s*@?=", path.read_bytes(), re.MULTILINE | re.I)
    return {name.decode().lower() for name in found}


def _from_condor(ad, custom):
    def string(name, default=None):
        text = ad.get(name, "undefined")
        return default if text == "undefined" else text[1:-1].replace('\\"', '"')

    arguments = string("arguments")
    environment = _words(string("environment", "")) or string("env", "").split(";")
    image = string("containerimage") or string("singularityimage")
    if docker := string("dockerimage"):
        image = "docker://" + docker.removeprefix("docker://")
    others, _, last = string("transferinput", "").rpartition(",")
    if image and image in (last, os.path.basename(last)):  # An image that travels is an input.
        image, ad = last, ad | {"transferinput": f'"{others}"'}
    requests = {name: ad.get(name) for name in _REQUESTS if ad.get(name) not in _ORACLE_DEFAULTS}
    return _job(
        program=string("cmd"),
        arguments=_words(arguments) if arguments else string("args", "").split(),
        environment=_variables(environment),
        image=image,
        string=string,
        values={
            name: _canonical(text)
            for name, text in (requests | {name: ad.get(name) for name in custom}).items()
            if text
        },
        priority=int(ad["jobprio"]),
    )


def _from_qs(found, custom):
    ad = {name.lower(): value for name, value in found.items()}
    parsed = classad.from_json(found)
    inherited = ENVIRON if ad["getenv"] else {}
    return _job(
        program=ad["argv"][0],
        arguments=ad["argv"][1:],
        environment=inherited | _variables(_words(ad["environment"])),
        image=ad.get("containerimage"),
        string=ad.get,
        values={
            name: classad.unparse(parsed[name]) for name in (*_REQUESTS, *custom) if name in ad
        },
        priority=ad["jobprio"],
    )


def _job(program, arguments, environment, image, string, values, priority):
    def listed(name, separator=","):
        text = string(name)
        return text and [re.sub(" *= *", "=", one.strip()) for one in text.split(separator) if one]

    directory = os.path.normpath(string("iwd"))
    values.pop("singularityimage", None)
    return {
        "program": os.path.normpath(os.path.join(directory, program)),
        "arguments": arguments,
        "environment": environment,
        "directory": directory,
        "image": image,
        "streams": [os.path.normpath(string(name, "/dev/null")) for name in ("in", "out", "err")],
        "inputs": listed("transferinput") or [],
        "outputs": listed("transferoutput"),
        "remaps": listed("transferoutputremaps", ";") or [],
        "checkpoint": listed("transfercheckpoint"),
        "output_on": string("whentotransferoutput", "ON_EXIT"),
        "name": string("jobbatchname"),
        "priority": priority,
        **{name: text for name, text in values.items() if text != "undefined"},
    }


@functools.cache
def _canonical(text):
    return classad.unparse(classad.parse_ad(f"A = {text}")["A"])


def _words(text):
    words = re.findall(r"(?:[^ ']|'[^']*')+", text)
    return [re.sub(r"'((?:[^']|'')*)'", lambda m: m[1].replace("''", "'"), word) for word in words]


def _variables(entries):
    return dict(entry.split("=", 1) for entry in entries if entry)
