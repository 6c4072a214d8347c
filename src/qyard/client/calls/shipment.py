"""A function and the arguments of many calls, as one submission."""

import base64
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Any, cast

import cloudpickle

from qyard.client import submission
from qyard.client.api.batch import warn
from qyard.client.calls import callee
from qyard.client.queue import Queue
from qyard.client.submission import CommandOptions, Options
from qyard.model.errors import InputError

# Payloads beyond these go through files, since the rest become part of the jobs' ads.
MAX_INLINE_BYTES, MAX_INLINE_TOTAL_BYTES = 8 << 10, 16 << 20
_CHUNK = "qyard chunk"  # A column, so that {} in the caller's options is the job's number.


class Shipment:
    def __init__(
        self, function: Callable[..., Any], chunks: Sequence[Sequence[callee.Arguments]]
    ) -> None:
        """Each chunk is one job."""
        self._name = str(getattr(function, "__name__", type(function).__name__))[:100]
        version = "{}.{}".format(*sys.version_info)
        path = [os.path.abspath(entry) for entry in sys.path]
        self._function = pickle.dumps((version, path, cloudpickle.dumps(function)))
        self._chunks: list[bytes] = [cloudpickle.dumps(chunk) for chunk in chunks]
        self._directory = ""

    def submit(self, queue: Queue, python: str, options: Options) -> int:
        """Returns the cluster."""
        cwd, sizes = os.path.abspath(options.get("cwd") or "."), [*map(len, self._chunks)]
        are_small = max(sizes) <= MAX_INLINE_BYTES and sum(sizes) <= MAX_INLINE_TOTAL_BYTES
        is_small = len(self._function) <= MAX_INLINE_BYTES
        try:
            function = self._place(self._function, "function", cwd, inline=is_small)
            items = [
                self._place(c, str(n), cwd, inline=are_small) for n, c in enumerate(self._chunks)
            ]
            self._function, self._chunks = b"", []
            rows = [{"qyard job": n, _CHUNK: item} for n, item in enumerate(items)]
            given = cast(CommandOptions, {"name": self._name, **options, "rows": rows})
            ours = {callee.FUNCTION_VARIABLE: function, callee.CHUNK_VARIABLE: f"{{{_CHUNK}}}"}
            given["env"] = {**(options.get("env") or {}), **ours}
            argv = [python, "-P", "-m", callee.__name__]
            body = submission.for_command(argv, given, warn)
            if self._directory and queue.is_sandboxed(body):
                files = [function] * (not is_small) + [f"{{{_CHUNK}}}"] * (not are_small)
                own = options.get("inputs") or ()
                given["inputs"] = [*([own] if isinstance(own, str | os.PathLike) else own), *files]
                body = submission.for_command(argv, given, lambda _: None)
            return int(queue.submit(body, warn, check=options.get("check") is not False)["cluster"])
        except BaseException:
            self.discard()
            raise

    def discard(self) -> None:
        if self._directory:
            shutil.rmtree(self._directory, ignore_errors=True)

    def _place(self, payload: bytes, name: str, cwd: str, *, inline: bool) -> str:
        if inline:
            return base64.b64encode(payload).decode()
        try:
            prefix = f"{callee.IN_FILE}qyard-calls-"
            self._directory = self._directory or tempfile.mkdtemp(prefix=prefix, dir=cwd)
            with open(os.path.join(self._directory, name), "wb") as file:
                file.write(payload)
        except OSError as error:
            cause = f"cannot write a large call's arguments in {cwd}: {error.strerror}"
            raise InputError(cause, fix="give cwd= a directory that you can write") from None
        return os.path.join(os.path.basename(self._directory), name)
