"""Files kept by their content: in the manager's spool, in a node's cache, and on the way."""
