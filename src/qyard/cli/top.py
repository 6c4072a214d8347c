"""qs top."""

import contextlib
import json
import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from qyard.cli import options, top_view
from qyard.cli.program import checked
from qyard.cli.tables import visible
from qyard.client.connection import Connection, Json
from qyard.model.errors import InputError, UnreachableError
from qyard.model.units import parse_seconds

MOST_ROWS = 100
LEAST_INTERVAL_S = 0.1
PANES = ("submissions", "jobs", "nodes", "users")
_BY_KEY = {"a": PANES, **{pane[0]: (pane,) for pane in PANES}}
_KEYS = "q quit  a all  s submissions  j jobs  n nodes  u users"
_HEEDED = (signal.SIGWINCH, signal.SIGTSTP, signal.SIGTERM, signal.SIGHUP)


def top(words: list[str]) -> int:
    parser = options.parser(
        "top",
        f"Watch the pool and your jobs, or for an admin everybody's. The keys are:\n  {_KEYS}",
        "[--interval TIME] [--once] [--json]",
        "qs top --interval 5s",
    )
    add = parser.add_argument
    add("--interval", type=checked(parse_seconds), default="2s", metavar="TIME", help="default: 2s")
    add("--once", action="store_true", help="print one screen, as it does without a terminal")
    add("--json", action="store_true", help="print once what it would show")
    arguments = parser.read(words)
    if (interval_s := parse_seconds(arguments.interval)) < LEAST_INTERVAL_S:
        raise InputError(f"--interval must be at least {LEAST_INTERVAL_S}s")
    connection = options.open_queue(arguments).connection
    who = connection.call("whoami", {}) | {"pool": connection.endpoint.name}
    console = Console()
    if arguments.json:
        print(json.dumps(who | _look(connection, PANES, MOST_ROWS)))
    elif arguments.once or console.is_dumb_terminal or not (os.isatty(0) and os.isatty(1)):
        for line in top_view.lines(who | _look(connection, PANES, MOST_ROWS), 4 * MOST_ROWS):
            line.rstrip()
            console.print(line, soft_wrap=True)
    else:
        while (number := _watch(console, connection, who, interval_s)) is not None:
            signal.raise_signal(number)  # Now that the terminal is as it was. Ctrl-Z comes back.
    return 0


def _look(connection: Connection, panes: Sequence[str], rows: int) -> Json:
    def call(route: str, **request: object) -> Json:
        return connection.call(route, request, patience_s=0)

    nodes = call("node_map")
    seen: Json = {"history": call("history", span="5m"), "node_states": nodes["states"]}
    if "submissions" in panes:
        live = call("summaries", live=True, limit=rows)["submissions"]
        ids, latest = {one["cluster"] for one in live}, call("summaries", limit=5)["submissions"]
        seen["submissions"] = live + [one for one in latest if one["cluster"] not in ids]
    if "jobs" in panes:
        ads = call("jobs", states=["running"], limit=rows)["jobs"]
        seen["jobs"] = [ad for ad in ads if "DAG_NodesTotal" not in ad]
    if "nodes" in panes:
        seen["nodes"] = nodes["tiles"]
    if "users" in panes:
        seen["users"] = call("shares")["users"]
    return seen


def _watch(console: Console, connection: Connection, who: Json, interval_s: float) -> int | None:
    """Until q, or a signal that is returned."""
    panes: Sequence[str] = PANES
    seen = None
    with _whole_screen(console) as signals:
        while True:
            began_s, (width, height), trouble = time.monotonic(), _size(), ""
            try:
                seen = who | _look(connection, panes, min(height, MOST_ROWS))
            except UnreachableError as error:
                trouble = visible(error.cause)
            lines = top_view.lines(seen, height - 1) if seen else []
            lines = [*lines, *[Text()] * height][: height - 1]
            _paint(console, [*lines, Text(trouble or _KEYS, "red" if trouble else "dim")], width)
            # A pool that is slow to answer is asked less often.
            pause_s = max(interval_s, 4 * (time.monotonic() - began_s))
            ready = select.select([0, signals], [], [], pause_s)[0]
            for number in os.read(signals, 64) if signals in ready else ():
                if number in _HEEDED[1:]:
                    return number
            for key in (os.read(0, 64) or b"q").decode("latin-1").lower() if 0 in ready else ():
                if key == "q":
                    return None
                panes = _BY_KEY.get(key, panes)


def _size() -> tuple[int, int]:
    width, height = os.get_terminal_size(1)
    return width or 80, height or 24


def _paint(console: Console, lines: list[Text], width: int) -> None:
    """Over what is there and in one write, so that nothing flickers."""
    with console.capture() as painted:
        for line in lines:
            line.truncate(width - 1, overflow="crop")
            console.print(line, soft_wrap=True)
    sys.stdout.write("\x1b[H" + "\x1b[K\n".join(painted.get().split("\n")[:-1]) + "\x1b[K")
    sys.stdout.flush()


@contextlib.contextmanager
def _whole_screen(console: Console) -> Iterator[int]:
    """Gives a pipe from which the numbers of signals can be read."""
    modes, (signals, bell) = termios.tcgetattr(0), os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(bell)
    before = {number: signal.signal(number, lambda *_: None) for number in _HEEDED}
    try:
        tty.setcbreak(0, termios.TCSANOW)
        with console.screen():
            yield signals
    finally:
        with contextlib.suppress(termios.error):  # The terminal may be gone.
            termios.tcsetattr(0, termios.TCSADRAIN, modes)
        for number, handler in before.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(-1)
        os.close(signals)
        os.close(bell)
