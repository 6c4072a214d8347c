"""Python functions as jobs: `qyard.Executor`."""
