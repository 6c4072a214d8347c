#!/usr/bin/env python3
"""The graph of primes.dag, built and run from Python. Start it in this directory."""

import sys

import qyard

graph = qyard.Workflow()
small = graph.add("small-primes", ["./primes.py", "sieve"], stdout="small-primes.txt")
halves = [
    graph.add(
        name,
        ["./primes.py", "count", str(start), str(start + 500_000)],
        stdout=f"{name}.txt",
        after=small,
        post=["./primes.py", "check", "$RETURN", f"{name}.txt"],
        retries=2,
    )
    for name, start in (("low", 0), ("high", 500_000))
]
total = graph.add("total", ["./primes.py", "total", "low.txt", "high.txt"], after=halves)

with qyard.connect() as pool:
    run = pool.submit(graph, name="primes")
    if not run.wait():
        sys.exit(f"it failed: see qs why {run.id}")
    print(run.nodes()[total].stdout().decode(), end="")
