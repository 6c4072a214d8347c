"""python -m benchmarks [NAME...]"""

import argparse
import compileall
import contextlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import qyard
from benchmarks import (
    chain,
    classads,
    directory,
    dispatch,
    event_log,
    fences,
    files,
    glue,
    large_dag,
    peers,
    personal,
    pilot,
    policies,
    shared_pool,
    sites,
    standby,
    web,
)
from benchmarks.rig import Pool
from benchmarks.scale import parts
from benchmarks.soak.run import soak

ON_A_POOL = {
    "peers": peers.no_ops,
    "spawn": dispatch.beside_bare_spawning,
    "separate": dispatch.separate_submissions,
    "sustained": dispatch.array_of_100_000,
    "commands": personal.commands,
    "first": personal.first_command,
    "idle": personal.idling,
    "million": dispatch.held_million,
    "policies": policies.policies,
    "chain": chain.chain_of_200,
    "log": event_log.logged_arrays,
}
WITHOUT_POOL = {
    "fenced": shared_pool.fenced_array,
    "dag": large_dag.accepting,
    "pilot": pilot.through_slurm,
    "fence": fences.making_and_releasing,
    "ads": classads.loading,
    "match": classads.matching,
    "costly": classads.costly_expressions,
    "dedup": files.one_program,
    "resubmit": files.unchanged_input,
    "large": files.large_files,
    "glue": glue.reading,
    "standby": standby.taking_over,
    "sites": sites.three_sites,
    "directory": directory.top_of_200_sites,
    "web": web.views,
}
SCALE = {"scale-nodes": parts.nodes, "scale-queue": parts.queue, "scale-dispatch": parts.dispatch}


def isolate() -> None:
    """Starts again without a network, if it may: HyperQueue listens on all addresses."""
    set_up = 'ip link set lo up; ip address add 127.0.0.2/8 dev lo; exec "$@"'
    if "BENCHMARK_ISOLATED" in os.environ:
        return
    if os.geteuid() == 0:  # In a user namespace, root could become nobody else.
        os.environ["BENCHMARK_AS_ROOT"] = "1"
    own_network = ["unshare", "-rn" if os.geteuid() else "-n", "sh", "-ec"]
    if shutil.which("unshare") and subprocess.call([*own_network, set_up, "-", "true"]) == 0:
        os.environ["BENCHMARK_ISOLATED"] = "1"
        os.execvp("unshare", [*own_network, set_up, "-", *sys.orig_argv])


def run(name: str, directory: Path, arguments: argparse.Namespace) -> None:
    if name in ON_A_POOL:
        with contextlib.closing(Pool(directory)) as pool:
            ON_A_POOL[name](pool)
    elif name in WITHOUT_POOL:
        WITHOUT_POOL[name](directory)
    elif name in SCALE:
        SCALE[name](directory, arguments.size)
    else:
        soak(directory, arguments.size, arguments.seed)


def main() -> None:
    isolate()
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    everything = ON_A_POOL | WITHOUT_POOL | SCALE | {"soak": soak}
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(everything))
    parser.add_argument("--dir", default=".", help="where the store goes; not a RAM disk")
    parser.add_argument("--size", type=float, default=1, help="of scale and soak, such as 0.1")
    parser.add_argument("--seed", type=int, default=1, help="of the faults in soak")
    arguments = parser.parse_args()
    names = [part for name in arguments.names for part in (SCALE if name == "scale" else [name])]
    if unknown := set(names) - everything.keys():
        parser.error(f"there is no benchmark {unknown.pop()}")
    compileall.compile_dir(Path(qyard.__file__).parent, quiet=1)  # As an installed copy is.
    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in names or everything:
        print(f"\n{name}: {everything[name].__doc__}")
        with tempfile.TemporaryDirectory(prefix=".bench-", dir=arguments.dir) as scratch:
            run(name, Path(scratch).resolve(), arguments)


main()
