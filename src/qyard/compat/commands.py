"""Which look-alike commands there are, and how one of them starts."""

import os
import sys
from importlib import import_module

from qyard.cli import program
from qyard.host.launchers import SLURM_COMMANDS

# By command: the module of this package that has a function of the same name. That takes the
# arguments and returns the exit status, and is loaded only when it is wanted.
COMMANDS: dict[str, str] = {
    **{name: f"slurm.{name}" for name in SLURM_COMMANDS},
    "condor_submit": "condor.submitting",
    "condor_submit_dag": "condor.submitting_dags",
    "condor_q": "condor.listing",
    "condor_history": "condor.listing",
    "condor_status": "condor.nodes",
    **dict.fromkeys(("condor_rm", "condor_hold", "condor_release"), "condor.acting"),
}


def main(name: str) -> None:
    name = name or os.path.basename(sys.argv[0])
    program.run(name, getattr(import_module(f"qyard.compat.{COMMANDS[name]}"), name))
