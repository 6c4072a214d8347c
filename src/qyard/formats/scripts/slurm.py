"""The options of sbatch and srun, and what each does to a request."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Literal

from qyard.formats.decoding import shown
from qyard.formats.scripts import file_names, placing, slurm_values, values
from qyard.formats.scripts.getopt import Given, Grammar, Word
from qyard.formats.scripts.request import Request
from qyard.model.errors import InputError
from qyard.model.units import SUSPICIOUS_MIB

_HALF_EXCLUSIVE = ("user", "mcs")

_Effect = Callable[[Request, str], object]


def _set(field: str, read: Callable[[str], object] = str) -> _Effect:
    return lambda request, text: setattr(request, field, read(text))


def _label(attribute: str) -> _Effect:
    return lambda request, text: request.labels.update({attribute: text})


def _memory(unit: Literal["node", "cpu", "gpu"]) -> _Effect:
    return _set("memory", lambda text: (slurm_values.mebibytes(text), unit))


def _nice(text: str) -> int:
    return -values.count(text or "100", least=1 - (1 << 31), most=(1 << 31) - 1)


_EFFECTS: dict[str, _Effect] = {
    "A,account=": _label("Account"),
    "b,begin=": _set("begin_at", slurm_values.moment),
    "D,chdir=": _set("cwd", file_names.from_home),
    "workdir=": _set("cwd", file_names.from_home),
    "comment=": _label("Comment"),
    "C,constraint=": placing.wish_for_features,
    "c,cpus-per-task=": _set("cpus_per_task", values.count),
    "cpus-per-gpu=": _set("cpus_per_gpu", values.count),
    "d,dependency=": values.set_dependencies,
    "e,error=": _set("stderr", file_names.from_home),
    "x,exclude=": partial(slurm_values.set_hosts, wanted=False),
    "exclusive?": _set("exclusive", lambda text: text.lower() not in _HALF_EXCLUSIVE),
    "export=": slurm_values.set_export,
    "G,gpus=": partial(slurm_values.set_gpus, in_all=True),
    "gpus-per-node=": slurm_values.set_gpus,
    "gpus-per-task=": partial(slurm_values.set_gpus, field="gpus_per_task"),
    "gres=": slurm_values.set_gres,
    "H,hold": _set("hold", lambda _: True),
    "i,input=": _set("stdin", file_names.from_home),
    "J,job-name=": _set("name"),
    "L,licenses=": slurm_values.set_licences,
    "mem=": _memory("node"),
    "mem-per-cpu=": _memory("cpu"),
    "mem-per-gpu=": _memory("gpu"),
    "mincpus=": _set("least_cpus", values.count),
    "nice?": _set("priority", _nice),
    "w,nodelist=": partial(slurm_values.set_hosts, wanted=True),
    "N,nodes=": slurm_values.set_nodes,
    "n,ntasks=": _set("tasks", values.count),
    "ntasks-per-node=": _set("tasks_per_node", values.count),
    "tasks-per-node=": _set("tasks_per_node", values.count),
    "open-mode=": _set("appends", lambda t: values.choice(t, "append", "truncate") == "append"),
    "o,output=": _set("stdout", file_names.from_home),
    "p,partition=": lambda request, text: placing.wish_for(request, "Partition", text),
    "signal=": slurm_values.set_warning,
    "t,time=": _set("time_s", slurm_values.duration),
    "tmp=": _set("disk_kib", lambda text: slurm_values.mebibytes(text) * 1024),
    "wckey=": _label("WCKey"),
}
_BATCH_EFFECTS: dict[str, _Effect] = {
    "a,array=": values.set_array,
    "no-requeue": _set("rerun", lambda _: False),
    "requeue?": _set("rerun", lambda _: True),
}
# What only a site's own Slurm can honour.
_FOR_SITES = """
    acctg-freq= batch= bb= bbf= cluster-constraint= M,clusters= consolidate-segments S,core-spec=
    cores-per-socket= cpu-freq= deadline= delay-boot= extra= B,extra-node-info= gpu-bind= gpu-freq=
    gres-flags= hint= mail-type= mail-user= mcs-label= mem-bind= mem-update= network=
    ntasks-per-core= ntasks-per-socket= oom-kill-step? prefer= priority= profile= propagate? q,qos=
    reboot reservation= resources= resv-ports? segment= sockets-per-node= stepmgr thread-spec=
    threads-per-core= time-min= tres-bind= s,oversubscribe m,distribution=
