"""What may run where, and how much of it at once, worked out apart from the cores."""

from collections import Counter
from math import inf
from types import SimpleNamespace

from qyard.model.states import State
from tests.simulation.gang_limits import could_hold


def broken_by(judge, world, process, of_node):
    """What is wrong now that the process has started."""
    host, job = process.host, judge.jobs[process.job]
    there = [other for other in judge.running if other.host is host]
    for name, total in of_node.items():
        if (used := sum(other.requests.get(name, 0) for other in there)) > total:
            yield f"makes {host.name} use {used} of {total} {name}"
    if not _is_licensed(job, host):
        yield f"has no licence on {host.name}"
    if _claimed(process.requests) != _asked(world, judge.attempts[process.serial], process):
        yield f"gets {process.requests}"
    beside = [judge.attempts[p.serial] for p in judge.running if judge.is_supervised(p)]
    if judge.is_supervised(process):
        beside.remove(judge.attempts[process.serial])
        yield from _limits_reached(world, job, judge.attempts[process.serial].requests, beside)


def is_open(host):
    serving = host.qd and not host.qd.leaving and host.paused_until is None
    is_hostile = "true" in (host.attributes.get("Suspend"), host.attributes.get("Evict"))
    return serving and host.attributes["Requirements"] == "true" and not is_hostile


def could_start_on(judge, world, host):
    """The jobs that wait, fit beside what runs there, and need make way for no larger one."""
    free = Counter(host.resources)
    for process in host.processes.values():
        free.subtract(process.requests)
    placed = [judge.attempts[job.serial] for job in judge.jobs.values() if job.is_placed]
    waiting = [job for job in judge.jobs.values() if job.state is State.IDLE and not job.is_placed]
    waiting = [job for job in waiting if not job.spec.universe and judge.is_free(job)]
    gangs = [job for job in waiting if job.spec.parallel and could_hold(world, job)]
    if gangs:  # Room is rightly kept for them, but not in a pool where nothing runs.
        return [gangs[0].name] if not placed and all(map(is_open, world.hosts)) else []
    waiting = [job for job in waiting if not job.spec.parallel]
    fitting = []
    for job in (job for job in waiting if _is_licensed(job, host)):
        needs = {n: a for n, a in job.requests.items() if n not in world.rules.resources}
        wants_gpu = needs.pop("gpus", 0) + needs.pop("milligpus", 0)
        if wants_gpu and "gpu:A" not in host.resources:
            continue
        if not all(host.resources.get(name, 0) >= amount for name, amount in needs.items()):
            continue
        needs["cpus"] = host.resources["cpus"] if job.spec.exclusive else needs["cpus"]
        if any(_limits_reached(world, job, job.requests, placed)):
            continue
        needs |= dict.fromkeys(("gpu:A", "gpu:B"), 1_000 * bool(wants_gpu))
        if not all(free[name] >= amount for name, amount in needs.items()):
            return []
        fitting.append(job)
    others = [job for job in waiting if job not in fitting]
    return [job.name for job in fitting if not any(_crowds(world, job, o, placed) for o in others)]


def _crowds(world, job, other, placed):
    """Whether it would take of a licence or a user's limit what the other is gathering."""
    with_it = [*placed, SimpleNamespace(job=job, requests=job.requests)]
    is_same_user = job.owner == other.owner and world.rules.terms_of(job.owner).max_running
    is_rival = (
        is_same_user or job.requests.keys() & other.requests.keys() & world.rules.resources.keys()
    )
    return is_rival and any(_limits_reached(world, other, other.requests, with_it))


def _limits_reached(world, job, requests, others):
    cluster, rules = job.name[0], world.rules
    limit = world.store.submissions[cluster].submission.max_running or inf
    if len({o.job.name for o in others if o.job.name[0] == cluster} - {job.name}) >= limit:
        yield f"passes the max_running of {cluster}"
    limit = rules.terms_of(job.owner).max_running or inf
    if sum(other.job.owner == job.owner for other in others) >= limit:
        yield f"passes the max_running of {job.owner}"
    for name, limit in rules.resources.items():
        used = sum(other.requests.get(name, 0) for other in others)
        if requests.get(name) and used + requests[name] > limit:
            yield f"passes the pool's {limit} {name}"


def _claimed(claim):
    gpus = sum(amount for name, amount in claim.items() if name.startswith("gpu:"))
    others = {name: amount for name, amount in claim.items() if not name.startswith("gpu:")}
    return others, gpus


def _asked(world, placed, process):
    asked = {n: a for n, a in placed.requests.items() if n not in world.rules.resources}
    if placed.job.spec.exclusive:
        asked["cpus"] = max(asked["cpus"], process.requests["cpus"])
    gpus = 1_000 * asked.pop("gpus", 0) + asked.pop("milligpus", 0)
    return asked, gpus


def _is_licensed(job, host):
    return job.spec.requirements != "TARGET.Licensed" or host.attributes.get("Licensed") == "true"
