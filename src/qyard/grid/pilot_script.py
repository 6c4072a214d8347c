"""The sh script that a batch system runs to make a pilot. It is the same for all of them."""

import os
import re
import shlex
import sys
from importlib import resources

from msgspec import Struct

from qyard.host import housemates
from qyard.model.pilot_terms import BEGAN_VARIABLE, DEFAULT_IDLE_S, TOKEN_VARIABLE

# It runs in bash where there is one, since `module` and `conda activate` need that. It has no
# arguments during the setup, or a script that is sourced there would take them for its own.
_BODY = """\
{profile}if [ -n "$QYARD_PILOT_SETUP" ]; then
    eval "$QYARD_PILOT_SETUP" </dev/null || {{
        echo "qyard pilot: its --setup command failed with status $?" >&2
        exit 1
    }}
fi
eval "set -- $QYARD_PILOT_ARGUMENTS"
cd /
for python in "$QYARD_PILOT_PYTHON" python3; do
    if "$python" -c 'import qyard.cli.qd, qyard.node.pilot.tenure' </dev/null 2>/dev/null; then
        exec "$python" -m qyard.cli.qd "$@" </dev/null
    fi
done
for python in "$QYARD_PILOT_PYTHON" {versioned} python3; do
    if "$python" -I -c 'import ssl, sys; sys.exit(sys.version_info < (3, 6))' </dev/null 2>/dev/null
    then
        exec "$python" -I - "$@" <<'END_OF_BOOTSTRAP'
{bootstrap}
END_OF_BOOTSTRAP
    fi
done
echo "qyard pilot: $(uname -n) has neither qyard nor {versioned}; --setup can provide one" >&2
exit 1
"""
_PROFILE = "type module >/dev/null 2>&1 || [ ! -r /etc/profile ] || . /etc/profile </dev/null\n"


class SubmitHost(Struct, frozen=True):
    name: str
    python: str  # Of the installation there.
    home: str  # The user's state directory there.
    witness: str  # A pilot that reads this word in that directory sees the host's files.


class PilotPlan(Struct, frozen=True, kw_only=True):
    pilot_id: str
    token: str
    submit_host: SubmitHost | None = None
    # What was asked of the batch system. Without a figure, it takes what it finds it was given.
    cpus: int | None = None
    memory_mib: int | None = None
    gpus: int | None = None
    time_s: float | None = None
    idle_s: float = DEFAULT_IDLE_S
    setup: str = ""
    preamble: str = ""  # The batch system's own first lines.


def this_submit_host(home: str) -> SubmitHost:
    return SubmitHost(os.uname().nodename, sys.executable, home, housemates.witness(home))


def pilot_script(plan: PilotPlan) -> str:
    """It holds the token, so keep it from other users. Directives may follow its first line."""
    host = plan.submit_host
    variables = {
        TOKEN_VARIABLE: plan.token.strip(),  # Unlike an argument, it does not show in ps.
        "QYARD_PILOT_SETUP": plan.setup,
        "QYARD_PILOT_PYTHON": host.python if host else "",
        "QYARD_PILOT_ARGUMENTS": shlex.join(_arguments(plan)),
    }
    body = _BODY.format(
        profile=_PROFILE if re.search(r"\b(module|ml)\b", plan.setup) else "",
        versioned="python{}.{}".format(*sys.version_info),
        bootstrap=resources.files("qyard.grid").joinpath("bootstrap.py").read_text().strip(),
    )
    lines = [
        "#!/bin/sh",
        *plan.preamble.splitlines(),
        f"read -r {BEGAN_VARIABLE} rest </proc/uptime",
        *(f"{name}={shlex.quote(value)}" for name, value in variables.items()),
        f"export {BEGAN_VARIABLE} {' '.join(variables)}",
        "shell=$(command -v bash) || shell=sh",
        "exec \"$shell\" -s <<'END_OF_PILOT'",
        f"{body}END_OF_PILOT\n",
    ]
    return "\n".join(lines)


def _arguments(plan: PilotPlan) -> list[str]:
    given: dict[str, object] = {
        "pilot": plan.pilot_id,
        "cpus": plan.cpus,
        "memory": plan.memory_mib and f"{plan.memory_mib}M",
        "gpus": plan.gpus,
        "time": plan.time_s and f"{plan.time_s:.1f}s",
        "idle": f"{plan.idle_s:.1f}s",
    }
    if host := plan.submit_host:
        given |= {"submit-host": host.name, "submit-home": host.home, "witness": host.witness}
    return [f"--{name}={value}" for name, value in given.items() if value is not None]