"""
# What is how qyard behaves anyway, or makes no difference on one node.
_IDLE = "contiguous k,no-kill? spread-job spread-segments switches= use-min-nodes v,verbose"
FOR_ONE_NODE = ("contiguous", "no-kill", "spread-segments", "switches")
_REFUSED = {
    "container=": "use qs submit --image",
    "container-id=": "use qs submit --image",
    "export-file=": "use --export",
    "gid=": "submit as that user",
    "uid=": "submit as that user",
    "gpus-per-socket=": "use --gpus",
    "F,nodefile=": "use --nodelist",
    "ntasks-per-gpu=": "use --ntasks",
    "runtime=": "use qs submit --image",
    "tres-per-task=": "use --cpus-per-task and --gpus-per-task",
    "multi-prog": "start each program with an srun of its own",
    "het-group=": "submit each part as a job of its own",
}
# By option: the values that ask for nothing more than what is done, and why others are ignored.
_UNMET = {
    "exclusive": ("(?!user$|mcs$).*", "a node is taken whole or shared with anyone"),
    "get-user-env": ("(?!)", "no login shell runs; begin the script with #!/bin/bash -l"),
    "kill-on-invalid-dep": ("yes", "a job whose dependency cannot be met always ends"),
    "mpi": ("none", "there is no PMI; start MPI programs with mpirun"),
    **dict.fromkeys(("cpu-bind", "cpu_bind"), ("q|quiet|no|none", "tasks share the job's CPUs")),
    "wait": ("0?", "srun waits for all of its tasks"),
}
_SWITCHES = "h,help usage V,version Q,quiet O,overcommit"
_BATCH_SWITCHES = """
    parsable W,wait wrap= test-only ignore-pbs get-user-env? kill-on-invalid-dep= wait-all-nodes=
"""
_STEP_SWITCHES = """
    u,unbuffered l,label pty? exact overlap K,kill-on-bad-exit? jobid= cpu-bind= cpu_bind= mpi=
    E,preserve-env X,disable-status quit-on-interrupt W,wait= r,relative= T,threads= msg-timeout=
"""
_FOR_STEPS_OF_SITES = "I,immediate? bcast? epilog= prolog= task-epilog= task-prolog= x11?"

_COMMON = [*_EFFECTS, *_REFUSED, *f"{_FOR_SITES} {_IDLE} {_SWITCHES}".split()]
SBATCH = Grammar("sbatch", [*_COMMON, *_BATCH_EFFECTS, *_BATCH_SWITCHES.split()])
SRUN = Grammar("srun", [*_COMMON, *f"{_STEP_SWITCHES} {_FOR_STEPS_OF_SITES}".split()])


def _name(form: str) -> str:
    return form.rstrip("=?").rpartition(",")[2]


_EFFECT_OF = {_name(form): effect for form, effect in (_EFFECTS | _BATCH_EFFECTS).items()}
_FIX_FOR = {_name(form): fix for form, fix in _REFUSED.items()}
_IGNORED = set(map(_name, f"{_FOR_SITES} {_FOR_STEPS_OF_SITES}".split()))
_VARIABLES = {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_TIMELIMIT": "time",
    "SBATCH_MEM_PER_NODE": "mem",
    **{
        f"SBATCH_{name.upper().replace('-', '_')}": name
        for name in """account constraint error export gpus gpus-per-node gpus-per-task gres input
        job-name mem-per-cpu mem-per-gpu open-mode output partition qos signal wckey""".split()  # noqa: SIM905
    },
}


def apply(request: Request, options: Iterable[Given]) -> None:
    for given in options:
        name, value, where = given
        if name in _FIX_FOR:
            raise InputError(f"--{name} is not supported", fix=_FIX_FOR[name], where=where)
        if name in _UNMET and not re.fullmatch(_UNMET[name][0], value.lower()):
            request.warn(
                f"--{name}{'=' * bool(value)}{value[:40]} is ignored: {_UNMET[name][1]}", where
            )
        if name in _IGNORED:
            request.warn(f"--{name} is for a site's own Slurm, and is ignored", where)
        elif effect := _EFFECT_OF.get(name):
            try:
                effect(request, value)
            except InputError as error:
                raise InputError(f"--{name}: {error.cause}", fix=error.fix, where=where) from None
            if name.startswith("mem") and _is_suspiciously_small(value):
                request.warn(
                    f"--{name}={value} means {value} MiB; for gigabytes write {value}G", where
                )
        else:
            request.switches[name] = value or "1"


def _is_suspiciously_small(size: str) -> bool:
    return size.isascii() and size.isdigit() and 0 < int(size) < SUSPICIOUS_MIB


def apply_directives(request: Request, words: Sequence[Word]) -> None:
    options, stray = SBATCH.read(words)
    if stray:
        text, where = stray[0]
        if text.lower() in ("hetjob", "packjob", ":"):
            fix = "submit each part as a job of its own"
            raise InputError("heterogeneous jobs are not supported", fix=fix, where=where)
        fix = "write --name=VALUE without blanks, and put quotes around a value that has some"
        raise InputError(f"{shown(text)} is not an option", fix=fix, where=where)
    if wrap := next((given for given in options if given.name == "wrap"), None):
        raise InputError("--wrap is for the command line only", where=wrap.where)
    for name, value, where in options:
        if name in ("help", "usage", "version"):
            request.warn(f"--{name} is for the command line, and is ignored", where)
        elif name in ("output", "error", "input", "chdir", "workdir"):
            file_names.warn_of_variables(request, value, where)
    apply(request, options)


def apply_variables(request: Request, environ: Mapping[str, str]) -> None:
    """These override the directives, and the command line overrides them."""
    named = ((variable, name) for variable, name in _VARIABLES.items() if environ.get(variable))
    apply(request, (Given(name, environ[variable], f"${variable}") for variable, name in named))
