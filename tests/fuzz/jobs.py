"""Submissions of many kinds, for pools that have no node that would really run them."""

JOB = {"argv": ["true"], "cwd": "/nonexistent", "requests": {"cpus": 1}}
POLICY = {"PeriodicHold": "MemoryUsage > 5", "PeriodicRelease": "true", "OnExitRemove": "true"}
KINDS = [
    {},
    {"retries": 1, "log": "events", "time_limit_s": 100},
    {"attrs": POLICY, "log": "events"},
    {"transfer": {"outputs": ["out"]}, "retries": 1},
    {"transfer": {"checkpoint_exit_code": 1}, "rank": "TARGET.Memory"},
    {"parallel": {"members": 2, "placement": "pack"}, "log": "events"},
    {"formulas": {"memory": "MemoryUsage ?: 1"}, "retry_memory": [5, 10], "retries": 1},
    {"argv": ["true", ["", "$$(Memory:1)", ""]], "references": ["$$(Memory:1)"]},
    {"preemptible": True, "exclusive": True},
]


def submission(rng):
    part = {"job": JOB | rng.choice(KINDS), "repeat": 3}
    return {"parts": [part], "directory": "/nonexistent", "courier": "c", "host": "here"}
