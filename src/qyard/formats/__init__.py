"""Readers that turn users' files into submissions."""
