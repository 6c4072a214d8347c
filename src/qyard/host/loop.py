"""What the daemons that have an event loop share: its threads, and its reasons to stop."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from qyard.host.state_dir import Post

LOOK_AT_POST_S = 5
THREAD_RETRY_S = 0.5

_T = TypeVar("_T")
log = logging.getLogger(__name__)


async def in_thread(work: Callable[[], _T]) -> _T:
    """Not in an executor, whose threads a daemon would wait for as it exits."""
    done: Future[_T] = Future()
    while True:
        try:
            threading.Thread(target=fulfil, args=(done, work), daemon=True).start()
        except RuntimeError:  # Jobs have used up the limit on processes.
            await asyncio.sleep(THREAD_RETRY_S)
        else:
            return await asyncio.wrap_future(done)


def fulfil(done: Future[_T], work: Callable[[], _T]) -> None:
    if done.set_running_or_notify_cancel():
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)


def crash(error: BaseException) -> None:
    """A core that raised may be half way through a change. Its durable state is not."""
    log.critical("stopping on an internal error", exc_info=error)
    os._exit(70)


def crash_on_internal_errors(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    error = context.get("exception")
    if error is None or isinstance(error, OSError):
        log.warning("%s: %s", context["message"], error)
    else:
        crash(error)


async def until_abolished(post: Post) -> None:
    while not await in_thread(post.is_abolished):
        await asyncio.sleep(LOOK_AT_POST_S)
    log.error("stopping, because %s has been removed", post.directory)
