"""qd: it describes its node, volunteers it, and stands between the manager and qe."""
