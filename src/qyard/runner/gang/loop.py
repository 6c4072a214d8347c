"""All of a member's descriptors behind one, which its runner can wait on beside its own."""

import os
import select
from collections.abc import Callable


class Loop:
    def __init__(self) -> None:
        self._poller = select.epoll()
        self.descriptor = self._poller.fileno()
        self._watched: dict[int, tuple[int, Callable[[], None]]] = {}

    def watch(self, descriptor: int, events: int, serve: Callable[[], None]) -> None:
        """With no events it is not watched. `serve` may be called when there is nothing to do."""
        before = self._watched.pop(descriptor, (0,))[0]
        if events:
            self._watched[descriptor] = events, serve
        if before and not events:
            self._poller.unregister(descriptor)
        elif before != events:
            (self._poller.modify if before else self._poller.register)(descriptor, events)

    def forget(self, descriptor: int) -> None:
        if self._watched.pop(descriptor, None):
            self._poller.unregister(descriptor)

    def discard(self, descriptor: int) -> None:
        self.forget(descriptor)
        os.close(descriptor)

    def turn(self, timeout_s: float = 0) -> None:
        ready = [(number, self._watched[number]) for number, _ in self._poller.poll(timeout_s)]
        for descriptor, (_, serve) in ready:
            if descriptor in self._watched and self._watched[descriptor][1] == serve:
                serve()

    def close(self) -> None:
        self._poller.close()
