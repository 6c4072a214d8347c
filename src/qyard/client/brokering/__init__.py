"""Choosing among the pools of one user, with nothing above them."""
