"""qe: run a node's jobs."""

from qyard.cli import program

_SUMMARIES = {
    "serve": "Run the jobs of the node in DIR. qd starts this when none is running.",
    "check-config": "Print a cgroup configuration as one host would see it.",
    "check-passwords": "Check passwords for qs login. A qm that root starts runs this itself.",
}
_EXAMPLES = {
    "serve": "qe serve ~/qyard-node",
    "check-config": "qe check-config pbs_cgroups.json --host gpu07 --vntype gpu",
    "check-passwords": "qe check-passwords",
}


def dispatch(words: list[str]) -> int:
    about = "The agent that runs a qyard node's jobs."
    name = program.choose("qe", _SUMMARIES, words, about, _EXAMPLES["check-config"])
    if name == "check-config":
        from qyard.cli.qe_check_config import check_config  # Not above: qd waits for serve.

        return check_config(words[1:], _SUMMARIES[name], _EXAMPLES[name])
    parser = program.Parser(f"qe {name}", _SUMMARIES[name], example=_EXAMPLES[name])
    if name == "check-passwords":
        parser.read(words[1:])
        from qyard.agent import passwords

        passwords.serve()
        return 0
    parser.add_argument("directory", metavar="DIR")
    arguments = parser.read(words[1:])
    from qyard.agent.server import serve

    serve(arguments.directory)
    return 0


def main() -> None:
    program.run("qe", dispatch)


if __name__ == "__main__":
    main()
