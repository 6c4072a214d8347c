"""A new fork of qe sheds what it has inherited, and becomes a runner."""

import os
import signal
import socket
import sys
import traceback
from typing import NoReturn

from qyard.agent.marks import wear_mark
from qyard.host.daemon import (
    close_all_but,
    give_up_oom_shield,
    restore_open_files,
    set_process_name,
)
from qyard.model.charter import Charter
from qyard.model.errors import RefusedError
from qyard.runner import control
from qyard.runner.serving import Runner
from qyard.runner.tether import Tether


def become_runner(sock: socket.socket, mark: int, switch: tuple[str, Charter] | None) -> NoReturn:
    """With `switch` it first becomes that owner."""
    try:
        signal.set_wakeup_fd(-1)
        close_all_but(sock.fileno())
        with sock:  # Its number may be above the limit that follows.
            sock = sock.dup()
        restore_open_files()
        give_up_oom_shield()
        sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
        null = os.open(os.devnull, os.O_RDWR)
        for number in range(3):
            os.dup2(null, number)
        os.setsid()
        set_process_name("qe-runner")
        wear_mark(mark)
        tether, account = Tether(sock), None
        if switch:
            from qyard.agent.admission import admit

            try:
                account = admit(*switch)
            except RefusedError as error:
                tether.send(control.Rejected(error.cause))
                os._exit(0)
            tether.send(control.Admitted(account.uid))
        Runner(tether, account).serve()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
