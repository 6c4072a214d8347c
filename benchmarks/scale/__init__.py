"""One real qm against thousands of stand-in nodes, and a queue of over a million jobs."""
