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
echo "${{call##*/}}" >"$gang/bell" || exit 255
read -r wants_input <&4
trap '' HUP INT QUIT TERM USR1 USR2 ALRM
feeder=
if [ "$wants_input" = yes ] && (exec 8<&0) 2>/dev/null; then
    {{ cat <&8 >&7 2>/dev/null 3>&- 4>&- 5<&- 6<&- & }} 8<&0
    feeder=$!
fi
exec 7>&-
cat <&5 3>&- 4>&- 6<&- & out=$!
cat <&6 >&2 3>&- 4>&- 5<&- & err=$!
exec 5<&- 6<&-
for name in HUP INT QUIT TERM USR1 USR2 ALRM; do trap "echo $name >&3" $name; done
until read -r status <&4; do :; done
trap '' HUP INT QUIT TERM USR1 USR2 ALRM
[ -z "$feeder" ] || {{ kill -9 $feeder; wait $feeder; }} 2>/dev/null
wait $out $err
exit "$status"
"""

# mpirun sends its ranks to the path of its own directory, which no other sandbox has.
MPIRUN_NAMES = [
    name + flavour for name in ("mpirun", "mpiexec") for flavour in ("", ".openmpi", ".mpich")
] + ["mpiexec.hydra"]
_MPIRUN = r"""#!/bin/sh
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


def mpirun() -> str:
    return _MPIRUN
