"""Metrics, health and JSON logs of a real pool."""

import contextlib
import http.client
import json
import signal
import socket
import ssl
from datetime import datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from qyard.wire.tokens import read_token
from tests.data import ROOT
from tests.live.rig import Lab, User, until

AS_JSON = {"QYARD_LOG_FORMAT": "json"}


class JsonLab(Lab):
    def daemon(self, name, *command, **options):
        return super().daemon(name, *command, env=AS_JSON, **options)

    def events(self, name):
        whole = self.log(name).split("\n")[:-1]
        return {line.get("event"): line for line in map(json.loads, whole)}


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with contextlib.closing(JsonLab(tmp_path_factory.mktemp("monitoring"))) as lab:
        lab.join("node", "--memory", "8G", cpus=4)
        yield lab


def get(lab, path, token=None, method="GET"):
    """As Prometheus does: it verifies the certificate by its name."""
    certificate = (lab.pool / "tls.pem").read_text().partition("END PRIVATE KEY-----\n")[2]
    context = ssl.create_default_context(cadata=certificate)
    context.hostname_checks_common_name = False
    address = read_token(str(lab.node_token), "node").addresses[0]
    with contextlib.closing(http.client.HTTPConnection("qyard")) as connection:
        plain = socket.create_connection(address, 90)
        connection.sock = context.wrap_socket(plain, server_hostname="qyard")
        headers = {"Authorization": f"Bearer {token.read_text().strip()}"} if token else {}
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers


def scrape(lab, token):
    status, text, headers = get(lab, "/v1/metrics", token)
    assert status == 200 and headers["Content-Type"].startswith("text/plain; version=0.0.4")
    families = [*text_string_to_metric_families(text)]
    assert all(family.type != "unknown" and family.documentation for family in families)
    samples = [sample for family in families for sample in family.samples]
    return {" ".join([one.name, *one.labels.values()]): one.value for one in samples}


def test_metrics_follow_the_pool_and_the_manual_names_each(pool, gate, tmp_path):
    token = pool.token("--user", "prometheus")
    with contextlib.closing(User(tmp_path, QYARD_POOL=str(pool.token("--user", "ada")))) as ada:
        ada.qs("wait", ada.sh("exit {}", "--array", "0-2"), status=1)
        ada.sh("true", "--hold")
        ada.sh(gate.wait, "--array", "1-5", "--cpus", "2", "--memory", "1G")
        expected = {
            "qyard_jobs running": 2,
            "qyard_jobs idle": 3,
            "qyard_jobs held": 1,
            "qyard_submissions": 2,
            "qyard_user_idle_jobs ada": 3,
            "qyard_runs_total success": 1,
            "qyard_runs_total exit": 2,
            "qyard_run_seconds_count": 3,
            "qyard_run_seconds_bucket 600": 3,
            "qyard_nodes busy": 1,
            "qyard_cpus": 4,
            "qyard_allocated_cpus": 4,
            "qyard_memory_bytes": 8 << 30,
            "qyard_allocated_memory_bytes": 2 << 30,
            "qyard_healthy": 1,
        }
        until(lambda: expected.items() <= scrape(pool, token).items())
        found = scrape(pool, token)
        ada.qs("cancel", "--where", "true")
    assert found["qyard_commit_seconds_count"] > 2 and found["process_resident_memory_bytes"] > 1e7
    manual = (ROOT / "docs/monitoring.md").read_text()
    for name in {key.split()[0] for key in found}:
        base = name.removesuffix("_bucket").removesuffix("_sum").removesuffix("_count")
        assert f"`{base}`" in manual
    assert get(pool, "/v1/metrics")[0] == 401


def test_health_needs_no_token_and_no_other_route_takes_a_get(pool):
    assert get(pool, "/v1/health")[:2] == (200, '{"status":"ok"}')
    assert get(pool, "/v1/health", method="HEAD")[:2] == (200, "")
    assert get(pool, "/v1/logout", pool.token("--user", "bob"))[0] == 405


def test_each_line_of_a_json_log_is_an_object_also_a_refusal_to_start(pool):
    pool.reload()
    (settings := pool.pool / "qm.toml").write_text((before := settings.read_text()) + "leese = 1\n")
    pool.qm.send_signal(signal.SIGHUP)
    failed = until(lambda: pool.events("qm").get("reload_failed"))
    settings.write_text(before)
    assert failed["level"] == "error" and "\n" in failed["message"]
    assert (failed["program"], failed["pid"]) == ("qm", pool.qm.pid)
    assert datetime.fromisoformat(failed["time"]).tzinfo
    assert pool.events("qm")["node_registered"]["node"] == "node"
    assert pool.events("node")["joined"]["address"] == pool.events("qm")["serving"]["address"]

    said = pool.run("qm", "serve", pool.pool, env=AS_JSON, status=1).err
    *_, refusal = map(json.loads, said.splitlines())
    assert refusal["level"] == "error" and str(pool.pool) in refusal["message"]
    misspelt = {"QYARD_LOG_FORMAT": "jason"}
    assert "neither text nor json" in pool.run("qm", "serve", pool.pool, env=misspelt, status=2).err
