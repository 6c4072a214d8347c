"""The joining end of a session with a manager, which a node and a site share."""
