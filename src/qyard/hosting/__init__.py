"""The core of a site: it is a node to its upstream, and runs the guests in its own pool."""
