#!/usr/bin/env python3
"""Prints each planet's year, and how the error falls as the time step halves."""

import json
import sys
from itertools import groupby
from pathlib import Path


def main() -> None:
    paths = (Path(__file__).parent / "results").glob("*.json")
    results = [json.loads(text) for path in paths if (text := path.read_text())]
    if not results:
        sys.exit("no results yet: run qs submit --wait sweep.sub")
    results.sort(key=lambda result: (result["kepler_days"], result["steps_per_orbit"]))
    print(f"{'planet':8} {'year (days)':>12}   error against Kepler's law, coarse to fine (ppm)")
    for planet, group in groupby(results, key=lambda result: result["planet"]):
        runs = list(group)
        errors = "".join(f"{(r['year_days'] / r['kepler_days'] - 1) * 1e6:9.2f}" for r in runs)
        print(f"{planet:8} {runs[-1]['year_days']:12.2f}{errors}")


if __name__ == "__main__":
    main()
