"""The real Snakemake, through its cluster-generic plugin and the commands in the manual."""

import re

from tests.data import ROOT

SNAKEFILE = """
rule total:
    input: expand("parts/{n}.txt", n=[1, 2])
    output: "total.txt"
    shell: "cat {input} > {output}"

rule part:
    output: "parts/{n}.txt"
    threads: 2
    resources: mem_mb=700
    shell: "echo {wildcards.n} $QYARD_CPUS > {output}"

rule broken:
    output: "never.txt"
    shell: "exit 3"
"""


def snakemake(user, target, status):
    manual = (ROOT / "docs" / "api.md").read_text()
    (command,) = re.findall(r"(?s)```sh\n(snakemake .*?)\n```", manual)
    (user.cwd / "Snakefile").write_text(SNAKEFILE)
    brisk = "--seconds-between-status-checks 1 --latency-wait 1 --scheduler greedy"
    env = {"XDG_CACHE_HOME": str(user.cwd / "cache")}
    user.run("sh", "-c", f"{command} {brisk} -- {target}", env=env, status=status, timeout_s=200)


def test_a_workflow_runs_on_the_pool(user):
    snakemake(user, "total", 0)
    assert (user.cwd / "total.txt").read_text() == "1 2\n2 2\n"
    last = user.job("last")["ClusterId"]
    parts = [(ad["JobBatchName"], ad["RequestMemory"]) for ad in user.jobs(last - 2, last - 1)]
    assert parts == [("part", 700)] * 2


def test_a_failed_job_fails_the_workflow(user):
    snakemake(user, "broken", 1)
    assert user.job("last")["JobBatchName"] == "broken"
    assert user.states("last") == ["failed"]
