"""Finding this user's courier for a pool on this host, and starting it if it is not there."""

import contextlib
import os
import signal
import sys
import time
import zlib

from qyard.client.endpoints import Endpoint
from qyard.client.personal import home_directory, make_in_home
from qyard.host import layout
from qyard.host.files import write_durably
from qyard.host.state_dir import Post

LAUNCH_EVERY_S = 2


class CourierPost:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._launched_s = endpoint, -float("inf")
        self.host = os.uname().nodename.encode("ascii", "replace").decode().replace("/", "_")
        self.name = f"{self.host}:{_mark(home_directory())}"  # As the pool knows it.

    @property
    def post(self) -> Post:
        pool = _mark(self._endpoint.bearer or self._endpoint.name)
        return Post(
            os.path.join(home_directory(), layout.COURIERS, f"{self.host}-{pool}"), "courier"
        )

    def revive(self) -> None:
        if time.monotonic() - self._launched_s < LAUNCH_EVERY_S or (post := self.post).pid():
            return
        from qyard.host.launch import Launch

        self._launched_s, pool = time.monotonic(), self._endpoint.name
        try:
            make_in_home(post.directory)
            if self._endpoint.bearer:
                pool = os.path.join(post.directory, layout.OWNER_TOKEN)
                write_durably(pool, self._endpoint.bearer.encode())
            Launch(post, "qyard.cli.courier", post.directory, pool, self.name).let_go()
        except OSError as error:
            cause = f"cannot start the courier in {post.directory}: {error.strerror}"
            print(f"qs: warning: {cause}; qs fetch brings outputs", file=sys.stderr)

    def dismiss(self) -> None:
        """Returns once it is gone. The next one goes on where it stopped."""
        post = self.post
        while pid := post.pid():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
            time.sleep(0.01)


def _mark(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}"
