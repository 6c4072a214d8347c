"""An asyncio loop on simulated time, so that qm's own coroutines can run in a simulated world."""

import asyncio
import contextlib
from collections import deque
from functools import partial
from math import ceil

from qyard.model.errors import QyardError


class _Call:
    __slots__ = ("action", "args")

    def __init__(self, action, args):
        self.action, self.args = action, args

    def cancel(self):
        self.action = None


class Loop(asyncio.AbstractEventLoop):
    """That of one process, which can be paused and killed. A thread's work only takes a while."""

    def __init__(self, world, clock):
        self.world, self.clock = world, clock
        self.is_alive, self.is_paused = True, False
        self._ready, self._is_due, self._tasks = deque(), False, {}

    def time(self):
        return self.clock.now_ms() / 1000

    def call_soon(self, action, *args, context=None):
        self._ready.append(call := _Call(action, args))
        if not self._is_due:
            self._is_due = True
            self.world.timeline.after(0, self._run)
        return call

    def call_later(self, delay, action, *args, context=None):
        return self.call_at(self.time() + delay, action, *args)

    def call_at(self, when, action, *args, context=None):
        self._ring(call := _Call(action, args), ceil(when * 1000 - 0.01))
        return call

    def run_in_executor(self, executor, work, *args):
        future, world = self.create_future(), self.world

        def finish():
            result = work(*args)
            # A crash may also fall between a commit and what it allows.
            self.call_later(world.rng.getrandbits(1) / 1000, _settle, future, result)

        self.call_later(world.rng.randint(1, world.weather.commit_ms) / 1000, finish)
        return future

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **_):
        self._tasks[task := asyncio.Task(coro, loop=self)] = None
        task.add_done_callback(self._reap)
        return task

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Only hears of the tasks that died with the process. `_reap` raises real errors."""

    @contextlib.contextmanager
    def entered(self):
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            yield
        finally:
            asyncio._set_running_loop(outer)

    def resume(self):
        self.is_paused = False
        self.world.timeline.after(0, self._run)

    def kill(self):
        self.is_alive = False
        with self.entered():  # Now, or their `finally` clauses would run at some collection.
            for task in self._tasks:
                task.get_coro().close()

    def _ring(self, call, at_ms):
        if not (call.action and self.is_alive):
            return
        if left_ms := self.clock.ms_until(at_ms):  # Again, if the clock has stood still.
            self.world.timeline.after(left_ms, self._ring, call, at_ms)
            return
        self._ready.append(call)
        if not self._is_due:
            self._is_due = True
            self.world.timeline.after(0, self._run)

    def _run(self):
        ready = self._ready
        asyncio._set_running_loop(self)
        try:
            while ready and self.is_alive and not self.is_paused:
                if (call := ready.popleft()).action:
                    call.action(*call.args)
        finally:
            asyncio._set_running_loop(None)
        self._is_due = bool(ready)

    def _reap(self, task):
        del self._tasks[task]
        if not task.cancelled() and not isinstance(task.exception(), QyardError):
            task.result()


def _settle(future, result):
    if not future.done():
        future.set_result(result)


class Time:
    """Stands in for the module, with the clocks of the process that is running."""

    CLOCK_BOOTTIME = None
    thread_time = staticmethod(partial(float, 0))

    @staticmethod
    def time():
        return asyncio.get_running_loop().clock.wall_s()

    @staticmethod
    def monotonic():
        return asyncio.get_running_loop().time()

    @staticmethod
    def clock_gettime_ns(_):
        return asyncio.get_running_loop().clock.now_ms() * 1_000_000
