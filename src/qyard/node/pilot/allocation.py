"""What a batch system has given this process. Where sources differ, the least counts."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from qyard.cgroups.kernel.enclosure import Enclosure
from qyard.classad import Ad, ParseError, evaluate, parse_ad
from qyard.host.files import read_if_present
from qyard.model.errors import InputError
from qyard.model.units import MIB, parse_seconds
from qyard.node.command import Command, CommandError

MAX_FILE_BYTES = 1 << 20
SQUEUE_TIMEOUT_S = 10
_CPU_VARIABLES = ("SLURM_CPUS_ON_NODE", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC", "NSLOTS")


class Machine(NamedTuple):
    usable_cpus: int  # By our affinity.
    cpus: int
    memory_mib: int
    enclosure: Enclosure = Enclosure()


class Allocation:
    def __init__(self, variables: Mapping[str, str], machine: Machine) -> None:
        self._variables, self._machine = variables, machine
        self._slot, self._job = self._ad("_CONDOR_MACHINE_AD"), self._ad("_CONDOR_JOB_AD")

    def cpus(self, asked: int | None) -> int:
        names = (*_CPU_VARIABLES, *["NCPUS"] * ("PBS_JOBID" in self._variables))
        told = [*map(self._variables.get, names), evaluate("Cpus", self._slot)]
        quota = max(1, int(self._machine.enclosure.cpus))
        return _least([asked, self._machine.usable_cpus, *told, quota]) or 1

    def memory_mib(self, asked: int | None, cpus: int) -> int:
        machine, variables = self._machine, self._variables
        paid_cpus = _least([variables.get("SLURM_CPUS_ON_NODE")]) or cpus
        told = [
            variables.get("SLURM_MEM_PER_NODE"),
            (_least([variables.get("SLURM_MEM_PER_CPU")]) or 0) * paid_cpus,
            evaluate("Memory", self._slot),
        ]
        limit = machine.enclosure.memory_bytes // MIB
        # Where nobody says, the machine's other CPUs have their share of it.
        share = machine.memory_mib * cpus // max(cpus, machine.cpus)
        return _least([_least([asked, *told]) or share, limit, machine.memory_mib]) or 1

    def disk_kib(self) -> int | None:
        return _least([evaluate("Disk", self._slot)])

    def gpus(self, asked: int | None) -> list[str] | None:
        """Their indexes or UUIDs. None: all that can be seen are ours, as in a container."""
        variables = self._variables
        if asked == 0:
            return []
        if "SLURM_JOB_ID" in variables:  # Without these, the next variable is the submitter's.
            granted = variables.get("SLURM_STEP_GPUS") or variables.get("SLURM_JOB_GPUS", "")
            named = granted and variables.get("CUDA_VISIBLE_DEVICES", granted)
        elif self._slot:
            assigned = evaluate("AssignedGPUs", self._slot)
            named = re.sub(r"\bCUDA(?=\d)", "", assigned) if isinstance(assigned, str) else ""
        elif "PBS_GPUFILE" in variables and "CUDA_VISIBLE_DEVICES" not in variables:
            named = ",".join(re.findall(r"-gpu(\d+)\s*$", self._text("PBS_GPUFILE"), re.MULTILINE))
        elif "CUDA_VISIBLE_DEVICES" in variables:
            named = variables["CUDA_VISIBLE_DEVICES"]
        else:
            return [] if "PBS_JOBID" in variables else None
        words = (word.strip() for word in named.split(","))
        return [word for word in words if re.fullmatch(r"\d+|(GPU|MIG)-\S+", word)][:asked]

    def time_left_s(self, spent_s: float, wall_s: float) -> float | None:
        """`spent_s` has passed since the allocation began."""
        variables, left = self._variables, []
        ends = [variables.get("SLURM_JOB_END_TIME"), evaluate("GLIDEIN_ToDie", self._slot)]
        if end_s := _least(ends):
            left.append(end_s - wall_s)
        names = ("AllowedExecuteDuration", "AllowedJobDuration")
        lengths = [variables.get("PBS_WALLTIME"), *(evaluate(name, self._job) for name in names)]
        if length_s := _least(lengths):
            left.append(length_s - spent_s)
        if "SLURM_JOB_END_TIME" not in variables:  # It came with Slurm 23.02.
            left += self._ask_slurm()
        return min(left, default=None)

    def scratch_places(self) -> list[str]:
        names = ("_CONDOR_SCRATCH_DIR", "SLURM_TMPDIR", "TMPDIR")
        return [*filter(os.path.isabs, (self._variables.get(name, "") for name in names)), "/tmp"]

    def _ask_slurm(self) -> list[float]:
        number, path = self._variables.get("SLURM_JOB_ID", ""), self._variables.get("PATH", "")
        found = (shutil.which("squeue", path=place) for place in path.split(":") if place)
        with contextlib.suppress(CommandError, InputError, OSError):
            for squeue in filter(None, found if number.isdecimal() else ()):
                if b"qyard.compat" not in (read_if_present(squeue, limit=1_000) or b""):
                    argv = (squeue, "--noheader", f"--jobs={number}", "--format=%L")
                    answer = Command(argv, SQUEUE_TIMEOUT_S, MAX_FILE_BYTES).run().decode().strip()
                    return [parse_seconds(f"0:{answer}" if answer.count(":") == 1 else answer)]
        return []

    def _text(self, variable: str) -> str:
        try:
            raw = read_if_present(self._variables.get(variable, ""), limit=MAX_FILE_BYTES)
        except OSError:
            return ""
        return (raw or b"").decode(errors="replace")

    def _ad(self, variable: str) -> Ad:
        try:
            return parse_ad(text) if (text := self._text(variable)) else Ad()
        except ParseError:
            return Ad()


def _least(values: Iterable[object]) -> int | None:
    """Of those that are positive whole numbers. Anything else means that there is no limit."""
    texts = (str(value).strip() for value in values)
    numbers = (int(text) for text in texts if re.fullmatch(r"[0-9]{1,30}", text))
    return min(filter(None, numbers), default=None)
