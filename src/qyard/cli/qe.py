"""qe: run a node's jobs."""

from qyard.cli import program

_SUMMARIES = {"serve": "Run the jobs of the node in DIR. qd starts this when none is running."}


def _dispatch(words: list[str]) -> int:
    name = program.choose("qe", _SUMMARIES, words, "The agent that runs a qyard node's jobs.")
    parser = program.Parser(f"qe {name}", _SUMMARIES[name])
    parser.add_argument("directory", metavar="DIR")
    arguments = parser.read(words[1:])
    from qyard.agent.server import serve

    serve(arguments.directory)
    return 0


def main() -> None:
    program.run("qe", _dispatch)


if __name__ == "__main__":
    main()
