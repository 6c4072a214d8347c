"""A description's commands, filled in, as programs for `sh`. Every value in them is quoted."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence

from qyard.model.batch_system import LISTS, NAMES, OPTIONAL, PLACEHOLDER
from qyard.model.pilots import Source

BEGIN = "--qyard--"  # What comes before this line of the output is a login's chatter.
AWAIT_RECEIPT_S = 100
NOT_FOUND = 127
LEAVE_NOTHING = "trap 'rmdir \"$place\" 2>/dev/null' EXIT\n"

# Only the site can fill these in. NUL, which no value holds, sets them apart until then.
_AT_SITE = {"user": "\0$(id -un)\0", "directory": "\0$PWD\0"}

# The look-alikes of `qs compat-path` would submit pilots to the pool that they are to serve.
_PRELUDE = f"""\
locate() {{
  case $1 in */*) found=$1; return;; esac
  rest=$PATH:
  while [ -n "$rest" ]; do
    found=${{rest%%:*}}/$1; rest=${{rest#*:}}
    [ -f "$found" ] && [ -x "$found" ] &&
      ! head -c 4096 "$found" | grep -q qyard.compat.commands && return
  done
  return 1
}}
need() {{
  locate "$1" || {{ [ -n "$remote" ] && command . /etc/profile >/dev/null 2>&1; locate "$1"; }} ||
    {{ echo "$1 is not on PATH" >&2; return {NOT_FOUND}; }}
}}
real() {{ need "$1" && shift && (hide; exec "$found" "$@"); }}
"""

Values = Mapping[str, str | Sequence[str]]


def values_of(source: Source, mark: str = "", script: str = "") -> dict[str, str | Sequence[str]]:
    minutes, seconds = divmod(source.time_s, 60)
    sizes = {"cpus": source.cpus, "memory": source.memory, "gpus": source.gpus}
    return {
        **{name: str(amount or "") for name, amount in sizes.items()},
        **_AT_SITE,
        "site": source.prefix,
        "name": source.name,
        "image": source.image,
        "options": source.options,
        "seconds": str(source.time_s),
        "minutes": str(minutes + bool(seconds)),
        "clock": f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}",
        "mark": mark,
        "script": script,
        "script_file": f"{mark}.sh",
        "log_file": f"{mark}.log",
    }


def fill(text: str, values: Values) -> str:
    """In one pass, so that a value is never read as a template."""

    def value(found: re.Match[str]) -> str:
        if found[1] not in NAMES:
            return found[0]
        given = values.get(found[1], "")
        if found[2] and found[1] not in _AT_SITE:
            return json.dumps(given, ensure_ascii=False)
        plain = given if isinstance(given, str) else " ".join(given)
        return f'"{plain}"' if found[2] else plain

    def is_whole(piece: str) -> bool:
        return all(values.get(name) for name, _ in PLACEHOLDER.findall(piece) if name in NAMES)

    pieces = (one for n, one in enumerate(OPTIONAL.split(text)) if n % 2 == 0 or is_whole(one))
    return "".join(PLACEHOLDER.sub(value, piece) for piece in pieces)


def command_line(command: Sequence[str], values: Values) -> str:
    words: list[str] = []
    for word in command:
        if word in (f"{{{name}}}" for name in LISTS):
            words += values.get(word[1:-1], ())
        elif (filled := fill(word, values)) or not OPTIONAL.search(word):
            words.append(filled)
    return " ".join(map(quoted, words))


def quoted(word: str) -> str:
    pieces = enumerate(word.split("\0"))
    return "".join(f'"{one}"' if n % 2 else shlex.quote(one) for n, one in pieces if one) or "''"


def run(command: Sequence[str], values: Values, stdin: str = "") -> str:
    feed = f"printf %s {quoted(fill(stdin, values))} | " if stdin else ""
    return f"{feed}real {command_line(command, values)}"


def submit_once(source: Source, mark: str, script: str) -> str:
    """Whoever makes the directory submits. Anyone who comes later is given the same answer."""
    system = source.system
    return f"""\
if mkdir {mark}.receipt 2>/dev/null; then
  trap '' HUP PIPE
  {{ printf %s {shlex.quote(script)} >{mark}.sh && chmod 700 {mark}.sh &&
    {run(system.submit, values_of(source, mark, script), system.input)}
  }} >{mark}.receipt/out 2>{mark}.receipt/err
  echo $? >{mark}.receipt/status
elif ! [ -d {mark}.receipt ]; then
  mkdir {mark}.receipt; exit 1
fi
waited=0
until [ -s {mark}.receipt/status ]; do
  [ $((waited += 1)) -le {AWAIT_RECEIPT_S} ] || {{ echo its answer was lost >&2; exit 1; }}
  sleep 1
done
cat {mark}.receipt/out; cat {mark}.receipt/err >&2; exit "$(cat {mark}.receipt/status)"
"""


def trial(source: Source) -> str:
    values = values_of(source, mark := source.mark(0), "#!/bin/sh\n")
    return f"""\
echo '#!/bin/sh' >{mark}.sh && chmod 700 {mark}.sh
{run(source.system.trial, values, source.system.input)}; status=$?
rm -f {mark}.*; exit $status
"""


def logs(source: Source, pilots: Mapping[str, str], most_bytes: int) -> str:
    """The end of each one's, after a line that names it."""
    lines = []
    for mark, batch_id in pilots.items():
        values = values_of(source, mark) | {"id": batch_id}
        show = run(source.system.log, values) if source.system.log else f"cat {mark}.log"
        lines.append(
            f"printf '\\n%s\\n' '{BEGIN} {mark}'; {show} 2>/dev/null | tail -c {most_bytes}"
        )
    return "\n".join(lines)


def sweep(source: Source, ended: Sequence[str], kept: Sequence[str]) -> str:
    """With none kept, the source's whole directory goes."""
    if not kept:
        return f"cd .. && rm -rf ./{source.prefix}"
    return f"""\
for mark in {" ".join(ended)}; do rm -rf "$mark.sh" "$mark.receipt"; done
kept=' {" ".join(kept)} '
for file in {source.prefix}-*; do
  case $kept in *" ${{file%%.*}} "*) ;; *) rm -rf "$file";; esac
done
"""


def program(source: Source, local_directory: str, body: str) -> str:
    """It comes on stdin, so that no login shell reads it and no other user sees it."""
    remote = f'"${{XDG_STATE_HOME:-$HOME/.local/state}}"/qyard/pilots/{source.prefix}'
    return f"""\
{_PRELUDE}hide() {{ unset -v {" ".join(source.system.unset)}; }}
main() {{
echo; echo {BEGIN}; (echo; echo {BEGIN}) >&2
remote={"yes" * bool(source.ssh)}; place={remote if source.ssh else shlex.quote(local_directory)}
umask 077; mkdir -p "$place" && cd "$place" || exit 1
{body}
}}
main </dev/null
"""
