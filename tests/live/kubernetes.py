"""A real API server, etcd and Job controller in a network of their own. There is no kubelet."""

import base64
import json
import secrets
import subprocess

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.data import ROOT, need
from tests.live.rig import until

PROGRAMS = ROOT / ".venv/kubernetes/bin"
SERVER, STORE, PEER = "https://127.0.0.1:6443", "http://127.0.0.1:2379", "http://127.0.0.1:2380"
NAMESPACE = "pilots"


def need_kubernetes():
    need((PROGRAMS / "kube-apiserver").exists(), "conda-forge's kubernetes-server, client and etcd")


class Kubernetes:
    """`variables` make kubectl an account that has only the rights that docs/pilots.md lists."""

    def __init__(self, host, directory):
        self._host, self._directory, self._daemons = host, directory, []
        tokens = {name: secrets.token_hex(16) for name in ("admin", "ada")}
        rows = f"{tokens['admin']},admin,1,system:masters\n{tokens['ada']},ada,2\n"
        (directory / "tokens.csv").write_text(rows)
        for name, token in tokens.items():
            (directory / name).write_text(json.dumps(self._config(token)))
        self.variables = {"KUBECONFIG": f"{directory}/ada", "KUBECACHEDIR": f"{directory}/cache"}
        try:
            self._start_all()
        except BaseException:
            self.close()
            raise

    def kubectl(self, *words, check=True):
        own = (f"--kubeconfig={self._directory}/admin", f"--cache-dir={self._directory}/cache")
        command = [*self._host.prefix, PROGRAMS / "kubectl", *own, "-n", NAMESPACE, *words]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def items(self, kinds):
        return json.loads(self.kubectl("get", kinds, "-o", "json"))["items"]

    def set_status(self, pod, **status):
        patch = ("--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))
        self.kubectl("patch", "pod", pod["metadata"]["name"], *patch)

    def command_of(self, pod, volumes):
        """What a kubelet would run, with the pod's Secret where it wants it, below /run."""
        (container,), spec = pod["spec"]["containers"], pod["spec"]
        (volume,) = (one for one in spec["volumes"] if "secret" in one)
        (mount,) = (one for one in container["volumeMounts"] if one["name"] == volume["name"])
        name = volume["secret"]["secretName"]
        secret = until(lambda: self.kubectl("get", "secret", name, "-o", "json", check=False))
        for key, value in json.loads(secret)["data"].items():
            (volumes / key).write_bytes(base64.b64decode(value))
        script = 'mount -t tmpfs tmpfs /run && cp -r "$0" "$1" && shift && exec "$@"'
        return ["unshare", "-m", "sh", "-c", script, volumes, mount["mountPath"]], container[
            "command"
        ]

    def close(self):
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait()

    def _config(self, token):
        server = {"server": SERVER, "certificate-authority": f"{self._directory}/apiserver.crt"}
        return {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
        }

    def _start_all(self):
        place, form = self._directory, serialization.PrivateFormat.TraditionalOpenSSL
        key = ec.generate_private_key(ec.SECP256R1())
        pem = key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())
        (place / "accounts.key").write_bytes(pem)
        self._start(
            "etcd",
            f"--listen-client-urls={STORE} --advertise-client-urls={STORE} --unsafe-no-fsync",
            f"--listen-peer-urls={PEER} --initial-advertise-peer-urls={PEER} --data-dir=etcd",
            f"--initial-cluster=default={PEER}",
        )
        self._start(
            "kube-apiserver",
            f"--etcd-servers={STORE} --bind-address=127.0.0.1 --advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens.csv",
            "--authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24",
            f"--service-account-key-file=accounts.key --service-account-issuer={SERVER}",
            "--service-account-signing-key-file=accounts.key",
            "--disable-admission-plugins=ServiceAccount",
        )
        until(self._is_ready, timeout_s=180)
        self._start(
            "kube-controller-manager",
            "--kubeconfig=admin --secure-port=0 --leader-elect=false",
            "--controllers=job,garbagecollector,ttl-after-finished",
        )
        for words in (
            f"create namespace {NAMESPACE}",
            f"label namespace {NAMESPACE} pod-security.kubernetes.io/enforce=restricted",
            "create role jobs --verb=create,get,list,delete --resource=jobs.batch",
            "create role pods --verb=get,list --resource=pods,pods/log",
            "create role secrets --verb=create --resource=secrets",
            *(f"create rolebinding {n} --role={n} --user=ada" for n in ("jobs", "pods", "secrets")),
        ):
            self.kubectl(*words.split())
        asking = ("auth", "can-i", "create", "secrets", "--as=ada")
        until(lambda: self.kubectl(*asking, check=False).strip() == "yes")

    def _is_ready(self):
        logs = self._directory.glob("*.out")
        assert all(one.poll() is None for one in self._daemons), [log.read_text() for log in logs]
        return self.kubectl("get", "--raw=/readyz", check=False) == "ok"

    def _start(self, program, *options):
        command = [*self._host.prefix, PROGRAMS / program, *" ".join(options).split()]
        with (self._directory / f"{program}.out").open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._daemons.append(subprocess.Popen(command, cwd=self._directory, **streams))
