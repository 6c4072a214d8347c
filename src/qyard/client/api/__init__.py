"""The classes that `qyard` exports, but for the `Executor`, which is in `client.calls`."""
