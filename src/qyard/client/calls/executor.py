"""`qyard.Executor`."""

import copy
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from itertools import islice
from typing import Any, Literal, ParamSpec, Self, TypeVar, Unpack

from qyard.client import submission
from qyard.client.calls.callee import Arguments
from qyard.client.calls.collecting import Call, Collector
from qyard.client.calls.shipment import Shipment
from qyard.client.connection import Connection
from qyard.client.endpoints import find_endpoint
from qyard.client.queue import Queue
from qyard.client.submission import Options, Word
from qyard.model.limits import MAX_JOBS

_T = TypeVar("_T")
_P = ParamSpec("_P")
_OURS = {"stdout": "it carries the result", "key": "each call is a submission of its own"}


class Executor(futures.Executor):
    """Runs each call as a job, with the options of `Pool.submit`. `python` is the nodes'."""

    def __init__(
        self, pool: Word | None = None, *, python: Word | None = None, **options: Unpack[Options]
    ) -> None:
        self._options, self._python = _checked(options), os.fspath(python or sys.executable)
        self._queue = Queue(Connection(find_endpoint(None if pool is None else os.fspath(pool))))
        self._collector = Collector(self._queue)
        self._submitting, self._shut = threading.Lock(), threading.Event()

    def with_options(self, **options: Unpack[Options]) -> Self:
        """The same executor, for calls that need something else. To shut one down shuts both."""
        view = copy.copy(self)
        view._options = self._options | _checked(options)
        return view

    def submit(
        self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> futures.Future[_T]:
        return self._launch(fn, [[(args, kwargs)]], are_chunks=False)[1][0]

    def map(
        self,
        fn: Callable[..., _T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[_T]:
        """One array, with `chunksize` calls to a job. `buffersize` needs Python 3.14."""
        if buffersize is not None:
            newer: dict[str, Any] = {"buffersize": buffersize}
            return super().map(fn, *iterables, timeout=timeout, chunksize=chunksize, **newer)
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        due_s = None if timeout is None else time.monotonic() + timeout
        rows: Iterator[Arguments] = ((args, {}) for args in zip(*iterables, strict=False))
        chunks = [*islice(iter(lambda: [*islice(rows, chunksize)], []), MAX_JOBS + 1)]
        cluster, calls = self._launch(fn, chunks, are_chunks=True)
        return self._in_order(cluster, deque(calls), due_s)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """`cancel_futures` also ends the calls that are running."""
        with self._submitting:
            self._shut.set()
        if cancel_futures:
            self._collector.cancel()
        try:
            if wait:
                self._collector.join()
        except KeyboardInterrupt:
            self._collector.cancel()
            raise

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> Literal[False]:
        self.shutdown(cancel_futures=kind is KeyboardInterrupt)
        return False

    def _launch(
        self, fn: Callable[..., Any], chunks: Sequence[Sequence[Arguments]], *, are_chunks: bool
    ) -> tuple[int, list[Call]]:
        shipment = Shipment(fn, chunks)
        with self._submitting:
            if self._shut.is_set():
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not chunks:
                return 0, []
            cluster = shipment.submit(self._queue, self._python, self._options)
            ids = (f"{cluster}.{proc}" for proc in range(len(chunks)))
            calls = [Call(self._queue, job, is_chunk=are_chunks) for job in ids]
            self._collector.follow(cluster, shipment, calls)
        return cluster, calls

    def _in_order(self, cluster: int, calls: deque[Call], due_s: float | None) -> Iterator[Any]:
        try:
            while calls:
                values, error = calls[0].result(None if due_s is None else due_s - time.monotonic())
                calls.popleft()
                yield from values
                if error is not None:
                    raise error
        finally:
            if calls:
                self._collector.cancel([cluster])


def _checked(options: Options) -> Options:
    submission.refuse_unknown(options, Options.__optional_keys__)
    for name in _OURS.keys() & options.keys():
        raise TypeError(f"an Executor takes no {name}: {_OURS[name]}")
    return options
