"""The stores that earlier releases made. `stores/make.py` adds one; never make one again."""

import gzip
import json

import pytest

from qyard.manager.store import Store
from qyard.manager.store.schema import FORMAT_VERSION
from tests.live.stores.make import HERE, SHOWN, counts


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_store_of_every_format_opens_whole(lab, version):
    expected = json.loads((HERE / f"format-{version}.json").read_text())
    lab.qm.terminate()
    lab.qm.wait(60)
    for file in lab.pool.glob("store.sqlite*"):
        file.unlink()
    store = lab.pool / "store.sqlite"
    store.write_bytes(gzip.decompress((HERE / f"format-{version}.sqlite.gz").read_bytes()))
    lab.configure(**{"retention.history": "forever", "retention.output": "forever"})
    Store(str(store)).close()
    assert all(counts(store)[table] >= count > 0 for table, count in expected["rows"].items())
    lab.serve()

    listed = lab.jobs("--all", "--columns", SHOWN)
    for found, stored in zip(listed, expected["jobs"], strict=True):
        # A guest is stopped, since the lease of its site has ended long ago.
        assert found["Argv"] == stored["Argv"] if stored["Owner"] == "guest" else found == stored
    assert (lab.qs("logs", "1").out, lab.qs("logs", "1", "--stderr").out) == ("out\n", "err\n")
    workflows = [ad["ClusterId"] for ad in expected["jobs"] if ad.get("DAG_NodesTotal")]
    assert workflows and all(lab.qs("jobs", str(number)).out for number in workflows)
    faults = lab.run("qm", "check", lab.pool, status=None).out.splitlines()
    assert all("/spool/" in fault for fault in faults)  # Which is not part of the fixture.
    first = lab.sh("true", "--memory", "1G")
    assert int(first) == 1 + max(ad["ClusterId"] for ad in expected["jobs"])
    lab.join("new", "--memory", "8G", cpus=16)  # The old store's jobs want room too.
    lab.qs("wait", first)
    report = json.loads(lab.qs("usage", "--json", "--user", lab.job("last")["Owner"]).out)
    assert (report["usage"][0]["runs"], len(report["suggestions"])) == (1, 1)
