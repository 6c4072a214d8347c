"""Output that the pool keeps, when there is a great deal of it."""

import subprocess

import psutil

from tests.live.rig import kill_and_wait, until


def peak_mib(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def test_3_gib_stream_through_in_flat_memory_while_short_jobs_carry_on(lab):
    lab.join("node")
    lab.sh("seq 100000", "--wait")
    daemons = (lab.qm.pid, lab.qds["node"].pid, lab.qe("node"))
    before = [peak_mib(pid) for pid in daemons]
    flood = lab.sh("yes | head -c 3G")
    try:
        until(lambda: list((lab.pool / "output").glob("*.part")), timeout_s=400)
        lab.sh("true", "--wait", "--array", "1-100", "--cpus", "2")  # Its slot is free already.
        assert lab.states(flood) == ["running"]
        lab.qs("wait", flood, timeout_s=400)
        assert lab.run("sh", "-c", f"qs logs {flood} | wc -c").out == f"{3 << 30}\n"
        growth = [peak_mib(pid) - was for pid, was in zip(daemons, before, strict=True)]
        assert max(growth) < 30
        until(lambda: not list((lab.root / "node/output").iterdir()))
    finally:
        for path in lab.root.glob("*/output/*"):
            path.unlink()


def test_an_upload_resumes_after_both_daemons_were_killed(lab):
    lab.join("node")
    cluster = lab.sh("echo x >> ran; seq 20000000")
    until(lambda: list((lab.pool / "output").glob("*.part")))
    kill_and_wait(lab.qm.pid, lab.qds["node"].pid)
    lab.serve()
    lab.join("node")
    lab.qs("wait", cluster)
    expected = subprocess.check_output("seq 20000000 | sha256sum", shell=True, text=True)
    assert lab.run("sh", "-c", f"qs logs {cluster} | sha256sum").out == expected
    assert (lab.cwd / "ran").read_text() == "x\n"


def test_the_cap_on_output_is_stated_when_it_is_reached(lab):
    (config := lab.root / "node.toml").write_text("max_output = '1M'")
    lab.join("node", "--config", config)
    cluster = lab.sh("while :; do seq 100000; sleep 0.01; done")
    assert "max_output of 1M" in lab.qs("wait", cluster, status=1).err
    assert len(lab.qs("logs", cluster).raw) == 1 << 20


def test_an_idle_node_keeps_no_connection_and_no_runner(lab):
    lab.join("node")
    lab.sh("true", "--wait", "--env", f"LARGE={'x' * 5000}")
    qm = psutil.Process(lab.qm.pid)
    until(lambda: [c.status for c in qm.net_connections("tcp")] == [psutil.CONN_LISTEN])
    until(lambda: not psutil.Process(lab.qe("node")).children())
