"""The node's side of the protocol, without I/O: `node` decides for qd, and `ledger` for qe."""
