"""What root lays down for a node whose jobs run as their owners. `qd` cannot change it later."""

from msgspec import Struct


class Charter(Struct, frozen=True):
    signer: bytes  # The manager's public key.
    node_key: bytes  # The node's own, to which the pool has bound its name.
    qd_uid: int
    qd_gid: int
    scratch_prefix: bytes
    allow_root: bool = False
