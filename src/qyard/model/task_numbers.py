"""One number for a job of an array, as in SLURM_JOB_ID, that no cluster will ever have.

Scripts use it as a seed, so it stays below 2**31 for as long as that can be done.
"""

_FORMS = (
    (10**9, 10**5, 10**4),
    (10**17, 10**10, 10**7),
)  # A base, and room for clusters and procs.


def task_number(cluster: int, proc: int) -> int:
    base, _, procs = _FORMS[cluster >= _FORMS[0][1] or proc >= _FORMS[0][2]]
    return base + cluster * procs + proc


def from_task_number(number: int) -> tuple[int, int] | None:
    """The cluster and proc, unless it is a cluster's own number."""
    for base, clusters, procs in _FORMS:
        if base <= number < base + clusters * procs:
            return divmod(number - base, procs)
    return None
