"""The core of workflows: a graph, and the way of each of its nodes. It does no I/O."""
