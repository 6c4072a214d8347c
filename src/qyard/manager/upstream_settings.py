"""The [upstream] table of qm.toml."""

from msgspec import Struct


class UpstreamSettings(Struct, frozen=True):
    token: str = ""  # A file, which may be relative to the pool's directory.
