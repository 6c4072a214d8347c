"""The courier's entry point. `qs` starts it; people do not."""

from qyard.cli import program
from qyard.courier.service import serve


def _dispatch(words: list[str]) -> int:
    serve(*words)
    return 0


if __name__ == "__main__":
    program.run("courier", _dispatch)
