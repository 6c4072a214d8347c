"""The programs that a member writes for its job.

They are for any POSIX shell, since a job may be unable to run our Python: in a container, or as a
user who cannot read it. And a thousand of them at once cost little of the job's memory.
"""

import shlex

LAUNCHER_FAILED = 255  # As with ssh.

# It leaves its words and environment in a directory with five FIFOs, and rings. The runner answers
# on `reply` twice: when it has opened the others, and with the status. `control` takes signals, and
# closes when the launcher is killed. `cat` ignores signals, to pass the last words on.
_LAUNCHER = r"""#!/bin/sh
gang={directory}
call=$gang/calls/$$
PATH=/usr/bin:/bin:$PATH
while [ -e "$call" ]; do call=$call+; done
mkdir -m 700 "$call" || exit 255
mkfifo -m 600 "$call/0" "$call/1" "$call/2" "$call/control" "$call/reply" || exit 255
(umask 77; printf '%s\0' "$(pwd -P)" "$@" >"$call/words"; cat /proc/$$/environ >"$call/environ")
exec 3<>"$call/1" 5<"$call/1" 3<>"$call/2" 6<"$call/2" 3<>"$call/0" 7>"$call/0"
exec 3<>"$call/control" 4<>"$call/reply"
signals='HUP INT QUIT TERM USR1 USR2 ALRM'
for name in $signals; do trap "echo $name >&3" $name; done
copy() {{ trap '' $signals; exec cat 3>&- 4>&- 5<&- 6<&- 7>&- 8<&-; }}
echo "${{call##*/}}" >"$gang/bell" || exit 255
until read -r wants_input <&4; do :; done
feeder=
if [ "$wants_input" = yes ] && (exec 8<&0) 2>/dev/null; then
    {{ (exec <&8 >&7 2>/dev/null; copy) & }} 8<&0
    feeder=$!
fi
exec 7>&-
(exec <&5; copy) & out=$!
(exec <&6 >&2; copy) & err=$!
exec 5<&- 6<&-
until read -r status <&4; do :; done
trap '' $signals
[ -z "$feeder" ] || {{ kill -9 $feeder; wait $feeder; }} 2>/dev/null
wait $out $err
exit "$status"
"""

# mpirun sends its ranks to the path of its own directory, which no other sandbox has.
MPIRUN_NAMES = [
    name + flavour for name in ("mpirun", "mpiexec") for flavour in ("", ".openmpi", ".mpich")
] + ["mpiexec.hydra"]
MPIRUN = r"""#!/bin/sh
case " $* " in
*" -wdir "* | *" --wdir "* | *" -wd "* | *" --wd "* | *" --version "* | *" -V "*) ;;
*) set -- -wdir /proc/self/cwd "$@" ;;
esac
set -f
IFS=:
for directory in $PATH; do
    real=$directory/${0##*/}
    if [ -x "$real" ] && ! [ "$real" -ef "$0" ]; then exec "$real" "$@"; fi
done
echo "${0##*/}: command not found" >&2
exit 127
"""


def launcher(directory: str) -> str:
    return _LAUNCHER.format(directory=shlex.quote(directory))
