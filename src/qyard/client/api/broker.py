"""`qyard.Broker`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, Unpack, cast

from qyard.client import pool_ids, submission
from qyard.client.after import as_texts
from qyard.client.api.batch import Batch, warn
from qyard.client.api.pool import Pool, file_submission
from qyard.client.brokering.placing import place
from qyard.client.connection import Json
from qyard.client.known_pools import default_pool
from qyard.client.queue import Queue, open_queue
from qyard.client.submission import CommandOptions, Options, Word
from qyard.model.errors import InputError


class BrokeredBatch(Batch):
    """`id` is its number in `pool`, and `full_id` is what `qs` takes."""

    def __init__(self, pool: str, queue: Queue, cluster: int, count: int) -> None:
        super().__init__(queue, cluster, count)
        self.pool, self.full_id = pool, f"{pool}@{cluster}"

    def __repr__(self) -> str:
        return f"<Batch {self.full_id} of {len(self)} jobs>"


class Broker:
    """Submits as `qs submit --broker` does: to one of `pools`, by default all of the user's."""

    def __init__(self, pools: Iterable[Word] | None = None) -> None:
        names = [pools] if isinstance(pools, str | os.PathLike) else pools
        self._pools = None if names is None else [os.fspath(name) for name in names]
        self._queues: dict[str, Queue] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for queue in list(self._queues.values()):
            queue.connection.close()

    def submit(self, argv: Sequence[Word], /, **options: Unpack[CommandOptions]) -> BrokeredBatch:
        if not isinstance(argv, Sequence):
            raise InputError("a broker takes a command, not a workflow", fix="use pool.submit")
        parents_pool = _take_parents(options)
        return self._place(submission.for_command(argv, options, warn), options, parents_pool)

    def submit_file(
        self,
        path: Word,
        macros: Mapping[str, object] | None = None,
        *,
        args: Sequence[Word] = (),
        **options: Unpack[Options],
    ) -> BrokeredBatch:
        parents_pool = _take_parents(options)
        return self._place(file_submission(path, macros, args, options), options, parents_pool)

    def batch(self, full_id: str, /) -> BrokeredBatch:
        """An earlier submission, by an id as `qs` takes it."""
        pool, cluster = pool_ids.resolve(str(full_id))
        queue = self._keep(pool := pool or default_pool(), open_queue(pool))
        found = Pool(queue).batch(cluster)
        return BrokeredBatch(pool, queue, found.id, len(found))

    def _place(self, body: Json, options: Options, parents_pool: str | None) -> BrokeredBatch:
        pool, queue, answer = place(body, options, warn, self._pools, parents_pool)
        pool_ids.note_brokered(f"{pool}@{answer['cluster']}")
        queue.connection.close()
        return BrokeredBatch(pool, self._keep(pool, queue), answer["cluster"], answer["count"])

    def _keep(self, pool: str, queue: Queue) -> Queue:
        """One for each pool, or every batch would hold a socket."""
        return self._queues.setdefault(pool, queue)


def _take_parents(options: Options) -> str | None:
    if (after := options.get("after")) is None:
        return None
    pool, cast(dict[str, Any], options)["after"] = pool_ids.pool_of_parents(
        as_texts(after, "full_id"), None
    )
    return pool
