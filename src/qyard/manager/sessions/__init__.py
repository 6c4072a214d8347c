"""The manager's end of its sessions with nodes."""
