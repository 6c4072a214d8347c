"""qm: the shell around the scheduling core, with the store, the network and the routes."""
