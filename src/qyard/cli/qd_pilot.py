"""qd --pilot."""

import os
import signal
import sys
from argparse import Namespace
from collections.abc import Callable

from qyard.host import daemon
from qyard.host.files import write_durably
from qyard.model.errors import InputError
from qyard.model.pilot_terms import TOKEN_VARIABLE
from qyard.model.units import parse_seconds
from qyard.node.options import NodeOptions
from qyard.node.pilot.premises import own_directory
from qyard.node.pilot.sight import Sight
from qyard.node.pilot.tenure import Request, Tenure
from qyard.node.service import serve
from qyard.node.settings import NodeSettings
from qyard.wire.tokens import parse_token, read_token


def fly(arguments: Namespace, read_settings: Callable[[], NodeSettings]) -> None:
    for option in ("name", "cgroups", "user", "enable", "wait_for_qe"):
        if getattr(arguments, option):
            raise InputError("a pilot does not take this", where=f"--{option.replace('_', '-')}")
    text = os.environ.pop(TOKEN_VARIABLE, "")
    if not (arguments.join or text):
        raise InputError("a pilot needs a token", fix=f"give --join, or set {TOKEN_VARIABLE}")
    token = read_token(arguments.join, "node") if arguments.join else parse_token(text)
    daemon.begin("qd")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # Until the service takes it over.
    times = (parse_seconds(time) for time in (arguments.idle, arguments.patience))
    time_s = arguments.time and parse_seconds(arguments.time)
    sight = Sight(arguments.submit_host, arguments.submit_home, arguments.witness)
    tenure = Tenure(Request(arguments.pilot, arguments.gpus, time_s, *times), sight)
    places = [arguments.dir] if arguments.dir else tenure.allocation.scratch_places()
    with own_directory([*map(os.path.abspath, places)]) as directory:
        write_durably(token_path := os.path.join(directory, "token"), str(token).encode())
        settings_directory = os.path.dirname(arguments.config or token_path)
        which = (token_path, directory, tenure.name, lambda: tenure.confine(read_settings()))
        serve(NodeOptions(*which, settings_directory, tenure=tenure))
