"""The user's side of pilots: a batch system's commands, and the checks before the first."""
