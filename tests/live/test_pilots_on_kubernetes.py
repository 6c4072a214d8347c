"""qs pilots on a real API server and Job controller. The test plays the kubelet."""

import contextlib
import json

import pytest

from tests.live.kubernetes import NAMESPACE, PROGRAMS, Kubernetes, need_kubernetes
from tests.live.network import Network, need_namespaces
from tests.live.pilot_sources import source, when
from tests.live.rig import User, until

NAME, IMAGE = 'fit(a,b) #2 "$(id)"', "registry.invalid/qyard:1"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    need_kubernetes()
    need_namespaces()
    with contextlib.closing(Network()) as network:
        host, directory = network.host(), tmp_path_factory.mktemp("kubernetes")
        with contextlib.closing(Kubernetes(host, directory)) as made:
            made.host, made.worker = host, network.host()
            yield made


@pytest.fixture
def ada(cluster, tmp_path):
    with contextlib.closing(User(tmp_path, cluster.host.prefix, **cluster.variables)) as ada:
        ada.env["PATH"] += f":{tmp_path}/bin"
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/kubectl").symlink_to(PROGRAMS / "kubectl")
        ada.qs("pool", "start", "--cpus", "0", "--listen", f"{cluster.host.address}:0")
        yield ada


def add(ada, *terms, namespace=NAMESPACE):
    terms += ("--image", IMAGE, "--max", "1", "--", "--namespace", namespace)
    return ada.qs("pilots", "add", "kubernetes", *terms).err


def new_pod(cluster):
    def pending():
        return [pod for pod in cluster.items("pods") if pod["status"]["phase"] == "Pending"]

    (pod,) = until(pending, timeout_s=120)
    return pod


def test_a_pod_runs_the_jobs_and_its_secret_goes_with_it(cluster, ada, tmp_path):
    assert "warning" not in add(ada, "--cpus", "2", "--memory", "1G", "--name", NAME)
    job = ada.sh("hostname > where", "--output", "where")
    pod = new_pod(cluster)
    resources = pod["spec"]["containers"][0]["resources"]
    assert resources == {"limits": {"memory": "1Gi"}, "requests": {"cpu": "2", "memory": "1Gi"}}
    (batch_job,) = cluster.items("jobs")
    assert batch_job["metadata"]["annotations"]["qyard-name"] == NAME
    assert "qyard1." not in json.dumps([pod, batch_job])

    (volumes := tmp_path / "volumes").mkdir()
    mounts, command = cluster.command_of(pod, volumes)
    cluster.set_status(pod, phase="Running")
    prefix = [*cluster.worker.blind_to(ada.home, "pod"), *mounts]
    container = ada.start(*command, prefix=prefix, env={"TMPDIR": str(tmp_path)})
    ada.qs("wait", job)
    container.terminate()
    assert container.wait(60) == 0
    cluster.set_status(pod, phase="Succeeded")
    assert (ada.cwd / "where").read_text() == "pod\n"
    assert not when(ada, lambda found: found["pilots"][0]["state"] == "ended")["error"]

    patch = json.dumps({"spec": {"ttlSecondsAfterFinished": 0}})
    cluster.kubectl("patch", "job", batch_job["metadata"]["name"], "-p", patch)
    until(lambda: not cluster.items("jobs,pods,secrets"), timeout_s=120)


def test_the_clusters_own_complaints_are_shown_and_nothing_is_left(cluster, ada):
    assert "is forbidden" in add(ada, "--name", "barred", namespace="default")
    ada.qs("pilots", "remove", "--force")
    add(ada, "--gpus", "1")
    ada.sh("true", "--sandbox", "--gpus", "1")
    pod = new_pod(cluster)
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    waiting = {"reason": "ImagePullBackOff", "message": "no such image"}
    container = {"name": "pilot", "image": IMAGE, "imageID": "", "ready": False, "restartCount": 0}
    cluster.set_status(pod, containerStatuses=[container | {"state": {"waiting": waiting}}])
    until(lambda: "ImagePullBackOff: no such image" in (source(ada)["error"] or ""), timeout_s=120)
    ada.qs("pilots", "remove")
    until(lambda: not cluster.items("jobs,pods,secrets"), timeout_s=120)
