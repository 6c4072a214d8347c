"""qyard, a high-throughput batch system.

Only the names in `__all__`, here and in `qyard.classad`, are public.
"""

TYPE_CHECKING = False  # The typing module is slow to import, and qe and qs pass through here.
if TYPE_CHECKING:
    from qyard.client.batch import Batch, Job
    from qyard.client.brokering.broker import Broker
    from qyard.client.calls.executor import Executor
    from qyard.client.graph import Workflow
    from qyard.client.pool import Pool, connect
    from qyard.client.run import WorkflowNode, WorkflowRun
    from qyard.model.errors import InputError, JobError, QyardError, RefusedError, UnreachableError

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Broker",
    "Executor",
    "InputError",
    "Job",
    "JobError",
    "Pool",
    "QyardError",
    "RefusedError",
    "UnreachableError",
    "Workflow",
    "WorkflowNode",
    "WorkflowRun",
    "connect",
]

_HOMES = {
    "Batch": "batch",
    "Broker": "brokering.broker",
    "Executor": "calls.executor",
    "Job": "batch",
    "Pool": "pool",
    "Workflow": "graph",
    "WorkflowNode": "run",
    "WorkflowRun": "run",
    "connect": "pool",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'qyard' has no attribute {name!r}")
    from importlib import import_module

    home = f"qyard.client.{_HOMES[name]}" if name in _HOMES else "qyard.model.errors"
    return getattr(import_module(home), name)
