"""A submitted workflow and its nodes, as Python programs see them."""

from collections.abc import Mapping
from typing import Any

from qyard.client import workflows
from qyard.client.api.batch import Job
from qyard.client.job_output import job_output
from qyard.client.queue import Queue, has_succeeded


class WorkflowNode:
    """A node as it was when it was fetched. `ad` holds everything, as `qs jobs --json` does."""

    def __init__(self, queue: Queue, workflow: int, ad: Mapping[str, Any]) -> None:
        self._queue = queue
        self.ad = ad
        self.name: str = ad["DAGNodeName"]
        self.id = f"{workflow}/{self.name}"
        self.state: str = ad["JobState"]
        self.exit_code: int | None = ad.get("ExitCode")

    def jobs(self) -> list[Job]:
        """Of its latest try, as they are now."""
        cluster = self.ad.get("ClusterId")
        return [Job(self._queue, ad) for ad in self._queue.jobs([str(cluster)])] if cluster else []

    def stdout(self) -> bytes:
        return b"".join(job_output(self._queue, self.id, stderr=False, follow=False))

    def stderr(self) -> bytes:
        return b"".join(job_output(self._queue, self.id, stderr=True, follow=False))

    def __repr__(self) -> str:
        return f"<WorkflowNode {self.id} {self.state}>"


class WorkflowRun:
    """A workflow in the pool. The actions say whether they changed anything."""

    def __init__(self, queue: Queue, cluster: int) -> None:
        self._queue, self._ids = queue, [str(cluster)]
        self.id = cluster

    def __repr__(self) -> str:
        return f"<WorkflowRun {self.id}>"

    def nodes(self) -> dict[str, WorkflowNode]:
        """By name, in the order in which they were defined."""
        ads, _ = workflows.nodes(self._queue.connection, self._ids)
        nodes = (WorkflowNode(self._queue, self.id, ad) for ad in ads)
        return {node.name: node for node in nodes}

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until it has ended, and says whether it succeeded. Raises `TimeoutError`."""
        *_, last = self._queue.watch(self._ids, timeout_s=timeout)
        return has_succeeded(last)

    def cancel(self) -> bool:
        return bool(self._queue.act("cancel", self._ids))

    def hold(self) -> bool:
        return bool(self._queue.act("hold", self._ids))

    def release(self) -> bool:
        return bool(self._queue.act("release", self._ids))

    def retry(self, *nodes: str) -> bool:
        """Runs again what failed; or the nodes that are named, and all below them."""
        return bool(self._queue.act("retry", [f"{self.id}/{name}" for name in nodes] or self._ids))

    def why(self) -> list[dict[str, Any]]:
        """What `qs why --json` prints."""
        return self._queue.why(self._ids)

    def dot(self) -> str:
        """What `qs jobs --graph` prints."""
        return workflows.graph(self._queue.connection, self.id)
