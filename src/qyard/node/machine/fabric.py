"""The RDMA network that a machine is on, from the kernel's sysfs-class-infiniband interface."""

import re
from pathlib import Path


def describe_fabric(root: str = "/sys/class/infiniband") -> dict[str, object]:
    """Of the fastest port that is up. InfiniBand networks are told apart by their subnet prefix."""
    ports = []
    for port in sorted(Path(root).glob("*/ports/*")):
        if (port / "state").read_text().split()[-1:] != ["ACTIVE"]:
            continue
        name = (port / "link_layer").read_text().strip().lower()
        if name == "infiniband":
            name += "-" + "".join((port / "gids" / "0").read_text().split(":")[:4])
        rate = re.match(r"\d+(\.\d+)?", (port / "rate").read_text())
        ports.append((float(rate[0]) if rate else 0.0, name))
    if not ports:
        return {}
    gbps, name = max(ports, key=lambda found: found[0])
    return {"Fabric": name, "FabricGbps": gbps}
