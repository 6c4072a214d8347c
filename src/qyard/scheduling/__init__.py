"""The manager's side of the protocol, without I/O. `manager.Manager` is the way in."""
