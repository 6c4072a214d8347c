"""The real cores of qm, qd and qe in a world of simulated clocks, disks, networks and users.

A seed and a `Weather` replay a run exactly. `QYARD_SEEDS=2000` runs more seeds than the default.
"""
