"""The processor: its model, its instruction sets, its speed and its NUMA layout."""

import glob
import os
import re
import time
from itertools import takewhile
from pathlib import Path

# What each level of the x86-64 psABI adds, as Linux spells it.
_LEVELS = (
    "lm cmov cx8 fpu fxsr mmx syscall sse sse2",
    "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "avx512f avx512bw avx512cd avx512dq avx512vl",
)
_SOUGHT_FLAGS = "ssse3 sse4_1 sse4_2 fma avx avx2 avx512f avx512dq avx512_vnni amx_tile sve sve2"
_NUMBERS = {"cpu family": "CpuFamily", "model": "CpuModelNumber", "cache size": "CpuCacheSize"}
SPEED_TRIALS, SPEED_TURNS = 5, 10_000


def describe_cpu(cpuinfo: str = "/proc/cpuinfo") -> dict[str, object]:
    with open(cpuinfo, errors="replace") as file:
        lines = [line.partition(":") for line in takewhile(str.strip, file)]  # The first CPU's.
    facts = {key.strip().lower(): " ".join(value.split()) for key, _, value in lines}
    flags = set((facts.get("flags") or facts.get("features", "")).split())
    level = len(list(takewhile(lambda needed: flags.issuperset(needed.split()), _LEVELS)))
    texts = {
        "CpuModel": facts.get("model name") or facts.get("cpu") or facts.get("cpu part"),
        "CpuVendor": facts.get("vendor_id") or facts.get("cpu implementer"),
        "CpuFlags": ",".join(sorted(flags)),
        "Microarch": f"x86_64-v{level}" if level else None,
    }
    numbers = {name: re.match(r"\d+", facts.get(key, "")) for key, name in _NUMBERS.items()}
    return {
        **{name: text for name, text in texts.items() if text},
        **{name: int(found[0]) for name, found in numbers.items() if found},
        **{f"has_{flag}": True for flag in _SOUGHT_FLAGS.split() if flag in flags},
    }


def speed() -> int:
    """Thousands of turns of an integer loop per CPU second, to two digits."""
    thousands = SPEED_TURNS * 1e6 / max(1_000, min(_trial_ns() for _ in range(SPEED_TRIALS)))
    return int(float(f"{thousands:.2g}"))


def _trial_ns() -> int:
    began_ns, state = time.thread_time_ns(), 1
    for turn in range(SPEED_TURNS):
        state = (state * 31 + turn) & 0xFFFF
    return time.thread_time_ns() - began_ns


def describe_numa(root: str = "/sys/devices/system/node") -> dict[str, object]:
    paths = glob.glob(os.path.join(root, "node[0-9]*"))
    cpus, memory_mib = [], []
    for node in map(Path, sorted(paths, key=lambda path: (len(path), path))):
        spans = re.findall(r"(\d+)(?:-(\d+))?", (node / "cpulist").read_text())
        cpus.append(sum(int(last or first) - int(first) + 1 for first, last in spans))
        total = re.search(r"MemTotal:\s*(\d+)", (node / "meminfo").read_text())
        memory_mib.append(int(total[1]) >> 10 if total else 0)
    return {"NumaNodes": len(cpus), "NumaCpus": cpus, "NumaMemory": memory_mib} if cpus else {}
