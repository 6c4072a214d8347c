"""The local machine: its clock, files, locks and state directories."""
