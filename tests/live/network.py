"""Several hosts on one machine: network namespaces around a bridge in a namespace of its own."""

import os
import shutil
import subprocess
import uuid

from tests.data import need


def _ip(*words):
    subprocess.run(["ip", *words], check=True)


def need_namespaces():
    tools = all(map(shutil.which, ("ip", "nft", "unshare")))
    allowed = tools and os.geteuid() == 0 and subprocess.call(["unshare", "-n", "true"]) == 0
    need(allowed, "root, iproute2 and nftables, for network namespaces")


class Host:
    def __init__(self, namespace, address):
        self.address = address
        self.prefix = ["ip", "netns", "exec", namespace]

    def named(self, hostname):
        """A prefix under which commands also see another host name."""
        return [*self.prefix, *with_hostname(hostname)]

    def blind_to(self, directory, hostname):
        """A prefix under which commands also find that directory empty."""
        script = 'mount -t tmpfs tmpfs "$0" && cd / && exec "$@"'
        return [*self.named(hostname), "unshare", "-m", "sh", "-c", script, directory]

    def sent(self):
        return int(self._output("cat", "/sys/class/net/eth0/statistics/tx_bytes"))

    def received(self):
        return int(self._output("cat", "/sys/class/net/eth0/statistics/rx_bytes"))

    def drop(self, *conditions):
        """Drops incoming packets that meet any of these conditions, and no others."""
        rules = "".join(f"iifname eth0 {condition} counter drop;" for condition in conditions)
        chain = f"chain input {{ type filter hook input priority 0; {rules} }};"
        script = f"flush ruleset\ntable inet faults {{ {chain} }}"
        subprocess.run([*self.prefix, "nft", "-f", "-"], input=script, text=True, check=True)

    def dropped(self):
        words = self._output("nft", "list", "ruleset").split()
        return sum(int(words[n + 1]) for n, word in enumerate(words) if word == "packets")

    def _output(self, *command):
        return subprocess.check_output([*self.prefix, *command], text=True)


def with_hostname(hostname):
    return ["unshare", "-u", "sh", "-c", 'hostname "$0" && exec "$@"', hostname]


class Network:
    def __init__(self):
        self._namespaces = []
        self._hub = self._namespace()
        _ip("-n", self._hub, "link", "add", "hub", "up", "type", "bridge")

    def host(self, cable=None):
        """`cable` names two devices of ours that are to join it to the bridge."""
        namespace, number = self._namespace(), len(self._namespaces)
        port, address = f"port{number}", f"10.77.0.{number}"
        if cable:
            _ip("link", "set", cable[0], "netns", self._hub, "name", port)
            _ip("link", "set", cable[1], "netns", namespace, "name", "eth0")
        else:
            peer = ("peer", "name", "eth0", "netns", namespace)
            _ip("-n", self._hub, "link", "add", port, "type", "veth", *peer)
        _ip("-n", self._hub, "link", "set", port, "master", "hub", "up")
        _ip("-n", namespace, "address", "add", f"{address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            _ip("-n", namespace, "link", "set", device, "up")
        return Host(namespace, address)

    def close(self):
        for namespace in self._namespaces:
            _ip("netns", "delete", namespace)

    def _namespace(self):
        _ip("netns", "add", name := f"qyard-test-{uuid.uuid4().hex[:8]}")
        self._namespaces.append(name)
        return name
