"""qyard, a high-throughput batch system.

Only the names in `__all__`, here and in `qyard.classad`, are public.
"""

TYPE_CHECKING = False  # The typing module is slow to import, and qe and qs pass through here.
if TYPE_CHECKING:
    from qyard.client.api.batch import Batch, Job
    from qyard.client.api.broker import Broker
    from qyard.client.api.pool import Pool, connect
    from qyard.client.api.workflow import Workflow
    from qyard.client.api.workflow_run import WorkflowNode, WorkflowRun
    from qyard.client.calls.executor import Executor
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
    "client.api.batch": ("Batch", "Job"),
    "client.api.broker": ("Broker",),
    "client.api.pool": ("Pool", "connect"),
    "client.api.workflow": ("Workflow",),
    "client.api.workflow_run": ("WorkflowNode", "WorkflowRun"),
    "client.calls.executor": ("Executor",),
    "model.errors": ("InputError", "JobError", "QyardError", "RefusedError", "UnreachableError"),
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"qyard.{home}"), name)
    raise AttributeError(f"module 'qyard' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
