"""Whose cgroup file a node obeys, and a host that has no cgroups."""

import json
import signal

import pytest

from tests.cgroups.host import allocate, groups_in, need_cgroups, site
from tests.data import shared_data
from tests.live.nodes import ad_when, join

_HIDE = 'mount -t tmpfs tmpfs /sys/fs/cgroup && exec "$@"'
WITHOUT_CGROUPS = ("unshare", "-m", "--propagation", "private", "sh", "-c", _HIDE, "-")


@pytest.fixture(autouse=True)
def _cgroups():
    need_cgroups()


def write(path, sections, **top):
    path.write_text(json.dumps(site(sections, **top)))
    return path


def prefix_on(lab, node):
    memberships = lab.qs("run", "--on", node, "--", "cat", "/proc/self/cgroup").out
    return groups_in(memberships)["memory"].parent.name.partition(".")[0]


def test_the_pools_file_binds_a_new_nodes_first_job_unless_it_has_its_own(lab):
    write(lab.pool / "site.json", {"memory": {}}, cgroup_prefix="pools")
    lab.reload('cgroups = "site.json"\n')
    first = lab.submit("--stdout", "first", "--", "cat", "/proc/self/cgroup")
    join(lab, "plain")
    lab.qs("wait", first)
    assert "/pools." in (lab.cwd / "first").read_text()

    own = write(lab.root / "own.json", {"memory": {}}, cgroup_prefix="own")
    assert join(lab, "special", "", "--cgroups", own, "--vntype", "fat")["vntype"] == "fat"
    assert prefix_on(lab, "special") == "own"
    write(own, {"memory": {}}, cgroup_prefix="new", propagate_vntype_to_server=False)
    lab.qds["special"].send_signal(signal.SIGHUP)
    ad_when(lab, "special", lambda ad: "vntype" not in ad)
    assert (prefix_on(lab, "special"), prefix_on(lab, "plain")) == ("new", "pools")


def test_the_specifications_example_runs_as_printed(lab):
    file = ("--cgroups", shared_data("cgroups/specification-example.json"))
    ad = join(lab, "on", "", *file, "--vntype", "type_a")
    assert ad["CgroupControllers"] == ["cpuset", "memory"] and ad["Vnodes"]
    assert ad["TotalMemory"] < ad["DetectedMemory"] - 2_048
    assert prefix_on(lab, "on") == "pbspro"
    assert "CgroupControllers" not in join(lab, "off", "", *file, "--vntype", "other")
    lab.qs("run", "--on", "off", "--memory", "20M", "--", *allocate(40))


def test_jobs_simply_run_on_a_host_without_cgroups(lab):
    file = write(lab.root / "site.json", {"memory": {}, "cpuset": {}})
    ad = join(lab, "n", "", "--cgroups", file, prefix=WITHOUT_CGROUPS)
    assert ad["State"] == "idle" and "CgroupVersion" not in ad
    lab.qs("run", "--memory", "20M", "--", *allocate(40))
