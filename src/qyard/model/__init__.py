"""Typed data without I/O. This file stays empty, so that qs loads only what it uses."""
