"""qs completion: each shell's script, and the answers that those scripts ask for."""

import shlex
from argparse import SUPPRESS

from qyard.cli.program import Parser

# Each calls `qs completion SHELL --line TEXT`. The first line of the answer is `words`, `files` or
# `programs`. Each further one is a word, a tab, and what that means.
_SCRIPTS = {
    "bash": r"""
_qyard() {
    local kind word meaning whole
    COMPREPLY=()
    {
        read -r kind whole
        while IFS=$'\t' read -r word meaning; do
            # To bash, a word also begins after = or :
            COMPREPLY+=("${word:${#whole}-${#2}}")
        done
    } < <(qs completion bash --line="${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
    case $kind in
    files) compopt -o default ;;
    programs) compopt -o filenames; mapfile -t COMPREPLY < <(compgen -c -- "$2") ;;
    esac
}
complete -F _qyard qs qm qd qe
""",
    "zsh": r"""
_qyard() {
    local line="${(j: :)words[1,CURRENT-1]} $PREFIX"
    local -a answer=("${(@f)$(qs completion zsh --line="$line" 2>/dev/null)}")
    local -a found=("${(@)${(@)answer[2,-1]//:/\\:}//$'\t'/:}")
    case $answer[1] in
    words*) _describe qyard found ;;
    files*) compset -P '--*='; _files ;;
    programs*) _command_names -e ;;
    esac
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _qyard qs qm qd qe
""",
    "fish": r"""
function __qyard_complete
    set -l line (commandline -cp | string collect)
    set -l answer (qs completion fish --line="$line" 2>/dev/null)
    switch "$answer[1]"
        case 'words*'
            string join \n -- $answer[2..]
        case 'files*'
            __fish_complete_path (commandline -ct)
        case 'programs*'
            complete -C (commandline -ct | string collect --allow-empty)
    end
end
for program in qs qm qd qe
    complete -c $program -f -a '(__qyard_complete)'
end
""",
}


def completion(words: list[str]) -> int:
    parser = Parser(
        "qs completion",
        "Print what a shell needs to complete qs, qm, qd and qe: their commands and options, and\n"
        "the names of jobs, nodes and pools. For fish: qs completion fish | source",
        " | ".join(_SCRIPTS),
        'eval "$(qs completion bash)"',
    )
    parser.add_argument("shell", choices=_SCRIPTS, help="put the example in its start-up file")
    parser.add_argument("--line", help=SUPPRESS)
    arguments = parser.read(words)
    if arguments.line is None:
        print(_SCRIPTS[arguments.shell].strip())
        return 0
    from qyard.cli.completing_words import complete

    *before, begun = split_line(arguments.line)
    found = complete(before, begun)
    if isinstance(found, str):
        print(found)
    else:
        print(f"words {begun}", *(f"{word}\t{about}" for word, about in found.items()), sep="\n")
    return 0


def split_line(line: str) -> list[str]:
    """The last word is the one that is being typed. It may be empty, or have an open quote."""
    for ending in ("", "'", '"'):
        try:
            *before, last = shlex.split(f"{line}.{ending}")
        except ValueError:
            continue
        return [*before, last[:-1]]
    return [""]
