"""What stays the same while a machine is up, under HTCondor's names where it has them."""

import contextlib
import functools
import os

import psutil

from qyard.host.identity import describe_platform
from qyard.model.units import MIB
from qyard.node.machine import cpu, fabric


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
        "HasFileTransfer": True,
        "Mips": cpu.speed(),
        **describe_platform(),
        "UtsnameRelease": host.release,
    }
    with contextlib.suppress(OSError, ValueError):  # Another C library.
        if library := os.confstr("CS_GNU_LIBC_VERSION"):
            facts["GlibcVersion"] = library.split()[-1]
    for describe in (cpu.describe_cpu, cpu.describe_numa, fabric.describe_fabric):
        with contextlib.suppress(OSError):  # A container may hide these.
            facts |= describe()
    return facts
