"""qe: run a node's jobs."""

from qyard.cli import program

_SUMMARIES = {
    "serve": "Run the jobs of the node in DIR. qd starts this when none is running.",
    "check-config": "Print a cgroup configuration as one host would see it.",
    "check-passwords": "Check passwords for qs login. A qm that root starts runs this itself.",
}


def _dispatch(words: list[str]) -> int:
    name = program.choose("qe", _SUMMARIES, words, "The agent that runs a qyard node's jobs.")
    if name == "check-config":
        from qyard.cli.checking_config import check_config  # Not above: qd waits for serve.

        return check_config(words[1:], _SUMMARIES[name])
    parser = program.Parser(f"qe {name}", _SUMMARIES[name])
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
    program.run("qe", _dispatch)


if __name__ == "__main__":
    main()
