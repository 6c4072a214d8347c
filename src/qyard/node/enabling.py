"""qd --enable: systemd runs the node from now on."""

import os

from qyard.host import layout
from qyard.host.files import write_durably
from qyard.host.state_dir import Post
from qyard.host.units import Units, require_root, write_public
from qyard.node import sharing
from qyard.node.options import NodeOptions
from qyard.wire.pins import format_pin
from qyard.wire.tokens import read_token


def enable(options: NodeOptions, other_words: list[str]) -> None:
    require_root("a node")
    options.read_settings()
    token, directory = read_token(options.token_path, "node"), options.directory
    sharing.claim_node_directory(directory)
    kept = os.path.join(directory, layout.NODE_TOKEN)
    qd = ["--join", kept, "--dir", directory, "--wait-for-qe", *other_words]
    units = Units()
    units.enable(directory, {"qe": ["serve", directory], "qd": qd})
    write_durably(kept, f"{token}\n".encode())
    if not os.path.exists(path := layout.system_pool_path()):
        write_public(path, f"{format_pin(token.addresses, token.fingerprint)}\n")
    units.start(Post(directory, "qd"))
