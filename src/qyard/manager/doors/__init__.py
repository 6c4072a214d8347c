"""How callers reach qm, and who they are: connections, credentials and HTTP."""
