"""qs web: a page, and the loopback server that stands between its browser and the pool."""
