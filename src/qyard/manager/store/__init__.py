"""The pool's durable state."""

from qyard.manager.store.queries import Store

__all__ = ["Store"]
