"""Nodes with settings of their own."""

import signal

from tests.live.rig import until

BRISK = "check_period = 0.1\n"
SHORT_LEASE = "15s"  # Readings reach the manager with the heartbeats, which this brings closer.


def join(lab, name, settings="", *words, **options):
    """Returns the node's ad."""
    (lab.root / name).mkdir(exist_ok=True)
    (lab.root / name / "qd.toml").write_text(BRISK + settings)
    lab.join(name, *words, **options)
    return lab.nodes()[name]


def reload(lab, name, settings):
    (lab.root / name / "qd.toml").write_text(BRISK + settings)
    lab.qds[name].send_signal(signal.SIGHUP)


def ad_when(lab, name, condition):
    return until(lambda: condition(ad := lab.nodes()[name]) and ad)


def replace_text(path, text):
    """In one step, since a probe may read it at any time."""
    (fresh := path.with_name("fresh")).write_text(text)
    fresh.replace(path)


def node_of(lab, *options):
    return lab.qs("run", *options, "--", "printenv", "QYARD_NODE").out.strip()
