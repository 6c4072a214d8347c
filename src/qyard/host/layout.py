"""The names in a pool's directory that more than one program must know."""

import os

MANAGER_CONFIG, NODE_CONFIG = "qm.toml", "qd.toml"
ENDPOINT = "endpoint.json"  # Where qm last listened, and under which addresses it is known.
DATABASE = "database.url"  # Only in a pool on PostgreSQL.
OUTPUT = "output"
SPOOL = "spool"
COURIERS = "couriers"  # In a user's own directory.
SCRIPTS = "scripts"  # There too: what is known of the scripts that workflows run.
PILOTS = "pilots"  # And there: pilots' scripts and logs, by source.
NODE_NAME = "node.name"  # In a node's directory, which has an OUTPUT too.
SITE_FILE = "pool-cgroups.json"  # Its copy of the pool's.
CHARTER = "charter.json"  # There too, if it is a shared node.
UNPRIVILEGED = "qd"  # All that the qd of a shared node can write there.

# A personal pool has these as well.
NODE_DIR = "node"
NODE_TOKEN = "node.token"  # So has a node that systemd starts.
UNITS = "units"  # How the names of its systemd units begin, if it has any.
OWNER_TOKEN = "owner.token"  # For the owner's commands on other hosts that share the directory.


def system_pool_path() -> str:
    """The file that names the pool for all of this host's users."""
    return os.path.join(os.environ.get("QYARD_CONFIG_DIR") or "/etc/qyard", "pool")
