"""qs web."""

import asyncio
import contextlib
import os
import socket
import webbrowser
from threading import Thread

from qyard.cli import options
from qyard.cli.program import say, whole_number
from qyard.model.errors import InputError, RefusedError
from qyard.web.passes import Passes
from qyard.web.server import Server

_HOST = "127.0.0.1"


def web(words: list[str]) -> int:
    summary = "Watch the pool in a browser, until Ctrl-C. Each link that is printed works once."
    parser = options.parser("web", summary, "[--port N] [--no-open]", "qs web --port 8470")
    add = parser.add_argument
    add("--port", type=whole_number, default=0, metavar="N", help="default: any that is free")
    add("--no-open", action="store_true", help="only print the link")
    arguments = parser.read(words)
    with _listen(arguments.port) as listener:
        queue = options.open_queue(arguments)
        user, port = queue.owner(), listener.getsockname()[1]

        def link(*, is_exposed: bool = False) -> str:
            return f"http://{_HOST}:{port}/#token={passes.issue(is_exposed=is_exposed)}"

        def offer_another() -> None:
            with contextlib.suppress(OSError):  # Whoever took the first line may have gone.
                say("qs: a browser has used that link; the next is for another")
                os.write(1, f"{link()}\n".encode())

        passes = Passes(offer_another)
        server = Server(queue.connection, passes)
        say(f"qs: showing {queue.connection.endpoint.name} as {user}; Ctrl-C ends it")
        print(link(), flush=True)
        if not arguments.no_open and _has_browser():
            Thread(target=webbrowser.open, args=[link(is_exposed=True)], daemon=True).start()
        elif "SSH_CONNECTION" in os.environ:
            forward = f"ssh -N -L {port}:{_HOST}:{port} {socket.gethostname()}"
            say(f"qs: to open it on your own machine, first run there: {forward}")
        asyncio.run(server.serve(listener))
    return 0


def _listen(port: int) -> socket.socket:
    if not 0 <= port <= 65_535:
        raise InputError(f"--port {port} is not between 0 and 65535")
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        cause = f"cannot listen on port {port}: {os.strerror(error.errno or 0)}"
        raise RefusedError(cause, fix="leave out --port, and a free one is taken") from None


def _has_browser() -> bool:
    """Without a screen Python would start a text browser, which cannot show the page."""
    return any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
