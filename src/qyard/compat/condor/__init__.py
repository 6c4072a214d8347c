"""The commands that look like HTCondor's."""
