"""`qyard.connect()`."""

import os
import socket
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, Unpack, cast, overload

from qyard.client import submission, workflows
from qyard.client.api.batch import Batch, Job, warn
from qyard.client.api.workflow_run import WorkflowRun
from qyard.client.connection import Json
from qyard.client.queue import ALL_STATES, Queue, open_queue
from qyard.client.submission import CommandOptions, Options, Word
from qyard.model.errors import InputError, RefusedError

if TYPE_CHECKING:
    from qyard.client.api.workflow import Workflow


def connect(pool: Word | None = None) -> "Pool":
    """The pool that `qs` would use, or the one named as for `qs --pool`."""
    name = None if pool is None else os.fspath(pool)
    return Pool(open_queue(name), name)


class Pool:
    """Jobs outlive the connection. Threads may share it."""

    def __init__(self, queue: Queue, name: str | None = None) -> None:
        self._queue, self._name = queue, name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._queue.connection.close()

    @overload
    def submit(self, argv: Sequence[Word], /, **options: Unpack[CommandOptions]) -> Batch: ...
    @overload
    def submit(self, graph: "Workflow", /, **options: Unpack[Options]) -> WorkflowRun: ...
    def submit(self, argv: Any, /, **options: Any) -> Batch | WorkflowRun:
        """Queues a command, or a `Workflow`. It is durable when this returns."""
        if not isinstance(argv, Sequence):
            from qyard.client.api.workflow import Workflow

            if isinstance(argv, Workflow):
                return self._submit_graph(argv, cast(Options, options))
        chosen = cast(CommandOptions, options)
        return self._submit(submission.for_command(argv, chosen, warn), chosen)

    def submit_file(
        self,
        path: Word,
        macros: Mapping[str, object] | None = None,
        *,
        args: Sequence[Word] = (),
        **options: Unpack[Options],
    ) -> Batch:
        """Queues an HTCondor submit file with its `macros`, or a batch script with its `args`."""
        from qyard.client.scripts import name_pool

        body = file_submission(path, macros, args, options)
        return self._submit(name_pool(body, self._name), options)

    def submit_dag(
        self, path: Word, *, rescue: bool = True, **options: Unpack[Options]
    ) -> WorkflowRun:
        """Queues a DAG file. It goes on from its newest rescue file, unless `rescue` is false."""
        from qyard.client import dags

        number = None if rescue else 0
        dag = dags.read(os.fsdecode(path), None, options, warn, number)
        if dag.rescue:
            warn(f"{dags.progress_in_words(dag)}; rescue=False starts afresh")
        return WorkflowRun(
            self._queue, dags.submit(self._queue, dag, options, warn, number)["cluster"]
        )

    def workflow(self, cluster: int | str, /) -> WorkflowRun:
        """An earlier workflow, by its id or as "last"."""
        number = self.batch(cluster).id
        if workflows.nodes(self._queue.connection, [str(number)], where="false")[1]:
            raise RefusedError(f"{number} is not a workflow", fix="use pool.batch")
        return WorkflowRun(self._queue, number)

    def batch(self, cluster: int | str, /) -> Batch:
        """An earlier submission, by its id or as "last"."""
        number = next(self._queue.jobs([f"{cluster}.0"]))["ClusterId"]
        return Batch(self._queue, number, sum(self._queue.counts([str(number)]).values()))

    def jobs(self, *ids: int | str, where: str | None = None, ended: bool = False) -> list[Job]:
        """The jobs named; or else the live ones, and with `ended` the others too."""
        ads = self._queue.jobs([*map(str, ids)], ALL_STATES if ended else (), where)
        return [Job(self._queue, ad) for ad in ads]

    def nodes(self, where: str | None = None) -> list[dict[str, Any]]:
        return self._queue.nodes(where)

    def sites(
        self, where: str | None = None, *, kind: str | None = "site", columns: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """The directory's entries of that kind, or with None of every kind."""
        from qyard.client import sites

        if isinstance(columns, str):
            raise InputError("columns is a list of names")
        pages = sites.pages(self._queue.connection, warn, [kind] if kind else [], where, columns)
        return [entry for page in pages for entry in sites.entries_of(page)]

    def _submit(self, body: Json, options: Options) -> Batch:
        answer = self._queue.submit(body, warn, check=options.get("check") is not False)
        return Batch(self._queue, answer["cluster"], answer["count"])

    def _submit_graph(self, graph: "Workflow", options: Options) -> WorkflowRun:
        from qyard.client import dags
        from qyard.formats.dag.reading import DagFile

        terms = self._queue.connection.call("terms", {"host": socket.gethostname()})
        dag = DagFile(dags.with_options(graph._built(terms), options))
        return WorkflowRun(self._queue, dags.submit(self._queue, dag, options, warn)["cluster"])


def file_submission(
    path: Word, macros: Mapping[str, object] | None, args: Sequence[Word], options: Options
) -> Json:
    from qyard.client import scripts
    from qyard.formats.decoding import display_name, read_bytes
    from qyard.formats.kinds import script_kind

    data = read_bytes(path := os.fspath(path))
    kind = script_kind(data, display_name(path))
    if isinstance(args, str) or (macros if kind else args):
        raise InputError("a script takes a list of args, and a submit file takes macros")
    if kind:
        words = [os.fspath(w) if isinstance(w, os.PathLike) else str(w) for w in args]
        return scripts.for_script(path, data, kind, words, options, warn)
    assignments = [f"{name}={value}" for name, value in (macros or {}).items()]
    return submission.for_file(path, assignments, options, warn, data=data)
