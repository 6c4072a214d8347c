"""This machine's architecture and operating system, under HTCondor's names."""

import contextlib
import os
import platform
import re
from collections.abc import Mapping

# Where HTCondor's name is not the first word of the distribution's own.
_NAMES = {"rhel": "RedHat", "amzn": "AmazonLinux", "scientific": "SL"}


def describe_platform() -> dict[str, object]:
    host = os.uname()
    facts: dict[str, object] = {
        "OpSys": host.sysname.upper(),
        "Arch": "X86_64" if host.machine == "x86_64" else host.machine,
    }
    with contextlib.suppress(OSError, ValueError):
        facts |= describe_distribution(platform.freedesktop_os_release())
    return facts


def describe_distribution(release: Mapping[str, str]) -> dict[str, object]:
    name = _NAMES.get(release["ID"]) or release["NAME"].partition(" ")[0]
    facts: dict[str, object] = {"OpSysName": name, "OpSysLongName": release["PRETTY_NAME"]}
    if version := re.match(r"(\d+)(?:\.(\d+))?", release.get("VERSION_ID", "")):
        major, minor = int(version[1]), int(version[2] or 0)
        facts |= {"OpSysMajorVer": major, "OpSysVer": major * 100 + minor}
        facts["OpSysAndVer"] = f"{name}{major}"
    return facts
