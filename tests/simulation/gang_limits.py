"""Whether a pool could ever hold a parallel job, worked out apart from the cores."""

from collections import Counter


def could_hold(world, job):
    """Whether the pool has the nodes and the limits for it, were nothing else running."""
    parallel, rules = job.spec.parallel, world.rules
    if parallel.members > (rules.terms_of(job.owner).max_running or parallel.members):
        return False
    if job.requests.get("seat", 0) * parallel.members > rules.resources.get("seat", 0):
        return False
    seats = Counter()
    for host in world.hosts:
        if job.spec.requirements == "true" or host.attributes["Licensed"] == "true":
            is_single = job.spec.exclusive or parallel.placement == "spread"
            seats[kind_of(host, parallel)] += min(_seats(host, job), 1 if is_single else 1_000)
    return any(count >= parallel.members for kind, count in seats.items() if None not in kind)


def kind_of(host, parallel):
    return tuple(host.attributes.get(name) for name in parallel.alike)


def _seats(host, job):
    asked, has = job.requests, host.resources
    gpus = sum(name.startswith("gpu:") for name in has)
    times = [has[name] // asked[name] for name in ("cpus", "memory")]
    times += [gpus // asked["gpus"]] if "gpus" in asked else []
    times += [gpus * (1_000 // asked["milligpus"])] if "milligpus" in asked else []
    return min(times)
