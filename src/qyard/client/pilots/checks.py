"""What `qs pilots add` can find out at once, and not only after a long wait in a queue."""

import contextlib
import os
import re
from collections.abc import Sequence

from qyard.client.pilots.batch_site import SSH_FAILED, BatchSite, CommandFailedError
from qyard.client.submission import Warn
from qyard.grid import commands
from qyard.model.errors import InputError, RefusedError
from qyard.model.pilots import Source
from qyard.wire.addresses import is_loopback, parse_address

_LISTEN = "qs pool start --listen 0.0.0.0:0, or set listen or advertise in the pool's qm.toml"


def check_options(source: Source) -> None:
    system = source.system
    for option in source.options if system.refused_options else ():
        if re.search(system.refused_options, option):
            raise InputError(f"pilots that are submitted with {option} could not be followed")
    if source.options and not system.reads("options"):
        raise InputError(f"the description of {source.kind} takes no site options")
    if source.image and not system.reads("image"):
        raise InputError(f"{source.kind} takes no --image", fix="--setup prepares a pilot's node")
    if system.reads("image") and not source.image and "[[" not in _lines_with("{image", source):
        raise InputError(f"{source.kind} needs --image", fix="docs/pilots.md says how to build one")


def check_site(source: Source, addresses: Sequence[str], warn: Warn) -> bool:
    """Returns whether the system's word that a pilot has ended is proof."""
    site, system = BatchSite(source, is_on_trial=True), source.system
    host = _greet(site)
    if all(is_loopback(parse_address(address)[0]) for address in addresses):
        _check_loopback(site, host, addresses[0], warn)
    try:
        site.status()
        if system.trial:
            site.execute(commands.trial(source))
    except CommandFailedError as error:  # It may pass, as when a partition is down.
        warn(f"{source.kind} would refuse a pilot now: {error.cause}")
    with contextlib.suppress(CommandFailedError):
        return not system.proof or bool(re.search(system.proof_shows, site.run(system.proof)))
    return False


def _greet(site: BatchSite) -> str:
    """The name of the host on which the commands run."""
    source, system = site.source, site.source.system
    names = dict.fromkeys(command[0] for command in (system.submit, system.status, system.cancel))
    needs = "".join(f"need {commands.quoted(name)} || exit\n" for name in names)
    try:
        return site.execute(f"{needs}uname -n").strip()
    except CommandFailedError as error:
        if error.status == commands.NOT_FOUND:
            here = (
                f"load {source.kind}'s module, or give --ssh HOST. qyard's look-alike will not do"
            )
            there = (
                f"make `ssh {source.ssh} command -v {next(iter(names))}` work, in ~/.bashrc there"
            )
            cause = error.cause + f" on {source.ssh}" * bool(source.ssh)
            raise RefusedError(cause, fix=there if source.ssh else here) from None
        if source.ssh and error.status == SSH_FAILED:
            fix = f"`ssh {source.ssh} true` must ask nothing: use a key, or ControlPersist"
            raise RefusedError(f"ssh failed: {error.cause}", fix=fix) from None
        raise


def _check_loopback(site: BatchSite, host: str, address: str, warn: Warn) -> None:
    own, system, hosts = os.uname().nodename, site.source.system, [host]
    if system.hosts:
        with contextlib.suppress(CommandFailedError):
            hosts += site.run(system.hosts).split()
    for other in hosts:
        if not is_loopback(other) and other.partition(".")[0] != own.partition(".")[0]:
            cause = f"the pool listens only on {address}, which pilots cannot reach from {other}"
            raise RefusedError(cause, fix=_LISTEN)
    if not hosts[1:]:
        warn(f"the pool listens only on {address}, out of reach of other hosts\n  fix: {_LISTEN}")


def _lines_with(text: str, source: Source) -> str:
    lines = (*source.system.submit, *source.system.input.splitlines())
    return "".join(line for line in lines if text in line)
