"""The little of scontrol that scripts and tools call."""

import os

from qyard.cli.tables import visible
from qyard.client.connection import Json
from qyard.client.queue import Queue, open_queue
from qyard.client.slurm_ids import index_of
from qyard.compat.slurm import ads, calling, finding
from qyard.compat.slurm.sinfo import partitions
from qyard.compat.slurm.squeue import SHOWN_AFTER_END_S
from qyard.formats.scripts import placing
from qyard.formats.scripts.getopt import Grammar
from qyard.model.errors import InputError, RefusedError
from qyard.model.limits import MAX_JOBS, MAX_MEMBERS

_GRAMMAR = Grammar("scontrol", [*calling.COMMON, "a,all", "d,details", "o,oneliner", "Q,quiet"])
_ACTIONS = {"hold": "hold", "uhold": "hold", "requeuehold": "hold", "requeue": "requeue"}
_ACTIONS |= {"release": "release", "suspend": "suspend", "resume": "resume"}
_USAGE = f"scontrol show job|partition|config|hostnames ...; scontrol {'|'.join(_ACTIONS)} ID..."


def scontrol(words: list[str]) -> int:
    options, rest = calling.read(_GRAMMAR, words, _USAGE)
    command, subject = (word.lower() for word in [*rest, "", ""][:2])
    if command in _ACTIONS and subject:
        _act(command, finding.split_ids(word.rpartition("=")[2] for word in rest[1:]))
        return 0
    subject, _, attached = subject.partition("=")
    names = [rest[1].partition("=")[2]] if attached else rest[2:]
    match command, subject.removesuffix("s"):
        case "show", "hostname":
            hosts = ",".join(names) or os.environ.get("SLURM_JOB_NODELIST", "")
            print(*placing.expand_hosts(hosts), sep="\n")
            return 0
        case "show", "config":
            _show_config()
            return 0
        case "show", "job" | "jobid":
            queue = open_queue()
            records = map(_job, queue.jobs(_existing(queue, finding.split_ids(names))))
        case "show", "partition":
            found = partitions(open_queue().nodes())
            if missing := set(names) - found.keys():
                raise RefusedError(f"Partition {missing.pop()} not found")
            records = map(_partition, [(n, found[n]) for n in names or found])
        case _:
            fix = "use qs edit" if command == "update" else f"write {_USAGE}"
            raise InputError(f"{' '.join(['scontrol', *rest[:2]])} is not supported", fix=fix)
    is_brief = any(given.name == "oneliner" for given in options)
    for lines in records:
        print(*map(visible, lines), sep=" " if is_brief else "\n   ", end="\n" * (2 - is_brief))
    return 0


def _existing(queue: Queue, slurm_ids: list[str]) -> list[str]:
    found = [finding.named(queue, [slurm_id]) for slurm_id in slurm_ids]
    if not all(found):
        raise RefusedError(finding.NO_SUCH_JOB)
    return [one for ids in found for one in ids]


def _act(command: str, slurm_ids: list[str]) -> None:
    queue = open_queue()
    if not (ids := _existing(queue, slurm_ids)):
        raise InputError("no jobs are named")
    if command == "requeue":
        request = {"action": "hold", "ids": ids, "where": "JobStatus != 5", "requeue": True}
        if not queue.connection.call("act", request, 0)["count"] + queue.act("retry", ids):
            raise RefusedError("only a live or a failed job can be requeued", fix="submit it again")
    else:
        # Slurm's hold lets a running job run on.
        queue.act(
            _ACTIONS[command], ids, "JobStatus == 1" if command in ("hold", "uhold") else None
        )


def _show_config() -> None:
    settings = {
        "ClusterName": "qyard",
        "MaxArraySize": MAX_JOBS,
        "MinJobAge": f"{SHOWN_AFTER_END_S} sec",
        "SLURM_VERSION": calling.SLURM_VERSION,
    }
    for name, value in settings.items():
        print(f"{name:<24}= {value}")


def _job(ad: Json) -> list[str]:
    index = index_of(ad)
    array = "" if index is None else f" ArrayJobId={ad['ClusterId']} ArrayTaskId={index}"
    start, end = (ads.date(at(ad), "Unknown") for at in (ads.started_at, ads.ended_at))
    return [
        f"JobId={ads.number(ad)}{array} JobName={ads.name(ad)}",
        f"UserId={ad['Owner']} Account={ad.get('Account', '(null)')}",
        f"JobState={ads.state(ad)} Reason={ads.reason(ad)} Dependency={ad.get('After', '(null)')}",
        f"Restarts={ads.restarts(ad)} ExitCode={ads.exit_code(ad)}",
        f"RunTime={ads.clock(ads.elapsed_s(ad))} TimeLimit={ads.limit(ad)}",
        f"SubmitTime={ads.date(ad['QDate'], 'Unknown')}",
        f"StartTime={start} EndTime={end}",
        f"Partition={ads.partition(ad)}",
        f"NodeList={ads.nodes(ad)}",
        f"NumNodes={ads.node_count(ad)} NumCPUs={ads.cpus(ad)}",
        f"ReqTRES={ads.resources(ad)}",
        f"Command={os.path.join(ad['Iwd'], ad['Cmd'])}",
        f"WorkDir={ad['Iwd']}",
        *(f"Std{stream}={ads.path(stream)(ad)}" for stream in ("Err", "In", "Out")),
    ]


def _partition(entry: tuple[str, list[Json]]) -> list[str]:
    name, nodes = entry
    cpus, memory = (sum(node.get(what, 0) for node in nodes) for what in ("Cpus", "Memory"))
    return [
        f"PartitionName={name}",
        f"Default={'YES' if name == placing.ANYWHERE else 'NO'}",
        f"MaxNodes={MAX_MEMBERS} MaxTime=UNLIMITED MaxCPUsPerNode=UNLIMITED",
        f"Nodes={','.join(node['Name'] for node in nodes)}",
        f"State=UP TotalCPUs={cpus} TotalNodes={len(nodes)}",
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED",
        f"TRES=cpu={cpus},mem={memory}M,node={len(nodes)}",
    ]
