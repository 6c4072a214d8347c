"""A node's own key, and the name that the pool has bound to it."""

import os
import re
import socket

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from qyard.host.files import read_if_present, write_durably
from qyard.host.layout import NODE_NAME
from qyard.model.errors import InputError
from qyard.wire.packets import NAME_PATTERN


class Identity:
    def __init__(self, directory: str, writable_directory: str, chosen_name: str | None) -> None:
        if chosen_name is not None and not re.fullmatch(NAME_PATTERN, chosen_name):
            fix = "use up to 128 letters, digits and _ . @ : + -"
            raise InputError(f"{chosen_name!r} cannot name a node", fix=fix, where="--name")
        key_path, self._chosen_name = os.path.join(directory, "node.key"), chosen_name
        self._name_path = os.path.join(writable_directory, NODE_NAME)
        if (secret := read_if_present(key_path)) is None:
            write_durably(key_path, secret := os.urandom(32))
        if len(secret) != 32:
            fix = "remove it, and free the node's name with qm forget"
            raise InputError("the node's key is damaged", fix=fix, where=key_path)
        self.key = Ed25519PrivateKey.from_private_bytes(secret)
        self.fingerprint = self.key.public_key().public_bytes_raw()[:6].hex()

    def recall(self, *, may_rename: bool = False) -> None:
        """Settles the name. Not for root, since qd can have written the file."""
        chosen_name = self._chosen_name
        self._remembered = (read_if_present(self._name_path) or b"").decode()
        self._may_rename = may_rename or not (chosen_name or self._remembered)
        host = re.sub(r"[^\w.-]", "_", socket.gethostname(), flags=re.ASCII).lstrip(".-")
        self.name = chosen_name or self._remembered or host or "node"

    def remember(self) -> None:
        if self.name != self._remembered:
            write_durably(self._name_path, self.name.encode())
            self._remembered, self._may_rename = self.name, False

    def rename(self) -> bool:
        """Steps aside for another qd on this host, unless somebody chose the name."""
        if renamed := self._may_rename:
            self.name += "-" + self.fingerprint[:6]
            self._may_rename = False
        return renamed
