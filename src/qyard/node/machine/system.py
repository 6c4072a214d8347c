"""What stays the same while a machine is up, under HTCondor's names where it has them."""

import contextlib
import functools
import os
import platform
import re
from collections.abc import Mapping

import psutil

from qyard.model.units import MIB
from qyard.node.machine import cpu

# Where HTCondor's name is not the first word of the distribution's own.
_NAMES = {"rhel": "RedHat", "amzn": "AmazonLinux", "scientific": "SL"}


@functools.cache
def memory_mib() -> int:
    return psutil.virtual_memory().total // MIB


def describe_machine() -> dict[str, object]:
    host = os.uname()
    facts: dict[str, object] = {
        "Machine": host.nodename,
        "FileSystemDomain": host.nodename,
        "DetectedCpus": os.cpu_count(),
        "DetectedMemory": memory_mib(),
        "Mips": cpu.speed(),
        "OpSys": host.sysname.upper(),
        "Arch": "X86_64" if host.machine == "x86_64" else host.machine,
        "UtsnameRelease": host.release,
    }
    with contextlib.suppress(OSError, ValueError):  # Another C library.
        if library := os.confstr("CS_GNU_LIBC_VERSION"):
            facts["GlibcVersion"] = library.split()[-1]
    with contextlib.suppress(OSError, ValueError):
        facts |= describe_distribution(platform.freedesktop_os_release())
    for describe in (cpu.describe_cpu, cpu.describe_numa):
        with contextlib.suppress(OSError):  # A container may hide these.
            facts |= describe()
    return facts


def describe_distribution(release: Mapping[str, str]) -> dict[str, object]:
    name = _NAMES.get(release["ID"]) or release["NAME"].partition(" ")[0]
    facts: dict[str, object] = {"OpSysName": name, "OpSysLongName": release["PRETTY_NAME"]}
    if version := re.match(r"(\d+)(?:\.(\d+))?", release.get("VERSION_ID", "")):
        major, minor = int(version[1]), int(version[2] or 0)
        facts |= {"OpSysMajorVer": major, "OpSysVer": major * 100 + minor}
        facts["OpSysAndVer"] = f"{name}{major}"
    return facts
